"""Which code the failing program can run, and how likely it is to have run each function."""

import ast
from bisect import bisect_right
from collections import deque
from collections.abc import Container
from functools import cached_property
from itertools import accumulate

from autofix.hazard import Call, Span
from autofix.index import search
from autofix.index.project import Index
from autofix.index.scopes import Scope, last_name
from autofix.tracebacks import nodes
from autofix.tracebacks.program import Program, code_of
from autofix.tracebacks.search import names
from autofix.tracebacks.search.stack import Stack, calls_along, route_to
from autofix.tracebacks.search.usage import PICKABLE, UNUSED, Usage, is_inference_only
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import calls_of, class_of, qualified_name, without_gradients
from autofix.tracebacks.slicing.values import Frame, Site

CALLED = 1.0
"""For a function that a chain of calls leads to. See usage.py for the others."""
INFERENCE_ONLY = 0.3
"""For a test, and for a function that seems to run without a graph."""
MAX_CALLS, MAX_CALLS_IN_PACKAGES, MAX_CALLS_OF_ONE = 3000, 300, 4
# A file costs several times as much to search as to check.
SEARCHED_BYTES, SEARCHED_SHARE = 300_000, 0.08


class Reach:
    def __init__(self, index: Index, program: Program) -> None:
        self.index, self.program = index, program
        self.slicer = Slicer(index, program.failure.oldest_release)
        self.unsearched, self.coverage = 0, 1.0
        """How many files `files_to_search` left out, and the share of suspects that it keeps."""

    @cached_property
    def stack(self) -> Stack:
        return Stack(self.slicer, self.program.stack if self.program.places else [])

    @cached_property
    def usage(self) -> Usage:
        called = {(path, function.partition(".")[0]) for path, function in self._called_names}
        return Usage(self.index, self.program.files, called)

    @cached_property
    def called(self) -> dict[Scope, bool]:
        """The functions that a chain of calls leads to, and whether one does with gradients on."""
        found: dict[Scope, bool] = {}
        pending = deque((each.site.scope, each.frame, True) for each in self.stack.running[::-1])
        left = {True: MAX_CALLS, False: MAX_CALLS_IN_PACKAGES}
        while pending:
            scope, frame, is_on = pending.popleft()
            is_own = self.index.project.owns(scope.file.path)
            is_new = self._note(frame) or scope not in found or (is_on and not found[scope])
            if not is_new or left[is_own] <= 0 or (not is_own and scope.name == "__init__"):
                continue
            left[is_own] -= 1
            found[scope] = is_on or found.get(scope, False)
            for call in (each for each in calls_of(scope) if not self.stack.comes_later(each)):
                for inner in calls.entered(self.slicer, call, frame):
                    function = inner.function.file.scopes[inner.function.node]
                    pending.append((function, inner, is_on and not without_gradients(call)))
        return found

    def _note(self, frame: Frame | None) -> bool:
        """Remember a call. Returns whether it is the first on its receiver."""
        seen = self.slicer.seen_calls[frame.function.node] if frame else []
        if frame is None or frame in seen or len(seen) >= MAX_CALLS_OF_ONE:
            return False
        seen.append(frame)
        return sum(each.receiver == frame.receiver for each in seen) == 1

    @cached_property
    def _called_names(self) -> set[tuple[str, str]]:
        return {(each.file.path, qualified_name(each)) for each in self.called}

    def frames_of(self, scope: Scope) -> list[Frame | None]:
        return [*self.slicer.seen_calls.get(scope.node, ())] or [None]

    def weight(self, scope: Scope) -> float:
        """How likely it is to have run with gradients, as a part of the failed step."""
        kind = class_of(scope)
        bases = map(last_name, getattr(kind.node, "bases", ()) if kind else ())
        if scope.name in ("step", "backward") and {"Optimizer", "Function"}.intersection(bases):
            return UNUSED
        if scope in self.called:
            return CALLED if self.called[scope] else UNUSED
        factor = INFERENCE_ONLY if scope.name == "__init__" else 1.0
        return factor * self._by_name(scope.file.path, qualified_name(scope))

    def weight_of(self, call: Call) -> float:
        """Likewise, for a function that reading went through."""
        is_called = (call.path, call.function) in self._called_names
        return CALLED if is_called else self._by_name(call.path, call.function)

    def _by_name(self, path: str, name: str) -> float:
        definition, function = name.partition(".")[0], name.rpartition(".")[2]
        file = self.index.file(path)
        factor = INFERENCE_ONLY ** (
            bool(file and is_inference_only(file, function)) + names.is_test(path)
        )
        if self.program.is_elsewhere:
            return factor * PICKABLE * bool(name)
        if not self.stack.running:  # There is no frame, or its file does not parse.
            return factor * CALLED
        if not name:
            return CALLED if path in self.program.files else UNUSED * (path in self.usage.imported)
        return factor * self.usage.weight(path, definition, function)

    def files_near(self) -> set[str]:
        """Those of the frames, and of the functions that a chain of calls leads to."""
        return self.program.files | {each.file.path for each in self.called}

    def may_have_run(self, path: str) -> bool:
        if not self.stack.running or path in self.usage.imported:
            return True
        return self.usage.loads_by_name and not names.is_test(path)

    def files_to_search(self, first: Container[str]) -> list[str]:
        """Those that may hold the cause, as many as there is time for."""
        project = self.index.project
        node = self.program.failure.node or ""
        operation = nodes.operation_of(node).partition("_")[0].encode()
        sizes, promise = {}, {}
        for path in project.files:
            sizes[path] = len(data := code_of(project, path))
            # Code without torch can write to a tensor too, and is found through its callers.
            has_tensors = any(each in data for each in (b"torch", b"forward", b"import*"))
            if has_tensors and self.may_have_run(path) and (writes := search.writes_in(data)):
                is_model = b"forward" in data and not names.is_test(path)
                signs = is_model + (operation in data.lower())
                promise[path] = path in first, signs, writes / len(data)
        ordered = sorted(promise, key=promise.__getitem__, reverse=True)
        budget = SEARCHED_BYTES + SEARCHED_SHARE * sum(sizes.values())
        count = bisect_right(list(accumulate(map(sizes.__getitem__, ordered))), budget)
        if unsearched := len(ordered) - count:
            # The rest promises less, but any layer there may end in an activation.
            exponent = 1.0 if nodes.key(node) in nodes.ACTIVATIONS else 0.5
            self.unsearched, self.coverage = unsearched, (count / len(ordered)) ** exponent
        return sorted(ordered[:count])

    def site_at(self, span: Span | None) -> Site | None:
        """The expression there."""
        if span is None or (file := self.index.file(span.path)) is None:
            return None
        there = (n for n in file.parents if isinstance(n, ast.expr) and n.lineno == span.line)
        return next((Site(file, each) for each in there if file.source.span(each) == span), None)

    def calls_to(self, site: Site, frame: Frame | None) -> tuple[Call, ...]:
        """A stack that ends at the site."""
        return calls_along(route_to(self.slicer, site, frame))
