"""Turn runtime events into the hazards that rules and codemods know."""

import ast
import re
from collections.abc import Iterable
from dataclasses import replace

from autofix.hazard import BUFFER_BROADCAST, Effects, Hazard, Save, Span, Write, WriteForm
from autofix.probe.events import RuntimeEvent, Stack
from autofix.tracing.places import Place, Places, SyntaxNode, in_torch

UNSEEN = "a write that the tracer could not see"
_KNOWN_AS = {
    "BackwardHookFunction": "register_full_backward_hook",
    "Addmm": "linear",
    "addmm": "linear",
}


def hazards_of(runtime_events: Iterable[RuntimeEvent], places: Places) -> list[Hazard]:
    """One for each write, however many steps, ranks and saves showed it."""
    merged: dict[object, Hazard] = {}
    for runtime_event in runtime_events:
        hazard = _hazard(runtime_event, places)
        if hazard is not None:
            first = merged.setdefault(identity(hazard), hazard)
            merged[identity(hazard)] = replace(
                with_saves(first, hazard.saves), silent=first.silent and hazard.silent
            )
    return sorted(merged.values(), key=lambda each: each.write.span)


def identity(hazard: Hazard) -> object:
    """A layer in a `Sequential` is one mistake, however many lines call the container."""
    anonymous = hazard.write.form == "flag" and hazard.effects.target is None
    return (anonymous and hazard.write.configured) or hazard.key


def with_saves(hazard: Hazard, more: Iterable[Save]) -> Hazard:
    known = {save.span for save in hazard.saves}
    return replace(hazard, saves=(*hazard.saves, *(s for s in more if s.span not in known)))


def root_name(node: ast.AST | None) -> str | None:
    while isinstance(node, (ast.Subscript, ast.Attribute, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def _hazard(runtime_event: RuntimeEvent, places: Places) -> Hazard | None:
    stack = runtime_event.write or runtime_event.save
    users = places.users(stack)
    if not users:
        return None
    place, below = places.of(stack[users[-1]]), stack[users[-1] + 1 :]
    form = _form(runtime_event, place.node, below)
    target = _target(place.node, form, below)
    saved = places.innermost(runtime_event.save)
    in_forward = any(each.function.endswith(".forward") for each in stack)
    write = Write(
        span=place.span,
        form=form,
        operation=_operation(runtime_event, place.node, form, below),
        text=(place.text.strip() or runtime_event.operation) if runtime_event.write else UNSEEN,
        configured=_configured(runtime_event, place, form, places),
        callers=_callers(runtime_event, users, places),
        stack=places.calls(stack),
        through_data=_is_through_data(runtime_event, place),
        updates_weights=runtime_event.kind == "saved"
        and (form == "step" or (runtime_event.parameter and form != "hidden" and not in_forward)),
    )
    backward = places.innermost(runtime_event.backward)
    effects = Effects(
        target=places.span(place.span.path, target) if target else None,
        name=root_name(target),
        without_grad=runtime_event.without_grad,
        cuts_graph=runtime_event.without_grad,
        whole=isinstance(target, (ast.Name, ast.Attribute)),
        setup=runtime_event.kind == "leaf" and _is_setup(write, place),
        own_flag=True,
    )
    return Hazard(
        kind=runtime_event.kind,
        write=write,
        saves=(_save(runtime_event, saved, places),) if saved else (),
        origin_operation=_node_name(runtime_event.saver or "no_grad")
        if runtime_event.kind in ("leaf", "multi-view", "stale-view")
        else "",
        backward=backward.span if backward else None,
        backward_stack=places.calls(runtime_event.backward),
        silent=runtime_event.silent or write.through_data,
        reused=saved is not None and _is_reused(place, saved, effects.name),
        carried=runtime_event.carried,
        effects=effects,
    )


def _form(runtime_event: RuntimeEvent, node: SyntaxNode | None, below: Stack) -> WriteForm:
    if not runtime_event.write:
        return "call"
    if runtime_event.kind in ("freed", "inference-save"):
        return "backward" if runtime_event.kind == "freed" else "call"
    if any(in_torch(each, "optim") or each.function.endswith(".step") for each in below):
        return "step" if runtime_event.kind == "saved" and runtime_event.without_grad else "call"
    if runtime_event.operation.startswith("embedding_renorm") or _is_broadcast(below):
        return "hidden"
    keywords = {each.arg for each in node.keywords} if isinstance(node, ast.Call) else set()
    functional = bool(below) and in_torch(below[-1], "nn", "functional.py")
    if runtime_event.configured or (functional and all(map(in_torch, below))):
        return "flag"
    if isinstance(node, ast.AugAssign):
        return "augmented"
    if isinstance(node, (ast.Assign, ast.AnnAssign)):
        return "index"
    if isinstance(node, ast.Call) and not below:
        return "out" if "out" in keywords else "method" if _callee(node).endswith("_") else "call"
    return "call"


def _is_broadcast(below: Stack) -> bool:
    return bool(below) and below[-1].function.endswith("._distributed_broadcast_coalesced")


def _target(node: SyntaxNode | None, form: WriteForm, below: Stack) -> ast.expr | None:
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.Assign):
        stores = (each for target in node.targets for each in ast.walk(target))
        return next((each.value for each in stores if isinstance(each, ast.Subscript)), None)
    if not isinstance(node, ast.Call):
        return None
    if form == "out":
        return next(each.value for each in node.keywords if each.arg == "out")
    if form == "method" and isinstance(node.func, ast.Attribute) and not _is_torch(node.func):
        return node.func.value
    layers = sum(each.function.endswith(".forward") for each in below)
    return node.args[0] if form in ("method", "flag") and node.args and layers < 2 else None


def _is_torch(function: ast.Attribute) -> bool:
    return ast.unparse(function.value) in ("torch", "F", "torch.nn.functional", "nn.functional")


def _callee(node: SyntaxNode | None) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _operation(
    runtime_event: RuntimeEvent, node: SyntaxNode | None, form: WriteForm, below: Stack
) -> str:
    if _is_broadcast(below):
        return BUFFER_BROADCAST
    layers = [each.function for each in below if each.function.endswith(".forward")]
    if form == "flag" and layers:
        return layers[-1].partition(".")[0]
    return _callee(node) or runtime_event.operation


def _configured(
    runtime_event: RuntimeEvent, place: Place, form: WriteForm, places: Places
) -> Span | None:
    built = places.innermost(runtime_event.configured)
    if built is not None:
        return built.span
    keywords = place.node.keywords if isinstance(place.node, ast.Call) else []
    return place.span if form == "flag" and any(k.arg == "inplace" for k in keywords) else None


def _callers(runtime_event: RuntimeEvent, users: list[int], places: Places) -> tuple[Span, ...]:
    """The user's calls between the save's function and the write, then a package's own line."""
    stack = runtime_event.write
    if not stack:
        return ()
    shared = (
        n for n, pair in enumerate(zip(stack, runtime_event.save, strict=False)) if len({*pair}) > 1
    )
    apart = next(shared, len(stack))
    frames = [stack[n] for n in users[:-1] if n >= apart][-2:]
    foreign = [f for f in stack[users[-1] + 1 :] if not in_torch(f) and places.has_source(f)]
    return tuple(places.of(frame).span for frame in [*frames, *foreign[-1:]])


def _is_through_data(runtime_event: RuntimeEvent, place: Place) -> bool:
    """Or through anything else that has the memory without the version counter."""
    foreach = runtime_event.operation.startswith("_foreach")
    if runtime_event.kind != "saved" or not (runtime_event.silent or foreach):
        return False
    checkpointed = any(in_torch(each, "utils") for each in runtime_event.save)
    fused = runtime_event.operation.startswith("_fused")
    return ".data" in place.text or not (checkpointed or fused or foreach)


def _is_setup(write: Write, place: Place) -> bool:
    """An initialisation or an update, as far as the code around it shows."""
    functions = [call.function.rpartition(".")[2] for call in write.stack]
    return "forward" not in functions and ("__init__" in functions or ".grad" in place.text)


def _save(runtime_event: RuntimeEvent, place: Place, places: Places) -> Save:
    name = _node_name(runtime_event.saver) or _callee(place.node) or "an operation"
    return Save(place.span, name, runtime_event.role, stack=places.calls(runtime_event.save))


def _node_name(node: str) -> str:
    """`NativeLayerNormBackward0` gives `layer_norm`."""
    name = re.sub(r"^(torch::autograd::|Native|Cudnn|native_|_)|Backward\d*$", "", node)
    if name in _KNOWN_AS or not node[-1:].isdigit():
        return _KNOWN_AS.get(name, name)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_reused(write: Place, save: Place, name: str | None) -> bool:
    loops = [n for n in write.within if isinstance(n, (ast.For, ast.While)) and n in save.within]
    if not loops or name is None:
        return False
    inside = list(ast.walk(loops[0]))
    updated = [each.target for each in inside if isinstance(each, ast.AugAssign)]
    return not any(
        isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Store)
        for each in inside
        if each not in updated
    )
