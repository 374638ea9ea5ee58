"""Giving up: the one place where the interpreter admits that it has lost sight of a value.

A fix may stop a write only if nothing else shares the memory. Whatever takes part in something
that the interpreter cannot follow has escaped, and escaped memory keeps its writes.
"""

import ast
from collections.abc import Collection, Iterable

from autofix.analysis import liveness
from autofix.analysis.machine import Machine
from autofix.analysis.pytorch.graph import Escape, sharing
from autofix.analysis.values import (
    Choice,
    Const,
    Dict,
    Function,
    Instance,
    Layer,
    Method,
    Partial,
    Perhaps,
    Pieces,
    Seq,
    Tensor,
    Unknown,
    Value,
)
from autofix.hazard import DEPEND_ON_ARGUMENTS, EscapeReason


def escape(vm: Machine, values: Iterable[Value], reason: EscapeReason) -> None:
    """Anybody may now hold these values, and what is put into them later."""
    pending = [each for each in values if type(each) is not Const]
    if not pending:
        return
    event, seen = Escape(vm.site, reason), set()
    while pending:
        value = pending.pop()
        if type(value) is Const or value in seen:
            continue
        seen.add(value)
        if type(value) is Tensor:
            own, *sources = sharing(value.memory)
            if value.piece is not None:
                own.escaped_pieces += ((value, event),)  # Its siblings have not escaped.
            for memory in sources if value.piece else (own, *sources):
                memory.escaped = _stronger(memory.escaped, event)
        elif type(value) is Unknown:
            is_known = value.escaped is not None and value.escaped.reason == reason
            if not value.plain and value.option is None and not is_known:
                value.escaped = _stronger(value.escaped, event)
                pending += parts(value)
        else:
            is_object = isinstance(value, (Instance, Layer, Function))
            if is_object or type(value) is Dict or (type(value) is Seq and value.kind != "tuple"):
                vm.graph.escaped.setdefault(value, event)
            # Objects can be large, so they are searched only when a write asks.
            pending += () if is_object else parts(value)


def _stronger(old: Escape | None, new: Escape) -> Escape:
    return new if old is None or old.reason in DEPEND_ON_ARGUMENTS else old


def escape_names(vm: Machine, nodes: Iterable[ast.AST], reason: EscapeReason) -> None:
    """For code that is not run: the variables that it reads."""
    if names := set(liveness.reads(nodes)):
        escape_variables(vm, names, reason)


def escape_variables(vm: Machine, names: Collection[str], reason: EscapeReason) -> None:
    scope = vm.frame.scope
    found = [value for name in names if (value := scope.slots.get(name))]
    while (outer := scope.parent) is not None:
        found += [value for name in names if (value := outer.slots.get(name))]
        scope = outer
    escape(vm, found, reason)


def escape_closure(vm: Machine, function: Function) -> None:
    """For a call that is not run: what the function, and those that it names, can read now."""
    pending, seen = [function], {function}
    while pending:
        found = _closure(pending.pop())
        escape(vm, found, "not run")
        pending += [each for each in found if type(each) is Function and each not in seen]
        seen.update(pending)


def is_retained(value: Value) -> bool:
    if type(value) is Tensor:
        return value.memory.stored or value.memory.escaped is not None
    if type(value) is Choice or (type(value) is Seq and value.kind == "tuple"):
        return any(map(is_retained, parts(value)))
    return False


def note_stored(value: Value) -> None:
    """Only memory that was put into a container or an object is looked for in models."""
    if type(value) is Tensor:
        for memory in sharing(value.memory):
            memory.stored = True
    elif type(value) is Unknown:
        value.stored = True
        if value.tensor is not None:
            note_stored(value.tensor)
    elif isinstance(value, (Choice, Perhaps, Pieces, Seq, Dict)):
        for each in parts(value):
            if not isinstance(each, (Seq, Dict)) or type(value) is Choice:
                note_stored(each)
            else:
                for inner in parts(each):
                    if not isinstance(inner, (Seq, Dict)):
                        note_stored(inner)


def parts(value: Value) -> Iterable[Value]:
    """The values that this one refers to."""
    if type(value) is Seq:
        return value.slots
    if type(value) is Choice:
        return [each for _, each in value.alternatives]
    if type(value) is Unknown:
        derived = value.derived or {}
        items: Iterable[Value] = derived.values()
        if "receiver" in derived:
            items = [each for key, each in derived.items() if key != "receiver"]
        return [value.tensor, *items] if value.tensor else items
    if type(value) is Instance:
        return [*value.slots.values(), *filter(None, [value.base]), *value.forward_hooks]
    if type(value) is Layer:
        return [*value.slots.values(), *value.forward_hooks]
    if type(value) is Dict:
        return value.slots.values()
    if type(value) is Perhaps:
        return [value.value]
    if type(value) is Pieces:
        return [each for _, each in value.template]
    if type(value) is Partial:
        return [value.function, *value.args, *value.kwargs.values()]
    if type(value) is Method:
        return [value.receiver]
    return _closure(value) if type(value) is Function else ()


def _closure(function: Function) -> list[Value]:
    found, scope = [], function.scope
    while scope.bindings is None and scope.parent is not None:
        found += [v for name in liveness.free_names(function.node) if (v := scope.slots.get(name))]
        scope = scope.parent
    return found
