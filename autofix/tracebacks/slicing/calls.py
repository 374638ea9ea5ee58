"""What a call may run, and what it may return."""

import ast
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from autofix.index.facts import Facts, is_constant
from autofix.index.scopes import last_name
from autofix.tracebacks.slicing import containers, members
from autofix.tracebacks.slicing.containers import SEQUENTIAL, Member
from autofix.tracebacks.slicing.operations import bare_name, position_of, table_name, traits
from autofix.tracebacks.slicing.syntax import (
    argument,
    class_of,
    constant_index,
    enclosing,
    nodes_of,
)
from autofix.tracebacks.slicing.values import MAY_BE_TENSORS, Frame, Site, Value, Values

if TYPE_CHECKING:
    from autofix.tracebacks.slicing.slicer import Slicer

NO_TENSORS = frozenset({*sys.stdlib_module_names, "numpy", "scipy", "cv2", "pandas", "PIL"}) - {
    "copy", "functools", "importlib", "itertools", "operator", "pickle", "argparse", "types",
}  # fmt: skip
_PLAIN_BUILTINS = frozenset("len int float str bool range round open repr isinstance bytes".split())
PLAIN_METHODS = frozenset("item tolist numpy size dim numel format astype".split())
# The methods that return their module, and the calls that return the module that they are given.
CHAINED = frozenset("to cuda cpu train eval float half double requires_grad_ apply".split())
_WRAPS = frozenset(
    "DataParallel DistributedDataParallel compile script spectral_norm weight_norm tqdm".split()
)
_EINOPS = {"rearrange": "Tensor.reshape", "repeat": "Tensor.reshape", "einsum": "torch.einsum"}
_MAKES_WEIGHTS = ("parameters", "named_parameters")


def callees(slicer: "Slicer", call: Site, frame: Frame | None) -> Values:
    """A method of a tensor or a container is an `external` whose owner is the receiver."""
    assert isinstance(call.node, ast.Call)
    callee = call.at(call.node.func)
    if not isinstance(callee.node, ast.Attribute):
        return slicer.values(callee, frame)
    key = "callees", call.node, frame
    return slicer.remembered(key, lambda: dict.fromkeys(_methods(slicer, callee, frame)))


def _methods(slicer: "Slicer", callee: Site, frame: Frame | None) -> Iterator[Value]:
    assert isinstance(callee.node, ast.Attribute)
    name, receiver = callee.node.attr, callee.node.value
    if last_name(getattr(receiver, "func", None)) == "super" and (kind := class_of(callee.scope)):
        own = callee.at(kind.node)
        owner = frame.receiver if frame and frame.receiver else Value("instance", own)
        inherited = members.of_object(slicer, owner, name, own)
        yield from inherited or [Value("unresolved", callee)]
        return
    for owner in slicer.values(callee.at(receiver), frame):
        if found := members.of_object(slicer, owner, name):
            yield from found
        elif owner.kind in ("module", "external", "plain"):
            yield from members.attribute(slicer, owner, name, callee, frame)
        elif name == "forward":
            yield owner
        else:
            yield Value("external", callee, frame, f"Tensor.{name}", owner)


def operation_of(callee: Value) -> str:
    """Its name in the table, or nothing."""
    if callee.kind == "layer":
        return callee.name
    if callee.kind != "external" or (callee.owner and callee.owner.kind not in MAY_BE_TENSORS):
        return ""
    if callee.name.startswith("einops."):
        return _EINOPS.get(bare_name(callee.name), "")
    name = table_name(callee.name)
    is_operation = not name.startswith("nn.") and bare_name(name) not in PLAIN_METHODS
    return name if is_operation and traits(name) else ""


def is_torchs(slicer: "Slicer", call: Site, frame: Frame | None) -> bool:
    return any(map(operation_of, callees(slicer, call, frame)))


def first_operand(call: Site, callee: Value) -> Site | None:
    assert isinstance(call.node, ast.Call)
    if callee.kind == "external" and callee.owner and isinstance(call.node.func, ast.Attribute):
        return call.at(call.node.func.value)
    given = argument(call.node, 0, "input")
    return call.at(given) if given else None


def in_place_flag(slicer: "Slicer", call: Site, name: str, frame: Frame | None) -> Site | None:
    """The `inplace` argument of a function or a layer's constructor, if it may be true.

    For options that are passed with `**`, it is the call.
    """
    position, keywords = position_of(name, "inplace"), getattr(call.node, "keywords", ())
    if position is not None and any(each.arg is None for each in keywords):
        return call
    flag = argument(call.node, position, "inplace")
    values = slicer.constants(call.at(flag), frame) if flag else []
    return call.at(flag) if flag and any(each is not False for each in values) else None


def flag_of(slicer: "Slicer", callee: Value) -> Site | None:
    """That with which a layer was built, be it one of torch's or not."""
    is_built = callee.kind in ("layer", "unresolved") and not callee.is_part
    flag = in_place_flag(slicer, callee.site, callee.name, callee.frame) if is_built else None
    return flag or _switched_on(callee)


def _switched_on(layer: Value) -> Site | None:
    """As by `for m in self.modules(): m.inplace = True`, in the class or script that builds it."""
    if layer.kind != "layer" or position_of(layer.name, "inplace") is None:
        return None
    for store in members.stores_in(layer.site.file, "inplace"):
        flag = getattr(store.parent.node, "value", None)
        tests = Facts(each.test for each in enclosing(store) if isinstance(each, ast.If))
        is_chosen = "isinstance" not in tests.names or tests.refers_to(bare_name(layer.name))
        if flag and is_constant(flag, True) and is_chosen:
            if class_of(store.scope) is class_of(layer.site.scope):
                return store.at(flag)
    return None


def entered(slicer: "Slicer", call: Site, frame: Frame | None) -> list[Frame]:
    """The frames of the functions with a source that the call may run."""
    found = callees(slicer, call, frame)
    return [inner for each in found for inner in _entered(slicer, each, call, frame, True, ())]


def _entered(
    slicer: "Slicer", callee: Value, call: Site, frame: Frame | None, binds: bool, within: Values
) -> Iterator[Frame]:
    if callee.kind == "function":
        yield slicer.frame(callee, call, frame, binds)
    elif callee.kind == "class":
        for each in members.of_object(slicer, _instance(callee, call, frame), "__init__"):
            yield from _entered(slicer, each, call, frame, binds, within)
    elif callee.kind == "instance":
        for each in _call_methods(slicer, callee):
            yield slicer.frame(each, call, frame, binds)
    elif is_sequential(callee) and callee not in within:
        for position, member in enumerate(containers.members(slicer, callee)):
            for each in member.values:
                is_first = binds and not position
                yield from _entered(slicer, each, call, frame, is_first, (*within, callee))


def is_sequential(value: Value) -> bool:
    return value.kind == "container" and value.name == SEQUENTIAL


def _call_methods(slicer: "Slicer", instance: Value) -> list[Value]:
    found = members.of_object(slicer, instance, "__call__")
    found = found or members.of_object(slicer, instance, "forward")
    return [each for each in found if each.kind == "function"]


def _instance(kind: Value, call: Site, frame: Frame | None) -> Value:
    return Value("instance", kind.site, owner=Value("unresolved", call, frame))


def returned(slicer: "Slicer", frame: Frame) -> Iterator[Value]:
    for each in returns_of(frame.function):
        yield from slicer.values(each, frame)


def returns_of(function: Site) -> list[Site]:
    if isinstance(function.node, ast.Lambda):
        return [function.at(function.node.body)]
    nodes = nodes_of(function.file.scopes[function.node])
    return [function.at(n.value) for n in nodes if isinstance(n, ast.Return) and n.value]


def results(slicer: "Slicer", call: Site, frame: Frame | None) -> Iterator[Value]:
    for callee in callees(slicer, call, frame):
        operand = first_operand(call, callee)
        yield from _result(slicer, callee, call, frame, operand)


def _result(
    slicer: "Slicer", callee: Value, call: Site, frame: Frame | None, operand: Site | None
) -> Iterator[Value]:
    """Without an operand, the arguments of `call` are not the callee's."""
    unresolved = Value("unresolved", call, frame, owner=callee)
    if name := operation_of(callee):
        yield from _of_operation(slicer, callee, name, call, frame, operand)
    elif callee.kind == "class":
        yield _instance(callee, call, frame)
    elif callee.kind == "function" and callee.owner and callee.owner.kind == "class":
        is_loader = getattr(callee.site.node, "name", "").startswith("from_")
        built = [Value("instance", callee.owner.site)] if is_loader else []
        yield from built or returned(slicer, slicer.frame(callee, call, frame))
    elif callee.kind in ("function", "instance"):
        binds = operand is not None or not getattr(call.node, "args", None)
        functions = [callee] if callee.kind == "function" else _call_methods(slicer, callee)
        frames = [slicer.frame(each, call, frame, binds) for each in functions]
        yield from [value for each in frames for value in returned(slicer, each)] or [unresolved]
    elif is_sequential(callee):
        layers = containers.members(slicer, callee)
        key = "through", callee, call.node, frame
        found = slicer.remembered(key, lambda: through(slicer, layers, call, frame, operand))
        yield from found if layers else [unresolved]  # Other code fills an empty one.
    elif callee.kind == "external":
        find = _of_method if callee.owner else _of_external
        yield from list(find(slicer, callee, call, frame)) or [unresolved]
    else:
        yield Value("plain", call) if callee.kind == "plain" else unresolved


def through(
    slicer: "Slicer",
    layers: Sequence[Member],
    call: Site,
    frame: Frame | None,
    operand: Site | None,
) -> Iterator[Value]:
    """What comes out of the last of some layers, which `call` runs in turn on the operand."""
    for member in reversed(layers):
        for layer in member.values:
            yield from _result(slicer, layer, call, frame, None)
        if not member.is_optional and not any(_passes_on(slicer, each) for each in member.values):
            return
    yield from slicer.values(operand, frame) if operand else ()


def _passes_on(slicer: "Slicer", layer: Value) -> bool:
    facts = traits(layer.name) if layer.kind == "layer" else None
    return bool(facts and (facts.is_view or flag_of(slicer, layer)))


def _of_operation(
    slicer: "Slicer",
    callee: Value,
    name: str,
    call: Site,
    frame: Frame | None,
    operand: Site | None,
) -> Iterator[Value]:
    facts = traits(name)
    assert facts is not None
    is_layer = callee.kind == "layer"
    flag = flag_of(slicer, callee) if is_layer else in_place_flag(slicer, call, name, frame)
    if getattr(argument(call.node, None, "requires_grad"), "value", None) is True:
        yield Value("weight", call, frame)
    elif not facts.is_view or facts.saves_result:
        yield Value("result", call, frame, name, callee if is_layer else None)
    if operand is not None and (flag or facts.is_view):
        given = [callee.owner] if callee.owner else slicer.values(operand, frame)
        is_same = flag or facts.writes or facts.keeps_shape
        for each in given:
            yield each if is_same else each.viewed("piece" if facts.is_piece else "view")


def _of_method(slicer: "Slicer", callee: Value, call: Site, frame: Frame | None) -> Iterator[Value]:
    owner, name = callee.owner, bare_name(callee.name)
    assert owner is not None
    if name in PLAIN_METHODS:
        yield Value("plain", call)
    elif name in _MAKES_WEIGHTS:
        yield Value("weight", call, frame)
    elif name == "apply" and owner.kind == "class":
        yield Value("unresolved", call, frame, getattr(owner.site.node, "name", ""), callee)
    elif name in CHAINED or (name in ("values", "copy") and owner.kind == "container"):
        yield owner
    elif owner.kind == "container" and name == containers.PAIRS:
        yield Value("container", call, frame, name, owner)
    elif owner.kind == "container" and name in ("pop", "get"):
        key = argument(call.node, 0)
        yield from containers.items(slicer, owner, constant_index(key) if key else None)
    elif owner.kind == "container" and traits(callee.name):  # Only a tensor takes this path.
        yield Value("plain", call)
    elif name in ("long", "int", "byte", "bool"):
        yield Value("result", call, frame, "Tensor.eq")  # As discrete as a comparison.


def _of_external(
    slicer: "Slicer", callee: Value, call: Site, frame: Frame | None
) -> Iterator[Value]:
    name, first = bare_name(callee.name), argument(call.node, 0)
    if name in containers.WRAPPERS or name in containers.PAIRING or name == SEQUENTIAL:
        yield Value("container", call, frame, name)
    elif traits(table_name(callee.name)):
        yield Value("layer", call, frame, table_name(callee.name))
    elif name == "Parameter":
        yield Value("weight", call, frame)
    elif name in (*_WRAPS, "Variable", "deepcopy", "partial") and first is not None:
        for each in slicer.values(call.at(first), frame):
            is_copied = name == "deepcopy" and each.kind in MAY_BE_TENSORS
            yield Value("result", call, frame, "Tensor.clone") if is_copied else each
    elif name == "getattr" and first is not None and (key := argument(call.node, 1)) is not None:
        if isinstance(attribute := constant_index(key), str):
            for each in slicer.values(call.at(first), frame):
                yield from members.attribute(slicer, each, attribute, call, frame)
    elif callee.name in _PLAIN_BUILTINS or callee.name.partition(".")[0] in NO_TENSORS:
        yield Value("plain", call)
    elif callee.name.startswith("torch.") and (name.islower() or name.endswith("Tensor")):
        if name not in ("load", "checkpoint", "checkpoint_sequential", "grad"):
            yield Value("result", call, frame, callee.name)
