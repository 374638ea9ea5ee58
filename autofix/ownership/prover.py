"""The questions that a fix asks. The package's first page has the conditions behind them."""

import ast
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field

from autofix.index.project import Index
from autofix.index.scopes import File, Scope
from autofix.ownership.aliases.machine import Context, Trust
from autofix.ownership.aliases.state import Storage
from autofix.ownership.aliases.trials import (
    Argument,
    Augmented,
    Change,
    Copy,
    Refusal,
    Replacement,
    Result,
    Variable,
)
from autofix.ownership.answer import PROVED, WRONG, Answer
from autofix.ownership.assumptions import place_of, sentence
from autofix.ownership.callgraph.extent import extent_around
from autofix.ownership.callgraph.graph import CallGraph
from autofix.ownership.callgraph.members import descendants
from autofix.ownership.callgraph.solver import solve, unresolved
from autofix.ownership.callgraph.things import (
    NONE,
    UNKNOWN,
    Apply,
    Body,
    Enter,
    Flag,
    Instance,
    Layer,
    Leaf,
    Site,
    Step,
)
from autofix.ownership.callgraph.vicinity import is_of_a_library, vicinity_of
from autofix.ownership.types import Types
from autofix.portable.syntax.trees import DEFINITIONS

__all__ = ["Augmented", "Prover", "Result", "Variable"]


@dataclass(frozen=True)
class Prover:
    """For the code around the writes of one file, `home`."""

    index: Index
    home: File
    places: tuple[tuple[ast.stmt, File], ...] = ()
    """The top-level statements that hold the write and its flag, if the questions are about one."""
    copied: ast.AST | None = None
    """See `Context`."""
    _graphs: dict[object, CallGraph | None] = field(default_factory=dict)
    """Around whole files, or None where that is too much, and for the vicinities of places."""
    _contexts: dict[object, Context] = field(default_factory=dict)
    _replaceable: dict[object, Answer] = field(default_factory=dict)

    def may_replace(self, file: File, change: Result | Variable | Augmented) -> Answer:
        """Whether one holder of a tensor may go on with a new one, while the old stays as it is."""
        node = change.site if isinstance(change, Result) else change.statement
        assert isinstance(node, ast.AST)
        body, key = file.scope_of(node).frame, (change, self.places, self.copied)
        if key not in self._replaceable:
            answer = self._answer(file, node, lambda c: _Search(c).check(body, change, node, True))
            self._replaceable[key] = answer
        return self._replaceable[key]

    def may_copy(self, file: File, operand: ast.expr) -> Answer:
        """Whether what takes this operand may be given a copy."""
        body = file.scope_of(operand).frame
        return self._answer(file, operand, lambda c: Copy(c, body, operand).attempt(operand))

    def may_drop_flag(self, file: File, flag: ast.expr) -> Answer:
        """Whether every layer and function that gets this `inplace` may go without."""
        return self._answer(file, flag, lambda context: _Search(context).check_flag(file, flag))

    def may_switch_off(self, file: File, model: ast.expr) -> Answer:
        """The same for all the layers of a model."""
        return self._answer(file, model, lambda context: _Search(context).check_model(file, model))

    def is_given_up(self, function: Scope, parameter: ast.arg) -> Answer:
        """Whether no caller looks at what it passed for this parameter again."""
        file, memory = function.file, Storage(parameter, None, "argument")
        return self._answer(
            file, parameter, lambda c: _Search(c).check_callers(function, memory, file)
        )

    def in_place_calls(self, file: File) -> list[ast.Call]:
        """Those that may pass a true `inplace`, to a layer's class or to a function."""
        flags = self.graph(file).flags
        return [each for each in file.calls if flags.get(each, set()) - {NONE}]

    def might_be_in_place(self, file: File, call: ast.Call) -> Answer:
        """Whether nobody could tell if this layer or function overwrote its input."""
        self.graph(file, call).flags[call].add(Flag(None))
        self._contexts.clear()
        self._replaceable.clear()
        return self._answer(file, call, lambda context: _Search(context).check_taker(call, file))

    def always_writes(self, file: File, call: ast.Call) -> bool:
        """It is an operation of torch that writes to its first operand and returns that."""
        graph = self.graph(file, call)
        targets = graph.targets.get(call, set())
        for each in targets:
            if not isinstance(each, Apply):
                return False
            flags = graph.flags.get(each.built or call, set())
            is_set = bool(flags) and all(isinstance(flag, Flag) for flag in flags)
            if not is_set and not (each.primitive.writes and each.primitive.is_view):
                return False
        return bool(targets) and call not in graph.hooks

    def is_leaf_needed(self, file: File, made: ast.Call) -> bool:
        """Somebody may train the leaf that this call makes, or ask for its gradient."""
        graph = self.graph(file, made)
        return Leaf(made) in graph.escaped or Leaf(made) in graph.inspected

    def types(self, file: File, node: ast.AST | None = None) -> Types:
        """Of the code around the write, and around the node."""
        return Types(self.graph(file, node), file)

    def graph(self, file: File, node: ast.AST | None = None) -> CallGraph:
        index, homes = self.index, list(dict.fromkeys([file, self.home]))
        places = dict(self.places) | ({file.top_level(node): file} if node else {})
        if not self.places or not all(isinstance(each, DEFINITIONS) for each in places):
            places = {each: home for home in homes for each in home.tree.body}
        key = frozenset(places)
        if graph := self._graphs.get(file) or self._graphs.get(key):
            return graph
        is_library = all(is_of_a_library(index, each) for each in homes)
        if not is_library and file not in self._graphs:
            self._graphs[file] = solve(index, extent_around(index, homes))
        if graph := self._graphs.get(file):
            return graph
        extent = vicinity_of(index, places, is_library)
        graph = self._graphs[key] = solve(index, extent, not is_library) or unresolved(index, homes)
        return graph

    def _context(self, graph: CallGraph, trust: Trust) -> Context:
        new = Context(graph, trust, copied=self.copied)
        context = self._contexts.setdefault((graph, trust, self.copied), new)
        if trust is Trust.OWN_CALLEES:
            context.summaries = self._context(graph, Trust.NOTHING).summaries
            context.trusting = self._context(graph, Trust.CALLEES)
        context.work = 0
        return context

    def _answer(self, file: File, node: ast.AST, attempt: Callable[[Context], None]) -> Answer:
        refusals: list[Refusal] = []
        graph = self.graph(file, node)
        for trust in Trust:
            context = self._context(graph, trust)
            try:
                attempt(context)
            except Refusal as refusal:
                refusals.append(refusal)
            else:
                return Answer(int(trust), sentence(refusals[-1])) if refusals else PROVED
        last = refusals[-1]
        return Answer(WRONG, sentence(last), place_of(last) if last.kind == "read" else "")


class _Search:
    """Follows a change outwards, to every caller that passed the memory in."""

    def __init__(self, context: Context) -> None:
        self.context, self.graph = context, context.graph
        self._done: set[tuple[Body, Storage]] = set()
        self._is_lenient = context.trust is Trust.EVERYTHING

    def check(self, body: Body, change: Change, place: ast.AST, is_edited: bool = False) -> None:
        trial = Replacement(self.context, body, change, place if is_edited else None)
        trial.attempt(place)
        for memory in sorted(trial.from_callers, key=lambda each: getattr(each.origin, "arg", "")):
            if (body, memory) not in self._done:
                self._done.add((body, memory))
                self.check_callers(body, memory, trial.file)

    def check_flag(self, file: File, flag: ast.expr) -> None:
        graph, call = self.graph, file.parents[flag]
        call = file.parents[call] if isinstance(call, ast.keyword) else call
        if isinstance(flag, ast.Constant):
            if Flag(flag) in graph.escaped or Flag(flag) in graph.inspected:
                self._refuse_unless_lenient(Refusal("flag", file, flag))
            takers = [node for node, flags in graph.flags.items() if Flag(flag) in flags]
        else:
            takers = [call] if graph.flags.get(call, set()) - {NONE} else []
        if not takers:
            self._refuse_unless_lenient(Refusal("flag", file, flag))
        for node in takers:
            self.check_taker(node, file)

    def check_taker(self, call: ast.AST, file: File) -> None:
        if any(isinstance(each, Apply) for each in self.graph.targets.get(call, ())):
            self._check_at(call, Result(call))
        else:
            self._check_layer(call, file)

    def check_model(self, file: File, model: ast.expr) -> None:
        graph = self.graph
        modules = {
            e for each in graph.values.get(model, {UNKNOWN}) for e in descendants(graph, each)
        }
        if any(
            e is UNKNOWN or (type(e) is Instance and graph.heap.load(e, "inplace")) for e in modules
        ):
            self._refuse_unless_lenient(Refusal("model", file, model))
        layers = {each.node for each in modules if isinstance(each, Layer)}
        for node in sorted(layers, key=lambda each: getattr(each, "lineno", 0)):
            if graph.flags.get(node, set()) - {NONE}:
                self._check_layer(node, file)

    def _check_layer(self, built: ast.AST, file: File) -> None:
        if built in self.graph.open or not self.graph.callers.get(built):
            self._refuse_unless_lenient(
                Refusal("layer", self.graph.file_of.get(built, file), built)
            )
        for site, _ in self._callers(built):
            self._check_at(site, Result(site))

    def check_callers(self, body: Body, memory: Storage, file: File) -> None:
        callers = self._callers(body)
        is_library = isinstance(body, Scope) and self._is_a_librarys(body)
        is_deferred = isinstance(body, Scope) and body.is_deferred
        is_recursive = all(self._body_of(site) == body for site, _ in callers)
        if body in self.graph.open or is_library or is_deferred or is_recursive:
            refusal = Refusal("callers", file, body.node)
            if not _returns_something(body):
                raise refusal  # The write is all that it is called for.
            self._refuse_unless_lenient(refusal)
        for site, target in () if is_library else callers:
            if isinstance(target, Enter):
                self._check_at(site, Argument(site, target, memory))

    def _check_at(self, site: Site, change: Change) -> None:
        self.check(self._body_of(site), change, _node_of(site))

    def _refuse_unless_lenient(self, refusal: Refusal) -> None:
        if not self._is_lenient:
            raise refusal

    def _callers(self, callee: Body | ast.AST) -> list[tuple[Site, object]]:
        def position(pair: tuple[Site, object]) -> tuple[str, int, int]:
            node = _node_of(pair[0])
            line, column = (getattr(node, name, 0) for name in ("lineno", "col_offset"))
            return self.graph.file_of[node].path, line, column

        return sorted(self.graph.callers.get(callee, ()), key=position)

    def _body_of(self, site: Site) -> Body:
        if isinstance(site, Step):
            return site.chain
        return self.graph.file_of[site].scope_of(site).frame

    def _is_a_librarys(self, function: Scope) -> bool:
        """It is public in a package that is built for others, or that no script here runs."""
        index, names = self.graph.index, [each.name for each in function.outwards()][:-1]
        is_private = any(name.startswith("_") and not name.endswith("__") for name in names)
        is_local = any(each.is_function for each in list(function.outwards())[1:])
        if (
            is_private
            or is_local
            or not index.imports.is_package(os.path.dirname(function.file.path))
        ):
            return False
        return _is_distributed(index.project.root) or not self._is_run_by_a_script(function)

    def _is_run_by_a_script(self, function: Scope) -> bool:
        found: list[Body] = [function]
        for each in found:
            if isinstance(each, Scope) and each.parent is None:
                return True
            callers = {self._body_of(site) for site, _ in self.graph.callers.get(each, ())}
            found += callers.difference(found)
        return False


def _node_of(site: Site) -> ast.AST:
    return site.chain.node if isinstance(site, Step) else site


def _returns_something(body: Body) -> bool:
    returns = (each for each in ast.walk(body.node) if isinstance(each, ast.Return))
    return not isinstance(body.node, ast.FunctionDef) or any(each.value for each in returns)


def _is_distributed(root: str) -> bool:
    try:
        with open(os.path.join(root, "pyproject.toml"), "rb") as file:
            is_built = "build-system" in tomllib.load(file)
    except (OSError, ValueError):
        is_built = False
    return is_built or os.path.isfile(os.path.join(root, "setup.py"))
