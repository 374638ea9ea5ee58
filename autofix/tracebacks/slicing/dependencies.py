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
CutKind = Literal["rebuilt", "number", "discrete", "no_grad", "detached"]


class Cut(NamedTuple):
    kind: CutKind
    site: Site


class Path(NamedTuple):
    """A way back from the loss."""

    site: Site
    frame: Frame | None
    loops: frozenset[ast.AST]
    cuts: tuple[Cut, ...] = ()
    """The nearest to the loss first."""
    holder: Site | None = None
    """The last assignment on the way in a function that is running."""
    kept: Site | None = None
    """The assignment whose value lasts from another call, or from an earlier iteration."""
    user: "Path | None" = None
    """The last operation on the way."""
    position: int | None = None
    """Which of the expression's results is wanted."""

    def to(self, node: ast.AST) -> "Path":
        user = (
            self._replace(user=None)
            if isinstance(self.site.node, ast.Call | ast.BinOp)
            else self.user
        )
        return self._replace(site=self.site.at(node), position=None, user=user)

    def cut(self, kind: CutKind, site: Site) -> "Path":
        return (
            self
            if Cut(kind, site) in self.cuts
            else self._replace(cuts=(*self.cuts, Cut(kind, site)))
        )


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
    found = Graph([], set())
    loops = frozenset(loop for each in running for loop in loops_of(each))
    pending = deque(Path(loss, frame, loops) for loss, frame in losses)
    seen: set[object] = set()
    while pending and len(seen) < MAX_STEPS:
        path = pending.popleft()
        if (
            key := (
                path.site.node,
                path.frame,
                path.cuts[-1:],
                path.kept is None,
                path.position,
                _made_once(path),
            )
        ) not in seen:
            seen.add(key)
            if not path.cuts:
                found.nodes.add(path.site.node)
            for each in _steps(slicer, path):
                if isinstance(each, Source):
                    found.sources.append(each)
                else:
                    pending.append(each)
    return found


def _made_once(path: Path) -> bool:
    """A weight is used both within the training loop and before it."""
    return path.user is not None and path.loops.isdisjoint(loops_of(path.user.site))


def _steps(slicer: Slicer, path: Path) -> Iterator[Path | Source]:
    site = path.site
    if isinstance(site.node, ast.Call | ast.BinOp) and (block := without_gradients(site)):
        path = path.cut("no_grad", block)
    match node := site.node:
        case ast.Name():
            yield from _of_variable(slicer, path)
        case ast.Attribute(owner, "data"):
            yield path.cut("detached", site).to(owner)
        case ast.Attribute(owner, "indices"):
            yield path.to(owner)._replace(position=1)
        case ast.Attribute(owner, name) if name not in _ONLY_ITS_SHAPE:
            yield from _of_attribute(slicer, path, owner, name)
        case ast.Subscript(whole, index):
            key = constant_index(index)
            yield path.to(whole)._replace(position=key if isinstance(key, int) else None)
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


def _of_variable(slicer: Slicer, path: Path) -> Iterator[Path | Source]:
    use = path.site
    for binding in slicer.bindings(use):
        frame = frame_of(binding, path.frame)
        if isinstance(binding.node, ast.arg) and frame and frame.entry and not frame.call:
            yield Source(
                path._replace(site=frame.entry, frame=frame.outer), False
            )  # A layer's result.
        elif isinstance(binding.node, ast.arg):
            function = binding.parent.parent
            for each in [frame] if frame and frame.call else parameters.callers(slicer, function):
                if (given := parameters.passed(binding, each)) is not None:
                    yield path._replace(site=given, frame=each.outer)
        elif isinstance(binding.node, ast.Name):
            is_later = end_of(binding.statement.node) >= end_of(use.statement.node)
            is_carried = (
                is_later
                and shared_loop(binding, use) in path.loops
                and not hasattr(binding.statement.node, "body")
            )
            is_carried = is_carried and not isinstance(binding.parent.node, ast.comprehension)
            kept = path.kept or (binding if is_carried else None)
            yield from _assigned(
                path._replace(site=binding, frame=frame, holder=binding, kept=kept)
            )
    yield from (
        path._replace(site=added, position=None) for _, added, _ in containers.additions(use)
    )


def _assigned(path: Path) -> Iterator[Path]:
    """From the target of an assignment or a loop to its value."""
    match parent := path.site.parent.node:
        case ast.Tuple(parts) | ast.List(parts):
            position = [each is path.site.node for each in parts].index(True)
            yield from _assigned(path.to(parent)._replace(position=position))
        case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
            if value is not None:
                yield path.to(value)._replace(position=path.position)
        case ast.AugAssign(target, _, value):
            yield from (path.to(value), path.to(target))
        case ast.For(iter=whole) | ast.comprehension(iter=whole):
            yield path.to(whole)


def _of_attribute(
    slicer: Slicer, path: Path, owner: ast.expr, name: str
) -> Iterator[Path | Source]:
    site = path.site
    if any(each.kind == "weight" for each in slicer.values(site, path.frame)):
        yield Source(path, True, is_leaf=True)
        return
    stores = [
        (each, store)
        for each in slicer.values(site.at(owner), path.frame)
        if each.kind == "instance"
        for kind in members.lineage(slicer, each.site)
        for store in members.stores_of(kind).get(name, ())
        if isinstance(store.node, ast.Attribute)
    ]
    for instance, store in stores:
        frame = frame_of(store, path.frame)
        is_earlier = store.scope is not site.scope or end_of(store.statement.node) < end_of(
            site.node
        )
        kept = path.kept or (None if frame and is_earlier else store)
        frame = frame or members.frame_for(slicer, instance, store)
        yield from _assigned(path._replace(site=store, frame=frame, holder=store, kept=kept))
    if class_of(site.scope):
        for _, added, _ in containers.additions(site):
            yield path._replace(
                site=added, frame=frame_of(added, path.frame), kept=path.kept or site
            )
    if not stores:
        yield path.to(owner)


def _of_call(slicer: Slicer, path: Path, call: ast.Call) -> Iterator[Path | Source]:
    site, name = path.site, last_name(call.func)
    if is_constant(argument(call, None, "requires_grad"), True) or name in (
        "Parameter",
        "requires_grad_",
    ):
        yield Source(path, True, is_leaf=True)
        return
    if (
        name in _ONLY_ITS_SHAPE
        or name.endswith("_like")
        or (name.startswith("new_") and name not in _REBUILDS)
    ):
        return
    callees = calls.callees(slicer, site, path.frame)
    frames = calls.entered(slicer, site, path.frame)
    frames = [each for each in frames if getattr(each.function.node, "name", "") != "__init__"]
    if kind := next(filter(None, (_cut_by(each, path.position) for each in callees)), None):
        path = path.cut(kind, site)
    elif any(map(_may_have_weights, callees)):
        yield Source(path, any(map(_has_weights, callees)))
    for frame in frames:
        if slicer.index.project.owns(frame.function.file.path):
            yield from (
                path._replace(site=r, frame=frame) for r in calls.returns_of(frame.function)
            )
    is_followed = all(each.kind in ("function", "instance") for each in callees)
    if not (
        frames
        and is_followed
        and all(slicer.index.project.owns(f.function.file.path) for f in frames)
    ):
        if isinstance(call.func, ast.Attribute) and any(
            each.owner for each in callees if each.kind == "external"
        ):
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
    facts = traits(calls.operation_of(callee))
    is_index = position == 1 and name in _WITH_INDICES
    return (
        "discrete"
        if is_index or name == "sample" or (facts and not facts.is_differentiable)
        else None
    )


def _has_weights(callee: Value) -> bool:
    facts = traits(callee.name) if callee.kind == "layer" else None
    return bool(facts and facts.entry.weights and "Loss" not in callee.name) or calls.is_sequential(
        callee
    )


def _may_have_weights(callee: Value) -> bool:
    if callee.kind == "external":
        owner = callee.owner
        is_unknown_method = owner is not None and owner.kind in (
            "unresolved",
            "argument",
            "instance",
        )
        return is_unknown_method and not calls.operation_of(callee)
    return _has_weights(callee) or callee.kind in ("instance", "unresolved", "argument")
