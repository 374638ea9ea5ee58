"""Remember what a function does for a signature, so that the blocks of a deep model cost little.

A summary holds what the caller can tell: the tensors that come back, what they are computed from,
and which of them, of the arguments and of the weights are saved. Some calls do more, such as a
write to an argument or a store to an attribute. The summary of one of those stands only for later
rounds of the same loop, as the calls that were followed have shown those effects. A call that
builds an object is always followed.

A replayed save lacks the frames that a finding and its fix need. If one is invalidated where no
real save is, the entry point runs again without summaries. See `Graph.unconfirmed`.
"""

import ast
import contextlib
import copy
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autofix.analysis.domain.frames import Args, Frame, Kwargs
from autofix.analysis.domain.graph import MAYBE, Node, SaveEvent, Storage
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    ARGUMENT,
    STATE,
    Choice,
    Class,
    Const,
    External,
    Function,
    Object,
    Seq,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import PLAIN_ENTRIES
from autofix.analysis.python.signatures import Signature
from autofix.analysis.pytorch.basics.tensors import held, nodes_of, promote
from autofix.analysis.pytorch.basics.weights import is_module, weight_of
from autofix.analysis.pytorch.ops.iteration import holds_code
from autofix.index.closure import reachable

# A position among a call's parts and then its results, and for a layer the name of a weight.
_Place = tuple[int, str]
_STORES = frozenset(
    "append appendleft extend insert update setdefault pop clear setattr add_module "
    "register_buffer register_parameter register_hook requires_grad_ train eval".split()
)


class _Places(NamedTuple):
    storages: dict[Storage, _Place]
    nodes: dict[Node, _Place]


class _NoSummary(Exception):
    """The call returns an object."""


@dataclass(slots=True)
class _Result:
    """A tensor or unknown value that the call made, as it was on return."""

    value: Tensor | Unknown
    parents: list[_Place] = field(default_factory=list)
    saves: list[tuple[SaveEvent, _Place]] = field(default_factory=list)
    view_of: _Place | None = None
    perhaps_of: _Place | None = None


@dataclass(slots=True)
class Summary:
    returned: Value
    """In terms of `parts` and the values of `results`."""
    parts: list[Value]
    results: list[_Result]
    pending: list[frozenset[ast.AST]]
    """For each part, the skipped calls that it had gone into on return."""
    is_whole: bool = True
    """The results are new, and come from nothing but the parts."""


def summarised(
    vm: Machine, function: Function, args: Args, kwargs: Kwargs, run: Callable[[], Value]
) -> Value | None:
    """What the call returns, from its summary if it has one.

    None for a repeated call on objects that are too large to compare, such as a trainer.
    """
    work, graph = vm.work, vm.graph
    is_building = vm.frame.in_constructor or function.name.endswith("__init__")
    if is_building and _stores_something(vm, function):
        return run()
    sites = tuple(_call_sites(vm))
    given = [*args, *kwargs.values()]
    objects = [each for each in given if holds_code([each])]
    # How the call was reached matters to a model, or to a tensor that is saved.
    has_a_graph = any(map(is_module, objects)) or any(
        type(each) is Tensor and each.storage.saves
        for value in given
        for _, each in held(value, 1, False)
    )
    same_objects = function, sites if has_a_graph else vm.node, *objects
    if same_objects in work.large_calls:
        work.exhausted = True
        return None
    signature = Signature(vm, function, args, kwargs)
    here = signature.key, sites
    if not signature.is_whole:
        if not is_building:
            work.large_calls.add(same_objects)
        return run()
    if known := work.summaries.get(signature.key) or work.summaries.get(here):
        work.entered[function.node] += 1
        work.exhausted |= work.entered[function.node] > PLAIN_ENTRIES
        return _replay(vm, known, signature.parts)
    saves, writes, calls = len(graph.saves), len(graph.writes), len(work.calls)
    before = graph.backward_calls, len(graph.conflicts)
    returned = run()
    places = _places(signature.parts)
    written = (each.tensor.storage for each in graph.writes[writes:])
    does_more = (
        before != (graph.backward_calls, len(graph.conflicts))
        or any(each.invalidated for each in graph.saves[saves:])
        or any(each in places.storages or each.origin in (ARGUMENT, STATE) for each in written)
        or any(_stores_something(vm, each) for each in work.calls[calls:])
    )
    if not (does_more and is_building):
        with contextlib.suppress(_NoSummary):
            summary = _summary(vm, signature, places, returned, set(graph.saves[saves:]))
            work.summaries[here if does_more or not summary.is_whole else signature.key] = summary
    return returned


def _call_sites(vm: Machine) -> Iterator[ast.AST]:
    yield vm.node
    frame: Frame | None = vm.frame
    while frame is not None and frame.call is not None:
        yield frame.call[1]
        frame = frame.parent


def _stores_something(vm: Machine, function: Function) -> bool:
    """It may change an object, a container or a variable that outlives the call."""
    if function.node not in vm.work.storing:
        code = function.facts
        targets: list[ast.Attribute | ast.Subscript] = [*code.members, *code.every(ast.Subscript)]
        vm.work.storing[function.node] = (
            not _STORES.isdisjoint(code.called)
            or bool(code.every(ast.Global) or code.every(ast.Nonlocal))
            or any(type(each.ctx) is not ast.Load for each in targets)
        )
    return vm.work.storing[function.node]


def _summary(
    vm: Machine, signature: Signature, given: _Places, returned: Value, own: set[SaveEvent]
) -> Summary:
    parts, made = signature.parts, dict[Value, Tensor | Unknown]()

    def kept(value: Tensor | Unknown) -> Value:
        return value if value in parts else made.setdefault(value, _copied(vm, value))

    shape = _rebuilt(vm, returned, kept, signature.seen)
    results = [_Result(each) for each in made.values()]
    summary = Summary(shape, parts, results, list(map(_pending_of, parts)))
    storages, nodes = given
    for position, (value, result) in enumerate(zip(made, results, strict=True), len(parts)):
        if tensor := _tensor_of(value):
            result.view_of = storages.get(tensor.storage)
            is_new = tensor.storage.origin not in (ARGUMENT, STATE) and not tensor.history.leaf
            summary.is_whole &= is_new and not tensor.refusal and result.view_of is None
            storages.setdefault(tensor.storage, (position, ""))
    for value, result in zip(made, results, strict=True):
        for node in reachable(_nodes(value), lambda each: () if each in nodes else each.parents):
            if node in nodes:
                result.parents.append(nodes[node])
            elif node.leaf or node.backward or not own.issuperset(_real(node.saves)):
                summary.is_whole = False
            for save in node.saves if node not in nodes else ():
                if save in own and save.tensor.storage in storages:
                    result.saves.append((save, storages[save.tensor.storage]))
        if (tensor := _tensor_of(value)) and tensor.storage.perhaps_of:
            result.perhaps_of = storages.get(tensor.storage.perhaps_of.storage)
    return summary


def _real(saves: list[SaveEvent]) -> Iterator[SaveEvent]:
    """Those without an operation stand for a skipped call."""
    return (each for each in saves if each.operation)


def _places(parts: list[Value]) -> _Places:
    values: dict[_Place, Value] = {}
    for position, part in enumerate(parts):
        if type(part) is Layer:
            values |= {(position, name): each for name, each in part.weights.items()}
        else:
            values[position, ""] = part
    storages = {t.storage: place for place, each in values.items() if (t := _tensor_of(each))}
    return _Places(storages, {n: place for place, each in values.items() for n in _nodes(each)})


def _replay(vm: Machine, summary: Summary, parts: list[Value]) -> Value:
    made = [_copied(vm, each.value) for each in summary.results]
    values = [*parts, *made]

    def at(place: _Place) -> Value:
        part = values[place[0]]
        return weight_of(vm, part, place[1]) if type(part) is Layer else part

    for part, model, pending in zip(parts, summary.parts, summary.pending, strict=True):
        _follow(vm, part, model, pending)
    for value, result in zip(made, summary.results, strict=True):
        node = Node([each for place in result.parents for each in _nodes(at(place))])
        if type(value) is Unknown and value.grad:
            value.nodes = (node,)
        if tensor := _tensor_of(value):
            tensor.history.node = node if tensor.history.grad else None
            tensor.storage.perhaps_of = result.perhaps_of and _tensor_of(at(result.perhaps_of))
            if base := result.view_of and _tensor_of(at(result.view_of)):
                tensor.storage = base.storage
        for save, place in result.saves:
            if saved := _tensor_of(at(place)):
                again = replace(
                    save,
                    tensor=saved,
                    path_condition=vm.paths.path_condition,
                    invalidated=[],
                    released=[],
                )
                again.replayed, again.by_write = True, None
                vm.graph.save(node, again)
    models = [*summary.parts, *(each.value for each in summary.results)]
    return _rebuilt(vm, summary.returned, dict(zip(models, values, strict=True)).__getitem__)


def _follow(vm: Machine, part: Value, model: Value, pending: frozenset[ast.AST]) -> None:
    """Note of a part what the summarised call showed of the one in its place."""
    if isinstance(part, Object) and isinstance(model, Object):
        part.called |= model.called
    elif type(part) is Unknown:
        part.pending |= pending
        if type(model) is Unknown and model.tensor:
            promote(vm, part, MAYBE)
    if (tensor := _tensor_of(part)) and (known := _tensor_of(model)):
        tensor.storage.kind = max(tensor.storage.kind, known.storage.kind)
        tensor.storage.pending |= pending


def _rebuilt(
    vm: Machine,
    value: Value,
    replaced: Callable[[Tensor | Unknown], Value],
    given: Container[object] = (),
) -> Value:
    if isinstance(value, (Tensor, Unknown)):
        return replaced(value)
    if type(value) is Choice:
        return Choice([(g, _rebuilt(vm, each, replaced, given)) for g, each in value.alternatives])
    if type(value) is Seq and (
        value.kind == "tuple" or (value.kind == "list" and value not in given)
    ):
        items = [_rebuilt(vm, each, replaced, given) for each in value.slots]
        return vm.seq(value.kind, items, value.open)
    if isinstance(value, (Const, External, Class)):
        return value
    raise _NoSummary


def _copied(vm: Machine, value: Tensor | Unknown) -> Tensor | Unknown:
    if isinstance(value, Tensor):
        return _in_new_storage(vm, value)
    other = copy.copy(value)
    other.derived, other.literal = None, 0
    other.tensor = value.tensor and _in_new_storage(vm, value.tensor)
    return other


def _in_new_storage(vm: Machine, tensor: Tensor) -> Tensor:
    other = tensor.alias()
    other.history, other.piece, other.seen = copy.copy(tensor.history), None, 0
    other.history.leaf, other.refusal = False, None
    other.shape = other.storage = storage = copy.copy(tensor.storage)
    storage.saves, storage.writes, storage.loops = [], [], vm.loop.running
    return other


def _tensor_of(value: Value) -> Tensor | None:
    return value if type(value) is Tensor else value.tensor if type(value) is Unknown else None


def _nodes(value: Value) -> tuple[Node, ...]:
    return nodes_of(_tensor_of(value) or value) + (value.nodes if type(value) is Unknown else ())


def _pending_of(value: Value) -> frozenset[ast.AST]:
    tensor = _tensor_of(value)
    return tensor.storage.pending if tensor else getattr(value, "pending", frozenset())
