"""Which code the failing program can run, and how likely it is to have run each function."""

import ast
import os
import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from autofix.hazard import Call
from autofix.index.facts import Facts, dotted
from autofix.index.project import Index, module_name
from autofix.index.scopes import FunctionNode, Scope, last_name
from autofix.source.errors import SourceError
from autofix.tracebacks.program import Line, Program, shared_ending
from autofix.tracebacks.search import names
from autofix.tracebacks.slicing import calls, parameters
from autofix.tracebacks.slicing.dependencies import Graph, graph_of
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import (
    argument,
    calls_of,
    class_of,
    end_of,
    may_precede,
    qualified_name,
    shared_loop,
    without_gradients,
)
from autofix.tracebacks.slicing.values import Definition, Frame, Site, Value

# A chain of calls leads there; code that runs names it; a string or a config does; it is in a
# file that is imported, or could be, by a program that picks classes by name; none of these.
CALLED, NAMED, CONFIGURED, PICKABLE, LOADABLE, UNUSED = 1.0, 0.45, 0.4, 0.15, 0.1, 0.01
# The slice of the loss runs through a save, or passes it by.
ON_THE_GRAPH, OFF_THE_GRAPH = 2.0, 0.2
# A file costs five times as much to search as to check. This only chooses which to parse.
SEARCHED_BYTES, SEARCHED_SHARE = 600_000, 0.08
_MAY_WRITE = re.compile(
    rb"[-+*/|&]=|\][\s\\]*=(?!=)|[a-z]_[\s\\]*\(|inplace|True\s*\)|\bout\s*=(?=\w)"
)
MAX_CALLS = 3000
MAX_CALLS_IN_PACKAGES = 300
MAX_CALLS_OF_ONE = 4


class Running(NamedTuple):
    """A frame of the traceback."""

    site: Site
    """The call that it was making, or else its statement."""
    frame: Frame | None


class Reach:
    def __init__(self, index: Index, program: Program) -> None:
        self.index, self.program = index, program
        self.slicer = Slicer(index, program.failure.oldest_release)
        self.unsearched = 0
        """How many files `files` left out."""
        self._files: dict[str, Facts] = {}
        self._facts: dict[ast.AST, Facts] = {}

    @cached_property
    def running(self) -> list[Running]:
        """Outermost first."""
        found: list[Running] = []
        for sites in filter(None, map(self._sites_at, self.program.stack)):
            frame = None
            if isinstance(function := sites[0].scope.node, FunctionNode):
                frame = self._frame_of(sites[0].at(function), found)
            backward = (each for each in sites if is_backward(each.node))
            found.append(Running(next(backward, sites[0]), frame))
        return found

    def _sites_at(self, line: Line) -> list[Site]:
        """The calls that the line may be making, outermost first, and then its statement."""
        file = self.index.file(line.path)
        nodes = [
            node
            for node in (file.parents if file else ())
            if isinstance(node, ast.Call | ast.stmt)
            and node.lineno <= line.number <= end_of(node)[0]
        ]
        statements = [each for each in nodes if isinstance(each, ast.stmt)]
        if file is None or not statements:
            return []
        statement = max(statements, key=lambda each: (each.lineno, each.col_offset))
        own = [n for n in nodes if isinstance(n, ast.Call) and file.statement_of(n) is statement]
        return [Site(file, each) for each in (*own, statement)]

    def _frame_of(self, function: Site, outer: list[Running]) -> Frame:
        kind = class_of(function.scope)
        is_method = kind is not None and kind.node is function.parent.node
        receiver = Value("instance", function.at(kind.node)) if kind and is_method else None
        method = Value("function", function, owner=receiver)
        if not outer:
            return self.slicer.frame(method, None, None)
        caller, around = outer[-1]
        for each in ast.walk(caller.node):
            frames = (
                calls.entered(self.slicer, caller.at(each), around)
                if isinstance(each, ast.Call)
                else ()
            )
            if frame := next((f for f in frames if f.function == function), None):
                outer[-1] = Running(caller.at(each), around)
                return frame
        name = getattr(function.node, "name", "")
        binds = name in (last_name(caller.callee.node), "forward")
        return self.slicer.frame(method, caller, around, binds)

    @cached_property
    def graph(self) -> Graph:
        """That of the loss whose backward pass failed."""
        for site, frame in reversed(self.running):
            if is_backward(site.node) and (loss := self._loss_of(site, frame)):
                return graph_of(self.slicer, loss, frame, [each.site for each in self.running])
        return Graph([], set())

    def graph_weight(self, save: Site) -> float:
        """The slice may miss a whole function, and seldom a line of a running one."""
        if save.node in self.graph.nodes:
            return ON_THE_GRAPH
        is_seen = bool(self.graph.nodes) and any(
            each.site.scope is save.scope for each in self.running
        )
        return 1.0 if not is_seen else 0.0 if save.node in self._other_graphs else OFF_THE_GRAPH

    @cached_property
    def _other_graphs(self) -> set[ast.AST]:
        """What the running functions' other backward passes run through. Those did not fail."""
        passes = [
            (loss, frame)
            for site, frame in self.running
            for call in calls_of(site.scope)
            if is_backward(call.node) and call != site and (loss := self._loss_of(call, frame))
            if shared_loop(call, site) or may_precede(call, site)
        ]
        return {node for each in passes for node in graph_of(self.slicer, *each, []).nodes}

    def _loss_of(self, call: Site, frame: Frame | None) -> Site | None:
        """A tensor's own method takes a gradient, and that of torch or of a trainer the loss."""
        given = argument(call.node, 0, "outputs") or argument(call.node, 0, "tensors")
        receiver = getattr(getattr(call.node, "func", None), "value", None)
        values = self.slicer.values(call.at(receiver), frame) if receiver else ()
        is_own = given is None or any(each.kind == "result" for each in values)
        loss = receiver if is_own else given
        return call.at(loss) if loss else None

    def comes_later(self, site: Site) -> bool:
        """Its function was running, and had not got there."""
        own = [each.site for each in self.running if each.site.scope is site.scope]
        return bool(own) and not any(
            end_of(site.node) <= end_of(each.statement.node) or shared_loop(site, each)
            for each in own
        )

    @cached_property
    def called(self) -> dict[Scope, bool]:
        """The functions that a chain of calls leads to, and whether one does with gradients on."""
        found: dict[Scope, bool] = {}
        pending = deque((each.site.scope, each.frame, True) for each in reversed(self.running))
        left = {True: MAX_CALLS, False: MAX_CALLS_IN_PACKAGES}
        while pending:
            scope, frame, has_gradients = pending.popleft()
            is_own, seen = (
                self.index.project.owns(scope.file.path),
                self.slicer.seen_calls[scope.node],
            )
            is_new = scope not in found or (has_gradients and not found[scope])
            if frame is not None and frame not in seen and len(seen) < MAX_CALLS_OF_ONE:
                is_new |= all(each.receiver != frame.receiver for each in seen)
                seen.append(frame)
            if not is_new or left[is_own] <= 0 or (not is_own and scope.name == "__init__"):
                continue
            left[is_own] -= 1
            found[scope] = has_gradients or found.get(scope, False)
            for call in (each for each in calls_of(scope) if not self.comes_later(each)):
                for inner in calls.entered(self.slicer, call, frame):
                    function = inner.function.file.scopes[inner.function.node]
                    pending.append((function, inner, has_gradients and not without_gradients(call)))
        return found

    def frames_of(self, scope: Scope) -> list[Frame | None]:
        return [*self.slicer.seen_calls.get(scope.node, ())] or [None]

    def weight(self, scope: Scope) -> float:
        """How likely it is to have run as a part of the failed step."""
        path, names_ = scope.file.path, qualified_name(scope).split(".")
        if names_[-1] in ("step", "backward") and len(names_) > 1 and self._is_torchs(scope):
            return UNUSED  # An optimizer's or a custom function's, which runs without gradients.
        if scope in self.called:
            return CALLED if self.called[scope] else UNUSED
        return self.weight_by_name(path, names_[0], names_[-1])

    def _is_torchs(self, method: Scope) -> bool:
        kind = class_of(method)
        bases = getattr(kind.node, "bases", ()) if kind else ()
        return any(last_name(each) in ("Optimizer", "Function") for each in bases)

    def weight_of(self, call: Call) -> float:
        """Likewise, for a function that reading went through."""
        if any(
            each.file.path == call.path and qualified_name(each) == call.function
            for each in self.called
        ):
            return CALLED
        return self.weight_by_name(
            call.path, call.function.split(".")[0], call.function.split(".")[-1]
        )

    def weight_by_name(self, path: str, definition: str, function: str) -> float:
        """Of a function within a top-level definition. Both are empty for a script."""
        is_idle = bool(names.INFERENCE_NAME.search(function)) and function != "__init__"
        factor = (0.3 if is_idle else 1.0) * (0.3 if names.is_test(path) else 1.0)
        if not self.program.places:
            return factor * (
                CALLED if not self.program.is_elsewhere else PICKABLE * bool(definition)
            )
        if not definition:
            return CALLED if path in self.program.files else UNUSED * (path in self.imported)
        is_called = (
            function == definition or names.TRAINS.search(function) or function in self._words
        )
        is_called = is_called or function in self.facts(path).attributes
        factor *= 1.0 if is_called or function == "__init__" else 0.2
        if path in self.imported and (path, definition) in self._used:
            return factor * NAMED
        if not (self._picks_by_name if path in self.imported else self._loads_by_name):
            return UNUSED * (path in self.imported)
        is_configured = any(map(self._is_configured, (definition, module_name(path))))
        return factor * (
            CONFIGURED if is_configured else PICKABLE if path in self.imported else LOADABLE
        )

    def files(self) -> list[str]:
        """Those of the project that may hold the cause, as many as there is time to search."""
        project = self.index.project
        is_narrow = self.program.places and not self._loads_by_name
        sizes, promise = {}, {}
        for path in project.files:
            with suppress(SourceError):
                data = project.data(path)
                sizes[path] = len(data)
                if (not is_narrow or path in self.imported) and (
                    writes := _MAY_WRITE.findall(data)
                ):
                    is_model = b"forward" in data and not names.is_test(path)
                    promise[path] = is_model, len(writes) / len(data)
        ordered = sorted(promise, key=promise.__getitem__, reverse=True)
        budget = SEARCHED_BYTES + SEARCHED_SHARE * sum(sizes.values())
        count = bisect_right(list(accumulate(map(sizes.__getitem__, ordered))), budget)
        self.unsearched = len(ordered) - count
        return sorted(ordered[:count])

    def facts(self, path: str) -> Facts:
        if path not in self._files:
            tree = self.index.tree(path)
            self._files[path] = Facts.joined(map(self._facts_of, tree.body if tree else ()))
        return self._files[path]

    def _facts_of(self, statement: ast.stmt) -> Facts:
        if statement not in self._facts:
            self._facts[statement] = Facts([statement])
        return self._facts[statement]

    @cached_property
    def imported(self) -> set[str]:
        """The files of the frames and all that they import, taken generously."""
        modules = defaultdict(list)
        for path in self.index.project.files:
            modules[module_name(path)].append(path)
        found = {*self.program.files, *(each.file.path for each in self.called)}
        pending = list(filter(self.index.project.owns, found))
        for importer in pending:
            for parts in _imports(self.facts(importer)):
                new = set(_closest(modules.get(parts[-1], []), parts, importer)) - found
                found |= new
                pending += new
        return found

    @cached_property
    def _used(self) -> dict[tuple[str, str], Facts]:
        """The top-level definitions that the scripts name, and those that these name in turn."""
        definitions, pending = defaultdict(list), []
        renamed: dict[str, set[str]] = defaultdict(set)
        found: dict[tuple[str, str], Facts] = {}
        starts = {(each.file.path, qualified_name(each).split(".")[0]) for each in self.called}
        for path in filter(self.index.project.owns, self.imported):
            tree = self.index.tree(path)
            for each in tree.body if tree else ():
                if isinstance(each, Definition | ast.ClassDef) and (path, each.name) not in starts:
                    definitions[each.name].append((path, each))
                elif isinstance(each, ast.ImportFrom):
                    for alias in each.names:
                        renamed[alias.asname or alias.name].add(alias.name)
                elif path in self.program.files or not isinstance(each, ast.If):
                    pending.append((path, each))
        for path, statement in pending:
            facts = found[path, getattr(statement, "name", f"{statement.lineno}")] = self._facts_of(
                statement
            )
            for word in facts.names | facts.attributes:
                for name in renamed.get(word, {word}):
                    pending += definitions.pop(name, ())
        return found

    @cached_property
    def _words(self) -> set[str]:
        return {word for each in self._used.values() for word in each.names | each.attributes}

    @cached_property
    def _keys(self) -> set[str]:
        return {word.lower() for each in self._used.values() for word in each.keys}

    def _is_configured(self, name: str) -> bool:
        return name.lower() in self._keys

    @cached_property
    def _picks_by_name(self) -> bool:
        decorates = any(self.facts(path).has(names.REGISTERS) for path in self.imported)
        return decorates or self._loads_by_name or not names.PICKS_BY_NAME.isdisjoint(self._words)

    @cached_property
    def _loads_by_name(self) -> bool:
        unpickles = any(
            dotted(call.func) in ("torch.load", "pickle.load", "torch.hub.load")
            for each in self._used.values()
            for call in each.calls_to("load")
        )
        return unpickles or not names.LOADS_BY_NAME.isdisjoint(self._words)

    def route(self, site: Site, frame: Frame | None) -> list[Site]:
        """The calls that lead to a site, outermost first, and the site itself."""
        found = [site]
        while isinstance(function := found[0].scope.node, FunctionNode):
            if frame is None or frame.entry is None or frame.function.node is not function:
                frame = next(iter(parameters.callers(self.slicer, found[0].at(function))), None)
            if frame is None or frame.entry is None or frame.entry in found:
                break
            found.insert(0, frame.entry)
            frame = frame.outer
        return found


def stack_of(route: list[Site]) -> tuple[Call, ...]:
    def call(site: Site) -> Call:
        kind, callee = class_of(site.scope), getattr(site.node, "func", None)
        owner = (site.file.path, kind.name) if kind else None
        text = site.at(callee).text if callee else ""
        return Call(site.file.path, qualified_name(site.scope), site.span.line, owner, callee=text)

    return tuple(map(call, route))


def is_backward(node: ast.AST) -> bool:
    match node:
        case ast.Call(callee):
            name = dotted(callee)
            return (
                last_name(callee) in ("backward", "manual_backward")
                or name.endswith("autograd.grad")
                or name == "grad"
            )
    return False


def _imports(facts: Facts) -> Iterator[list[str]]:
    """Each dotted name that may be a module, and the packages above it."""
    whole = [name.name for each in facts.every(ast.Import) for name in each.names]
    whole += [
        f"{e.module or ''}.{name.name}" for e in facts.every(ast.ImportFrom) for name in e.names
    ]
    for name in whole:
        parts = list(filter(None, name.split(".")))
        yield from (parts[:n] for n in range(1, len(parts) + 1))


def _closest(paths: list[str], parts: list[str], importer: str) -> list[str]:
    """Of the modules of one name, those whose folders fit the dotted name, and then the nearest.

    Scripts change `sys.path`, so the usual rules would miss some.
    """

    def fit(path: str) -> tuple[int, int]:
        module = os.path.splitext(path)[0].removesuffix(os.sep + "__init__").split(os.sep)
        return shared_ending(module, parts), os.path.commonpath([path, importer]).count(os.sep)

    best = max(map(fit, paths), default=None)
    return [path for path in paths if fit(path) == best]
