"""How well a write in a forward pass fits the error about a saved tensor."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from autofix.hazard import Hazard, Save
from autofix.index.scopes import last_name
from autofix.rule import quoted
from autofix.tracebacks import message, nodes
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.program import covers
from autofix.tracebacks.search import names, savers, shapes, tensors
from autofix.tracebacks.search.reach import INFERENCE_ONLY, Reach
from autofix.tracebacks.search.savers import Saver
from autofix.tracebacks.search.suspect import hazard_at, save_at
from autofix.tracebacks.search.usage import is_inference_only
from autofix.tracebacks.search.writes import Write
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.operations import bare_name, traits
from autofix.tracebacks.slicing.syntax import loops_of, without_gradients
from autofix.tracebacks.slicing.values import Site, Value

# Unresolved code ends in the operation that the error names; an unknown caller passes its result.
ENDS_IN_IT, PASSES_IT = 0.25, 0.15
NO_ACTIVATION = 0.3
"""Layers and models often end in an activation, and seldom in any one other operation."""
SAVED_UNSEEN = 0.03
MAX_SAVERS = 24
MAX_UNSEEN_WRITES = 4
"""More writes than this to one tensor, before it gets to a function, take a loop."""
AT_THE_SAVE, NOT_AT_THE_SAVE = 8.0, 0.1
_SUGGESTS = "as the traceback suggests"


class Account(NamedTuple):
    """One way in which the write may have caused the error."""

    weight: float
    write: Write
    maker: Value
    saver: Saver | None = None
    """If the tensor was saved as an input."""
    is_result: bool = False


def accounts_of(reach: Reach, failure: Failure, write: Write, repeats: int) -> Iterator[Account]:
    """`repeats` is the number of writes that its function makes to the same memory."""
    found = cache(partial(_best_savers, reach, failure, write))
    fits = [_result_fit(reach, failure, write, each) for each in write.values]
    for value, as_result in zip(write.values, fits, strict=True):
        as_input = any(_input_fit(failure, write, value, is_view) for is_view in (False, True))
        # An in-place saver has written the tensor once itself.
        as_input |= bool(failure.expected_version) and nodes.may_save_result(failure.node or "")
        weight = (as_result or as_input) and _tensor_fit(reach, failure, write, value, repeats)
        if not weight:
            continue
        shape = shapes.shape_fit(reach.slicer, failure, write, value)
        if as_result:
            # The slice takes every branch, and a run takes one.
            share = (sum(each >= as_result for each in fits) / len(fits)) ** 0.35
            fit = as_result * share * shape * _place_fit(reach, value.site)
            yield Account(weight * fit, write, value, is_result=True)
        for saver in found() if as_input else ():
            fit = _saver_fit(failure, write, value, saver) * saver.weight
            is_of_view = saver.is_of_view or bool(value.view)
            fit *= shapes.factory_rank_fit(reach.slicer, failure, value, is_of_view)
            fit *= shapes.layer_rank_fit(failure, saver.operation)
            fit *= (1.0 if is_of_view else shape) * _earlier_fit(failure, value, saver, repeats)
            yield Account(weight * fit * _place_fit(reach, saver.site), write, value, saver)
        if as_input and not found():
            fit = _input_fit(failure, write, value, False) * (0.3 if value.kind == "result" else 1)
            yield Account(weight * fit * SAVED_UNSEEN, write, value)


def _savers(reach: Reach, failure: Failure, write: Write) -> list[Saver]:
    """An index is saved too, and it alone cannot be a tensor of floats."""
    target = write.target
    found = savers.savers_of(reach.slicer, target, write.site, write.frame) if target else ()
    may_index = failure.is_discrete or not failure.tensor_type
    return [e for e in islice(found, MAX_SAVERS) if may_index or e.operation != "__getitem__"]


def _best_savers(reach: Reach, failure: Failure, write: Write) -> list[Saver]:
    """The likeliest of each kind."""
    best: dict[object, Saver] = {}
    found = _savers(reach, failure, write)
    for each in sorted(found, key=lambda each: -each.weight * _place_fit(reach, each.site)):
        best.setdefault((each.is_of_view, each.is_of_result, each.operation == "__getitem__"), each)
    return list(best.values())


def _tensor_fit(reach: Reach, failure: Failure, write: Write, value: Value, repeats: int) -> float:
    weight = write.share * tensors.is_tensor(reach, write, value)
    weight *= tensors.dtype_fit(failure, write, value) * tensors.graph_fit(failure, write)
    return weight * _version_fit(failure, write, value, repeats)


def _result_fit(reach: Reach, failure: Failure, write: Write, value: Value) -> float:
    node = failure.node
    if (node is not None and not nodes.may_save_result(node)) or without_gradients(value.site):
        return 0.0
    if value.kind != "result":
        return _unresolved_fit(failure, write, value)
    facts, saver = traits(value.name, failure.oldest_release), bare_name(value.name)
    if node is None:
        return 0.0 if not facts or not facts.saves_result else 1.0 if facts.keeps_shape else 0.3
    if facts is None:
        may_save = not value.name.endswith("Tensor")
    else:
        may_save = facts.may_save_result if nodes.is_of(node, saver) else facts.saves_result
    is_in_place = _flag_of(reach, value) is not None or saver.endswith("_")
    return message.result_fit(failure, saver, is_in_place) if may_save else 0.0


def _flag_of(reach: Reach, value: Value) -> Site | None:
    if value.owner is not None:
        return calls.flag_of(reach.slicer, value.owner)
    return calls.in_place_flag(reach.slicer, value.site, value.name, value.frame)


def _unresolved_fit(failure: Failure, write: Write, value: Value) -> float:
    if value.kind == "weight":
        return 0.0
    if value.name and failure.node:  # The result of a custom function has its class's name.
        return float(nodes.key(failure.node) == value.name.lower())
    weight = ENDS_IN_IT if value.owner is not None else PASSES_IT
    callee = getattr(value.site.node, "func", None)
    name = last_name(callee.value if isinstance(callee, ast.Subscript) else callee)
    built = last_name(value.owner.site.callee.node) if value.owner else ""
    key = nodes.key(failure.node or "")
    is_named = key and key in name.replace("_", "").lower()
    if key and not is_named and key not in nodes.ACTIVATIONS:
        weight *= NO_ACTIVATION
    if is_named or names.ACTIVATION.search(name):
        weight *= 2.5
    elif any(map(names.ENDS_LINEARLY.search, (name, built))) and "norm" not in key:
        weight *= 0.2
    if value.owner and value.owner.kind == "external" and name[:1].isupper():
        weight *= 0.2  # An imported class builds an object, which seldom holds a result.
    if write.operation in names.FILLS:
        weight *= 0.2
    if write.form == "flag" and "drop" not in write.operation.lower():
        weight *= 0.1  # One activation seldom follows another.
    return weight * (0.3 if failure.node is None else 1.0)


def _saver_fit(failure: Failure, write: Write, value: Value, saver: Saver) -> float:
    if saver.is_of_result:
        is_named = failure.node is None or nodes.is_of(failure.node, saver.operation)
        return float(is_named and failure.expected_version != 0)
    fit = _input_fit(failure, write, value, saver.is_of_view)
    return fit / saver.weight if saver.operation == "__getitem__" and failure.is_discrete else fit


def _input_fit(failure: Failure, write: Write, value: Value, is_of_view: bool) -> float:
    facts = traits(value.name) if value.kind == "result" else None
    is_view = is_of_view or bool(value.view and (not value.is_part or write.is_partial))
    saved = message.Input(
        write.operation,
        is_recorded=not without_gradients(write.site),
        is_indirect=write.is_partial or bool(value.view),
        is_view=is_view or (False if facts else None),
        has_graph=facts.is_differentiable if facts else _seems_to_have_a_graph(write, value),
        maker=bare_name(value.name) if value.kind == "result" else None,
    )
    return message.input_fit(failure, saved) * (0.7 if failure.node is None else 1.0)


def _seems_to_have_a_graph(write: Write, value: Value) -> bool | None:
    """What a layer returns does, and a buffer does not."""
    target = write.target.node if write.target else None
    if value.owner is None and isinstance(target, ast.Attribute):
        return False
    return value.owner is not None or bool(names.FEATURES.search(last_name(target))) or None


def _version_fit(failure: Failure, write: Write, value: Value, repeats: int) -> float:
    """Each write raises the version by one, and `x[i] += y` by two."""
    if failure.version is None or failure.expected_version is None:
        return 1.0
    each = 2 if write.is_partial and write.form == "augmented" else 1
    count = failure.version - failure.expected_version
    is_made_here = value.kind == "result" or value.owner is not None
    loops = [loop for loop in loops_of(write.site) if loop not in loops_of(value.site)]
    if count > each * repeats and not loops:
        return 0.25 if is_made_here else 0.6
    return 0.6 if count < each else 1.0


def _earlier_fit(failure: Failure, value: Value, saver: Saver, repeats: int) -> float:
    """A tensor that was saved at a later version than 0 had been written before."""
    is_new = value.kind == "result" and not value.name.endswith("_") and repeats == 1
    is_once = not (saver.is_carried or saver.is_of_result or loops_of(saver.site))
    is_own = value.site.scope is saver.site.scope and value.owner is None
    earlier = failure.expected_version or 0
    is_unwritten = earlier and is_new and is_own
    return 0.3 if is_once and (is_unwritten or earlier > 2 * repeats + MAX_UNSEEN_WRITES) else 1.0


def _place_fit(reach: Reach, save: Site) -> float:
    """`detect_anomaly` prints the call that saved the tensor."""
    places = reach.program.save_places
    if not places:
        is_in_doubt = save.scope not in reach.called and is_inference_only(
            save.file, save.scope.name
        )
        return INFERENCE_ONLY if is_in_doubt else reach.stack.graph_weight(save)
    if covers(save.span, places[-1]):
        return AT_THE_SAVE
    return 1.0 if any(covers(save.span, each) for each in places) else NOT_AT_THE_SAVE


def hazard_of(reach: Reach, failure: Failure, account: Account) -> Hazard:
    maker, saver = account.maker, account.saver
    saves = [_save_of(reach, each) for each in _all_savers(reach, failure, account)]
    condition = None
    if account.is_result:
        is_seen = maker.kind == "result"
        operation = bare_name(maker.name) if is_seen else nodes.operation_of(failure.node or "")
        condition = None if is_seen else _assumption(maker, operation)
        if isinstance(maker.site.node, ast.Call | ast.BinOp):
            saves.insert(0, _save_of_result(reach, account, operation or "a layer"))
    elif saver is None:
        condition = f"other code has saved it, {_SUGGESTS}"
    elif saver.weight <= savers.UNRESOLVED:
        condition = f"{quoted(saver.operation)} saves its input, {_SUGGESTS}"
    found = hazard_at(reach, "saved", account.write, tuple(saves))
    return replace(found, condition=condition, reused=bool(saver and saver.is_carried))


def _all_savers(reach: Reach, failure: Failure, account: Account) -> list[Saver]:
    """The error names one save, and a patch has to cover every one that the write may hit."""
    write, own = account.write, account.saver
    repeats = bool(loops_of(write.site)) or bool(own and own.is_carried)
    others = (e for e in _savers(reach, failure, write) if repeats or not e.is_carried)
    distinct: dict[Site, Saver] = {}
    for each in (*filter(None, [own]), *others):
        distinct.setdefault(each.operand, each)
    return list(distinct.values())


def _save_of(reach: Reach, saver: Saver) -> Save:
    operand = None if saver.is_of_result else saver.operand
    save = save_at(reach, saver.site, saver.frame, saver.operation, operand)
    # A callee may be given the dict that holds the tensor, and a copy of that would not do.
    is_held = operand and tensors.is_used_as_no_tensor(reach.slicer, operand, on_any_path=True)
    return replace(save, operand=None) if is_held else save


def _save_of_result(reach: Reach, account: Account, operation: str) -> Save:
    maker = account.maker
    flag = _flag_of(reach, maker) if maker.kind == "result" else None
    save = save_at(reach, maker.site, maker.frame, operation, None)
    # Within one `Sequential`, no expression stands between the save and the write.
    is_hidden = maker.is_part or maker.site == account.write.site
    operand = None if is_hidden else save.operand
    return replace(save, configured=flag.span if flag else None, operand=operand)


def _assumption(maker: Value, operation: str) -> str:
    result = f"`{operation}`" if operation else "an operation that saves its result"
    if isinstance(node := maker.site.node, ast.Call):
        return f"{quoted(maker.site.callee.text)} ends in {result}, {_SUGGESTS}"
    name = node.arg if isinstance(node, ast.arg) else maker.site.text
    return f"{quoted(name)} is the result of {result}, {_SUGGESTS}"
