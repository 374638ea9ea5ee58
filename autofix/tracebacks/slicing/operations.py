"""What the table says of an operation when its arguments are not known."""

import ast
from functools import cache
from typing import NamedTuple

from autofix.hazard import Release
from autofix.optable.releases import TABLE_RELEASE, operation_since
from autofix.optable.table import Operation, operation

_PREFIXES = (("torch.nn.functional.", "F."), ("torch.nn.modules.", "nn."), ("torch.nn.", "nn."))
OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow",
    ast.MatMult: "matmul", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.BitAnd: "and",
    ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip


class Traits(NamedTuple):
    """Each holds for some way to call it, without `inplace=True`."""

    entry: Operation
    is_view: bool
    """The result may be the first operand's memory."""
    is_piece: bool
    writes: bool
    saves_result: bool
    may_save_result: bool
    """With `inplace=True` too."""
    saved_inputs: frozenset[str]
    keeps_shape: bool
    is_differentiable: bool
    is_discrete: bool


def table_name(dotted: str) -> str:
    """`torch.nn.functional.relu` gives `F.relu`."""
    for prefix, short in _PREFIXES:
        if dotted.startswith(prefix):
            return short + dotted.rpartition(".")[2]
    return dotted


def bare_name(name: str) -> str:
    return name.rpartition(".")[2]


@cache
def traits(name: str, oldest: Release = TABLE_RELEASE) -> Traits | None:
    """With the saves of every release of torch from `oldest` on."""
    if (entry := operation(name)) is None:
        return None
    entry = operation_since(entry, oldest)
    forms = [each for each in entry.forms if "inplace" not in each.flags] or list(entry.forms)
    outputs = [output for each in forms for output in each.outputs]
    saved = {save[0] for each in forms for save in each.saves}
    results = {each for each in saved if each[:3] == "out" and each[3:].isdigit()}
    aliases = [each.alias for each in outputs if each.alias]
    return Traits(
        entry,
        is_view=bool(aliases),
        is_piece=any(each.refuses for each in outputs),
        writes=any(each.writes for each in forms if not each.flags),
        saves_result=bool(results),
        may_save_result=any(s[0] == "out0" for each in entry.forms for s in each.saves)
        or bool(results),
        saved_inputs=frozenset(each for each in saved - results if not each.startswith("self.")),
        keeps_shape=bool(outputs) and outputs[0].same_shape,
        is_differentiable=any(each.grad for each in outputs),
        is_discrete=bool(outputs) and all(each.dtype in ("int64", "bool") for each in outputs),
    )


def position_of(name: str, parameter: str) -> int | None:
    """Among the arguments of a function, or of a layer's constructor."""
    entry = operation(name)
    parameters = (entry.constructor or entry.forms[0].params) if entry and entry.forms else ()
    return parameters.index(parameter) if parameter in parameters else None
