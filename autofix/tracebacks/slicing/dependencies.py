"""The calls of models that a loss is computed from, and where its graph is cut on the way."""

import ast
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from autofix.index.facts import is_constant
from autofix.index.scopes import last_name
from autofix.tracebacks.slicing import calls, containers, members, parameters
from autofix.tracebacks.slicing.operations import bare_name, traits
from autofix.tracebacks.slicing.slicer import Slicer, frame_of
from autofix.tracebacks.slicing.syntax import (
    argument,
    class_of,
    constant_index,
    end_of,
    loops_of,
    shared_loop,
    without_gradients,
)
from autofix.tracebacks.slicing.values import Frame, Site, Value

MAX_STEPS = 4000
_ONLY_ITS_SHAPE = frozenset("shape size dim numel device dtype len ndim".split())
_REBUILDS = frozenset(
    "tensor Tensor FloatTensor DoubleTensor Variable new_tensor from_numpy".split()
)
_WITH_INDICES = frozenset("max min topk sort median mode kthvalue".split())
_HOLD_LAYERS = (containers.SEQUENTIAL, "ModuleList", "ModuleDict")
CutKind = Literal["rebuilt", "number", "discrete", "no_grad", "detached"]


class Cut(NamedTuple):
    kind: CutKind
    site: Site


class Path(NamedTuple):
    """A way back from the loss."""

    site: Site
    frame: Frame | None
    loops: frozenset[ast.AST]
    """Those around the backward pass."""
    cuts: tuple[Cut, ...] = ()
    """The nearest to the loss first."""
    holder: Site | None = None
    """The last assignment on the way."""
    kept: Site | None = None
    """The assignment whose value lasts from another call, or from an earlier iteration."""
    user: "Path | None" = None
    """The last operation on the way."""
    position: int | None = None
    """Which of the expression's results is wanted."""

    def to(self, node: ast.AST, position: int | None = None) -> "Path":
        is_operation = isinstance(self.site.node, ast.Call | ast.BinOp)
        user = self._replace(user=None) if is_operation else self.user
        return self._replace(site=self.site.at(node), position=position, user=user)

    def within(self, site: Site, frame: Frame | None) -> "Path":
        return self._replace(site=site, frame=frame)

    def cut(self, kind: CutKind, site: Site) -> "Path":
        return self._replace(cuts=tuple(dict.fromkeys([*self.cuts, Cut(kind, site)])))

    @property
    def key(self) -> object:
        """Paths with one key lead to the same sources, and make them equally old."""
        is_used_before = self.user and self.loops.isdisjoint(loops_of(self.user.site))
        age = self.kept is None, bool(is_used_before)
        return self.site.node, self.frame, self.cuts[-1:], self.position, age


class Source(NamedTuple):
    """A weight, or a call that may use one."""

    path: Path
    is_seen: bool
    """It is known to have weights."""
    is_leaf: bool = False


class Graph(NamedTuple):
    sources: list[Source]
    """The nearest to the loss first."""
    nodes: set[ast.AST]
    """The expressions that the gradient flows through."""


def graph_of(slicer: Slicer, losses: list[tuple[Site, Frame | None]], running: list[Site]) -> Graph:
    """Only the loops around the `running` calls carry a value from step to step."""
    loops = frozenset(loop for each in running for loop in loops_of(each))
    pending = deque(Path(loss, frame, loops) for loss, frame in losses)
    found, seen = Graph([], set()), set[object]()
    while pending and len(seen) < MAX_STEPS:
        path = pending.popleft()
        if (key := path.key) in seen:
            continue
        seen.add(key)
        if not path.cuts:
            found.nodes.add(path.site.node)
        for each in _steps(slicer, path):
            if isinstance(each, Source):
                found.sources.append(each)
            else:
                pending.append(each)
    return found


def _steps(slicer: Slicer, path: Path) -> Iterator[Path | Source]:
    site = path.site
    if isinstance(site.node, ast.Call | ast.BinOp) and (block := without_gradients(site)):
        path = path.cut("no_grad", block)
    match node := site.node:
        case ast.Name() if not _is_code(slicer, path):
            yield from _of_variable(slicer, path)
        case ast.Attribute(owner, "data"):
            yield path.cut("detached", site).to(owner)
        case ast.Attribute(owner, "indices"):
            yield path.to(owner, 1)
        case ast.Attribute(owner, name) if not (name in _ONLY_ITS_SHAPE or _is_code(slicer, path)):
            yield from _of_attribute(slicer, path, owner, name)
        case ast.Subscript(whole, index):
            key = constant_index(index)
            yield path.to(whole, key if isinstance(key, int) else None)
        case ast.Call():
            yield from _of_call(slicer, path, node)
        case ast.Compare(left, _, others):
            yield from (path.cut("discrete", site).to(each) for each in (left, *others))
        case ast.IfExp(_, first, second):
            yield from (path.to(first), path.to(second))
        case ast.Tuple(parts) if path.position is not None and 0 <= path.position < len(parts):
            yield path.to(parts[path.position])
        case ast.ListComp(part) | ast.GeneratorExp(part) | ast.DictComp(_, part):
            yield path.to(part)
        case ast.expr() if not isinstance(node, ast.Attribute | ast.Lambda):
            yield from (path.to(n) for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr))


def _is_code(slicer: Slicer, path: Path) -> bool:
    """It is a layer, a function or a module. What built that is no part of the graph."""
    values = slicer.values(path.site, path.frame)
    is_a_layer = any(each.kind == "layer" or each.name in _HOLD_LAYERS for each in values)
    is_code = [each.kind in ("function", "class", "module", "external") for each in values]
    return is_a_layer or (any(is_code) and all(is_code))


def _of_variable(slicer: Slicer, path: Path) -> Iterator[Path | Source]:
    for binding in slicer.bindings(path.site):
        frame = frame_of(binding, path.frame)
        if isinstance(binding.node, ast.arg):
            yield from _of_parameter(slicer, path, binding, frame)
        elif isinstance(binding.node, ast.Name):
            kept = path.kept or (binding if _is_carried(path, binding) else None)
            assigned = path.within(binding, frame)._replace(holder=binding, kept=kept)
            yield from _assigned(slicer, assigned)
    yield from (path.to(added.node) for _, added, _ in containers.additions(path.site))


def _is_carried(path: Path, binding: Site) -> bool:
    statement = binding.statement.node
    is_later = end_of(statement) >= end_of(path.site.statement.node)
    is_target = (
        hasattr(statement, "body") or binding.file.scope_of(binding.node) is not binding.scope
    )
    return is_later and not is_target and shared_loop(binding, path.site) in path.loops


def _of_parameter(
    slicer: Slicer, path: Path, parameter: Site, frame: Frame | None
) -> Iterator[Path | Source]:
    if frame and frame.entry and not frame.call:  # It is the result of the layer before.
        yield Source(path.within(frame.entry, frame.outer), False)
        return
    function = parameter.parent.parent
    for each in [frame] if frame and frame.call else parameters.callers(slicer, function):
        if (given := parameters.passed(parameter, each)) is not None:
            yield path.within(given, each.outer)


def _assigned(slicer: Slicer, path: Path) -> Iterator[Path]:
    """From the target of an assignment or a loop to its value."""
    match parent := path.site.parent.node:
        case ast.Tuple(parts) | ast.List(parts):
            position = [each is path.site.node for each in parts].index(True)
            yield from _assigned(slicer, path.to(parent, position))
        case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
            if value is not None:
                yield path.to(value, path.position)
        case ast.AugAssign(target, _, value):
            yield from (path.to(value), path.to(target))
        case ast.For(iter=whole) | ast.comprehension(iter=whole):
            # A training loop's batches have no graph, unless the code is seen to compute them.
            items = slicer.values(path.site, path.frame)
            if parent not in path.loops or any(each.kind == "result" for each in items):
                yield path.to(whole, path.position)


def _of_attribute(
    slicer: Slicer, path: Path, owner: ast.expr, name: str
) -> Iterator[Path | Source]:
    site = path.site
    kinds = {each.kind for each in slicer.values(site, path.frame)}
    if "weight" in kinds:
        yield Source(path, True, is_leaf=True)
    elif kinds != {"plain"}:
        stores = list(_stores(slicer, path, site.at(owner), name))
        yield from (found for each in stores for found in _assigned(slicer, each))
        for _, added, _ in containers.additions(site) if class_of(site.scope) else ():
            yield path.within(added, frame_of(added, path.frame))._replace(kept=path.kept or site)
        if not stores:
            yield path.to(owner)


def _stores(slicer: Slicer, path: Path, owner: Site, name: str) -> Iterator[Path]:
    """The assignments to an instance's attribute. Most are from another call of a method."""
    for instance in (each for each in slicer.values(owner, path.frame) if each.kind == "instance"):
        kinds = members.lineage(slicer, instance.site)
        for store in (each for kind in kinds for each in members.stores_of(kind).get(name, ())):
            frame = frame_of(store, path.frame)
            is_later = store.scope is owner.scope
            is_later &= end_of(store.statement.node) >= end_of(owner.node)
            kept = path.kept or (store if is_later or not frame else None)
            if isinstance(store.node, ast.Attribute):
                frame = frame or members.frame_for(slicer, instance, store)
                yield path.within(store, frame)._replace(holder=store, kept=kept)


def _of_call(slicer: Slicer, path: Path, call: ast.Call) -> Iterator[Path | Source]:
    name = last_name(call.func)
    is_leaf = is_constant(argument(call, None, "requires_grad"), True)
    is_blank = name.endswith("_like") or (name.startswith("new_") and name not in _REBUILDS)
    if is_leaf or name in ("Parameter", "requires_grad_"):
        yield Source(path, True, is_leaf=True)
    elif name in containers.PAIRING and path.position is not None:
        position = path.position - (name == "enumerate")
        yield from map(path.to, call.args[position : position + 1] if position >= 0 else [])
    elif name not in _ONLY_ITS_SHAPE and not is_blank:
        yield from _of_callees(slicer, path, call)


def _of_callees(slicer: Slicer, path: Path, call: ast.Call) -> Iterator[Path | Source]:
    callees = calls.callees(slicer, path.site, path.frame)
    if kind := next(filter(None, (_cut_by(each, path.position) for each in callees)), None):
        path = path.cut(kind, path.site)
    elif any(map(_may_have_weights, callees)):
        yield Source(path, any(map(_has_weights, callees)))
    entered = calls.entered(slicer, path.site, path.frame)
    frames = [each for each in entered if slicer.index.project.owns(each.function.file.path)]
    for frame in frames:
        yield from (path.within(each, frame) for each in calls.returns_of(frame.function))
    if not frames or any(each.kind not in ("function", "instance") for each in callees):
        is_method = any(each.kind == "external" and each.owner for each in callees)
        if is_method and isinstance(call.func, ast.Attribute):
            yield path.to(call.func.value)
        yield from map(path.to, [*call.args, *(each.value for each in call.keywords)])


def _cut_by(callee: Value, position: int | None) -> CutKind | None:
    name = bare_name(callee.name)
    if callee.kind != "external":
        return None
    if name in _REBUILDS:
        return "rebuilt"
    if name in ("item", "tolist", "numpy") or callee.name in ("float", "int"):
        return "number"
    if name in ("detach", "detach_"):
        return "detached"
    if name == "sample" or (position == 1 and name in _WITH_INDICES):
        return "discrete"
    facts = traits(calls.operation_of(callee))
    return "discrete" if facts and not facts.is_differentiable else None


def _has_weights(callee: Value) -> bool:
    if callee.kind != "layer" or (facts := traits(callee.name)) is None:
        return calls.is_sequential(callee)
    return bool(facts.entry.weights) and "Loss" not in callee.name


def _may_have_weights(callee: Value) -> bool:
    opaque = ("instance", "unresolved", "argument")
    if callee.kind != "external":
        return _has_weights(callee) or callee.kind in opaque
    is_plumbing = bare_name(callee.name) in (*calls.CHAINED, "scale")
    is_a_method = callee.owner is not None and callee.owner.kind in opaque
    return is_a_method and not is_plumbing and not calls.operation_of(callee)
