"""Subscripts and methods of lists, dicts and strings."""

import re
from types import NoneType
from typing import Any

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import ARRAY, MAYBE
from autofix.analysis.domain.torch_values import Layer, Pieces, Tensor
from autofix.analysis.domain.values import (
    ARGUMENT,
    NONE,
    STATE,
    Choice,
    Class,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Perhaps,
    Seq,
    Unknown,
    Value,
    chosen_by,
    constant,
    following,
    plain,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python import special_methods
from autofix.analysis.python.definitions import fields_of, is_record
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import opaque_result, piece, promote, sureness
from autofix.analysis.pytorch.models import foreign_layers, layers, module_methods
from autofix.analysis.pytorch.ops import subscripts
from autofix.analysis.pytorch.ops.iteration import by_position, element, items_of, visible

_STRING_METHODS = frozenset(
    "lower upper strip lstrip rstrip replace startswith endswith split title capitalize".split()
)
_NAME_TEMPLATE = re.compile(r"([\w./:-]|%0?\d?[dis]|\{\d?(:0?\d?d)?\}){1,60}")
_FROM_THE_LEFT = {"appendleft": "insert", "popleft": "pop"}
UNKNOWN_KEY = object()


def key_of(value: Value) -> Any:
    """The usual value as a dict key or list index."""
    settled = usual(value)
    if type(settled) is Const:
        return UNKNOWN_KEY if type(settled.value) is slice else settled.value
    if type(settled) is Unknown:
        return UNKNOWN_KEY if settled.least is None else settled.least
    if type(settled) is External:
        return settled.name
    if type(settled) is Seq and settled.kind == "tuple" and not settled.open:
        parts = tuple(UNKNOWN_KEY if type(each) is Seq else key_of(each) for each in settled.slots)
        return UNKNOWN_KEY if UNKNOWN_KEY in parts else parts
    return settled if isinstance(settled, (Class, Function)) else UNKNOWN_KEY


def get_item(vm: Machine, owner: Value, index: Value) -> Value:
    if type(owner) is Tensor:
        return subscripts.get(vm, owner, index)
    if type(owner) is Seq:
        return _from_sequence(vm, owner, index)
    if type(owner) is Unknown:
        return _from_unknown(vm, owner, index)
    if type(owner) is Choice:
        return vm.each(owner, lambda each: get_item(vm, each, index))
    key = key_of(index)
    if type(owner) is Dict:
        if owner.factory is not None and type(key) in (str, int) and key not in owner.slots:
            vm.paths.store(owner, key, vm.call(owner.factory, [], {}))
        if key is UNKNOWN_KEY:
            may_activate = foreign_layers.holds_an_activation(owner)
            return chosen_by(index, foreign_layers.some_activation() if may_activate else Unknown())
        return _from_dict(vm, owner, key) or chosen_by(index, Unknown())
    if type(owner) is Pieces:
        if _is_slice(index):
            return Pieces(owner.template)
        # A negative position stands for one that may be any piece.
        return piece(vm, owner, key if type(index) is Const and type(key) is int else -1)
    if type(owner) is Instance and owner.kind is not None:
        return _from_instance(vm, owner, owner.kind, index)
    return plain() if type(owner) is Const else Unknown()


def _is_slice(index: Value) -> bool:
    return type(index) is Const and type(index.value) is slice


def _from_dict(vm: Machine, owner: Dict, key: Any) -> Value | None:
    if (
        owner.is_global
        and key not in owner.slots
        and (owner.open or not owner.slots)
        and isinstance(key, str)
    ):
        found = vm.modules.registered(key)
        return vm.attribute(*found) if found else None
    return owner.slots.get(key)


def _from_sequence(vm: Machine, owner: Seq, index: Value) -> Value:
    items = by_position(vm, owner.slots)
    if type(index) is Const and type(index.value) is slice:
        bounds = index.value.start, index.value.stop, index.value.step
        exact = all(bound is None or type(bound) is int for bound in bounds) and bounds[2] != 0
        part = items[index.value] if exact else items
        if bounds[1] is ... and owner.kind == "list" and Layer in map(type, items[-1:]):
            part = [*items, Unknown()]  # Any of them may be the last.
        return vm.seq(owner.kind, part or items[-1:] * owner.open, owner.open or not exact)
    key = key_of(index)
    if type(key) is int and -len(items) <= key < len(items):
        return items[key]
    # Layers are alike enough to stand for each other. Tensors are not.
    if items and (weights.is_module(usual(items[-1])) or (owner.open and type(key) is int)):
        return items[-1] if sureness(items[-1]) < MAYBE else opaque_result(vm, [owner])
    return plain() if items and sureness(usual(items[0])) < 0 and type(items[0]) is Const else (
        opaque_result(vm, [owner])
    )  # fmt: skip


def _from_unknown(vm: Machine, owner: Unknown, index: Value) -> Value:
    default = usual(owner)
    if type(default) is Dict or (type(default) is Seq and default.slots):
        return following(owner, get_item(vm, default, index))
    has_axes = owner.tensor is not None and len(subscripts.parts_of(index)) > 1
    if not owner.plain and (
        sureness(owner) > MAYBE or has_axes or subscripts.is_array_index(index)
    ):
        return subscripts.get(vm, promote(vm, owner, ARRAY), index)
    key = key_of(index)
    return element(owner, index if key is UNKNOWN_KEY else key)


def _from_instance(vm: Machine, owner: Instance, kind: Class, index: Value) -> Value:
    if is_record(kind):
        key = key_of(index)
        present = [owner.slots[name] for name in fields_of(kind) if name in owner.slots]
        listed = vm.seq("tuple", [each for each in present if usual(each) is not NONE])
        return owner.slots.get(key) or get_item(vm, listed, index)
    own = special_methods.call(vm, "__getitem__", [owner, index])
    return own or (get_item(vm, owner.base, index) if owner.base else Unknown())


def set_item(vm: Machine, owner: Value, index: Value, value: Value) -> None:
    if type(owner) is Unknown and not owner.plain and subscripts.is_array_index(index):
        promote(vm, owner, ARRAY)
    key = key_of(index)
    if sureness(owner) > MAYBE:
        subscripts.put(vm, owner, index, value)
    elif type(owner) is Choice:
        for _, each in vm.paths.live(owner):
            set_item(vm, each, index, value)
    elif type(owner) is Instance:
        if not special_methods.call(vm, "__setitem__", [owner, index, value]) and owner.base:
            set_item(vm, owner.base, index, value)
    elif type(owner) is Dict:
        # Under a key of its own, so that what the dict holds still reaches the loss.
        owner.open |= key is UNKNOWN_KEY and owner.born >= 0
        vm.paths.store(owner, object() if key is UNKNOWN_KEY else key, value)
    elif type(owner) is Seq and type(index) is Const and type(index.value) is slice:
        _splice(vm, owner, index.value, value)
    elif type(owner) is Seq:
        _set_in_sequence(vm, owner, key, value)
    elif type(owner) is Unknown and not owner.plain:
        if owner.origin == ARGUMENT and not isinstance(key, str):
            vm.demand.outside_writes = True
        if not isinstance(key, str) and (owner.origin != STATE or vm.frame.in_forward):
            vm.demand.wanted |= owner.pending
        absorb(vm, owner, [value])
        others = {} if key is UNKNOWN_KEY else owner.derived or {}
        owner.derived = others | {("item", index if key is UNKNOWN_KEY else key): value}


def absorb(vm: Machine, container: Unknown, values: list[Value]) -> None:
    """A gradient that reaches the container reaches what was put into it."""
    merged = opaque_result(vm, [container, *values])
    container.grad, container.nodes = max(container.grad, merged.grad), merged.nodes


def delete_items(vm: Machine, owner: Value, index: Value) -> None:
    if type(owner) is Seq and _is_slice(index):
        _splice(vm, owner, constant(index), vm.seq("list", []))
    elif isinstance(owner, (Seq, Dict)):
        vm.call(vm.attribute(owner, "pop"), [index], {})


def _splice(vm: Machine, owner: Seq, part: slice, value: Value) -> None:
    """Bounds that cannot be placed are taken to cover all."""
    if owner.born >= 0:
        items, is_open = items_of(vm, value)
        is_exact = not owner.open and not part.step
        is_exact &= {type(part.start), type(part.stop)} <= {int, NoneType}
        owner.slots[part if is_exact else slice(None)] = items
        owner.open = is_open or (part != slice(None) and not is_exact)


def _set_in_sequence(vm: Machine, owner: Seq, key: Any, value: Value) -> None:
    length = len(owner.slots)
    if type(key) is int and -length <= key < length:
        if Perhaps not in map(type, owner.slots[key:] if key < 0 else owner.slots[: key + 1]):
            vm.paths.store(owner, key % length, value)
            return
    if owner.born >= 0:
        merged = opaque_result(vm, [owner, value])
        for position in range(length):
            if sureness(owner.slots[position]) >= MAYBE or sureness(value) >= MAYBE:
                vm.paths.store(owner, position, Unknown(False, merged.grad, merged.nodes))


def sequence_method(vm: Machine, owner: Seq, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name in _FROM_THE_LEFT:
        return sequence_method(vm, owner, _FROM_THE_LEFT[name], [Const(0), *args], kwargs)
    if name == "append" and args:
        module_methods.append(vm, owner, args[0])
    elif name == "extend" and args:
        items, is_open = items_of(vm, args[0])
        owner.open |= is_open and owner.born >= 0
        for item in items:
            module_methods.append(vm, owner, item)
    elif name == "insert" and len(args) == 2:
        module_methods.append(vm, owner, args[1])
        if type(key := key_of(args[0])) is int and owner.born >= 0:
            owner.slots.insert(key, owner.slots.pop())
    elif name == "pop":
        key = key_of(args[0]) if args else -1
        item = _from_sequence(vm, owner, args[0] if args else Const(-1))
        if owner.born >= 0 and type(key) is int and -len(owner.slots) <= key < len(owner.slots):
            del owner.slots[key]
        return item
    elif name == "remove" and owner.born >= 0:
        owner.slots[:] = (each for each in owner.slots if each not in args)
    elif name == "reverse" and owner.born >= 0:
        owner.slots.reverse()
    elif name == "clear" and owner.born >= 0:
        owner.slots.clear()
    elif name == "copy":
        return vm.seq(owner.kind, visible(vm, owner), owner.open)
    elif name == "__getitem__" and args:
        return _from_sequence(vm, owner, args[0])
    elif name == "forward" and args:
        return layers.call_sequential(vm, owner, args[0])
    elif owner.kind in weights.MODULE_CONTAINERS:
        return module_methods.module_method(vm, owner, name, args, kwargs)
    else:
        return plain()
    return owner if owner.kind in weights.MODULE_CONTAINERS else NONE


def to_dict(vm: Machine, args: Args, kwargs: Kwargs) -> Dict:
    made = vm.mapping({})
    update(vm, made, args, kwargs)
    return made


def update(vm: Machine, owner: Dict, args: Args, kwargs: Kwargs) -> None:
    for source in map(usual, args[:1]):
        base = source.base if type(source) is Instance else source
        if type(base) is Dict:
            kwargs, is_open = base.slots | kwargs, base.open
        elif type(base) is Seq:
            pairs, is_open = by_position(vm, base.slots), base.open
            for pair in map(usual, pairs):
                if type(pair) is Seq and len(pair.slots) == 2:
                    set_item(vm, owner, *pair.slots)
        else:
            is_open = True
        owner.open |= is_open and owner.born >= 0
    for key, value in kwargs.items():
        vm.paths.store(owner, key, value)


def dict_method(vm: Machine, owner: Dict, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name in ("get", "pop", "setdefault", "__getitem__") and args:
        key = key_of(args[0])
        found = _from_dict(vm, owner, key)
        if key in owner.slots and name == "pop" and owner.born >= vm.paths.fork_began:
            del owner.slots[key]
        if found is None and name == "setdefault" and args[1:]:
            set_item(vm, owner, args[0], args[1])
            return args[1]
        fallback = args[1] if args[1:] else NONE
        unsure = key is UNKNOWN_KEY or (owner.open and not args[1:]) or name == "__getitem__"
        return found or (Unknown() if unsure else fallback)
    if name in ("keys", "values", "items"):
        keys: list[Value] = [
            Const(key) if type(key) in (str, int) else plain() for key in owner.slots
        ]
        pairs: list[Value] = [
            vm.seq("tuple", [key, value])
            for key, value in zip(keys, owner.slots.values(), strict=True)
        ]
        listed = {"keys": keys, "values": list(owner.slots.values()), "items": pairs}[name]
        return vm.seq("list", list(listed), owner.open)
    if name in ("clear", "popitem") and owner.born >= vm.paths.fork_began:
        gone = [owner.slots.pop(key) for key in list(owner.slots)[0 if name == "clear" else -1 :]]
        return opaque_result(vm, gone)
    if name == "update":
        update(vm, owner, args, kwargs)
        return NONE
    if name == "copy":
        return to_dict(vm, [owner], {})
    return module_methods.module_method(vm, owner, name, args, kwargs)


def formatted(template: Value, args: Args, percent: bool) -> Value:
    """Names such as `"layer%d" % i` are worth computing. Messages are not."""
    text, keys = constant(template), [key_of(each) for each in args]
    if not isinstance(text, str) or not _NAME_TEMPLATE.fullmatch(text):
        return plain()
    if not all(type(key) in (str, int) for key in keys):
        return plain()
    try:
        return Const(text % tuple(keys) if percent else text.format(*keys))
    except (TypeError, IndexError, ValueError):
        return plain()


def string_method(vm: Machine, owner: Value, name: str, args: Args) -> Value:
    if name == "format":
        return formatted(owner, args, False)
    if name == "join" and args and type(args[0]) is Seq and not args[0].open:
        template = str(constant(owner)).join(["{}"] * len(args[0].slots))
        return formatted(Const(template), args[0].slots, False) if type(owner) is Const else plain()
    settled = [usual(each) for each in (owner, *args)]
    text, *given = [each.value if type(each) is Const else None for each in settled]
    if name not in _STRING_METHODS or not all(isinstance(each, str) for each in (text, *given)):
        return plain()
    try:
        result = getattr(text, name)(*given)
    except (TypeError, ValueError):
        return plain()
    if isinstance(result, list):
        return vm.seq("list", [Const(each) for each in result])
    return following(owner, Const(result))
