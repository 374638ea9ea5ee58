"""The parts of a statement on which agreeing examples may say too little.

Sums, products and moves of elements that agree on random tensors agree on all of their size.
Anything else may differ only beyond a bound or under another setting. So the first are listed here,
and every other call, test and constant is a feature that both versions must have.
"""

import ast
import builtins
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from autofix.verify.changes.normal_form import last_name

_SETTLED_BY_EXAMPLES = frozenset(
    "add sub mul div neg square sum mean mm bmm addmm addcmul addcdiv lerp outer "
    "reshape view_as reshape_as flatten unsqueeze permute transpose t expand expand_as repeat "
    "narrow select unbind stack cat copy fill zero gather scatter scatter_add index_select "
    "index_add index_copy index_fill index_put masked_fill masked_scatter "
    "zeros ones empty full zeros_like ones_like empty_like full_like "
    "rand randn rand_like randn_like normal uniform "
    "new_zeros new_ones new_empty new_full size dim numel type_as "
    "len range enumerate zip list tuple super forward __init__ "
    "backward zero_grad".split()
)
# How many pieces these give depends on the size.
_SPLITS = ("chunk", "split", "tensor_split")
_PLACEMENT = ("device", "dtype")
_OF_A_TENSOR = ("shape", "ndim", "T", "mT", "grad")
_JUMPS = (ast.Raise, ast.Assert, ast.Break, ast.Continue, ast.Try, ast.Match, ast.match_case)
_SAME_BOUNDARY = {ast.GtE: ast.Lt, ast.Gt: ast.LtE, ast.NotEq: ast.Eq, ast.IsNot: ast.Is}
# A term or a factor beyond these can be lost in the rounding of ordinary inputs.
_SMALL, _LARGE = 1e-2, 1e3
Kind = Literal["call", "split", "append", "test", "constant", "number", "read", "store", "operator"]


@dataclass(frozen=True, slots=True)
class Feature:
    kind: Kind
    key: str
    shown: str


def features(node: ast.AST, own: Collection[str] = ()) -> Iterator[Feature]:
    """Of a statement in normal form. `own` names new definitions, whose code is compared too."""
    if isinstance(node, ast.Assign):
        for target in (each for each in node.targets if isinstance(each, ast.Attribute)):
            yield Feature("store", ast.dump(target), f"the assignment to `{ast.unparse(target)}`")
        parts = [node.value, *(each for each in node.targets if isinstance(each, ast.Subscript))]
    elif isinstance(node, ast.ClassDef):
        bases = (each for each in node.bases if last_name(each) != "Module")
        parts = [*(ast.Call(each, [], []) for each in bases), *node.decorator_list]
    elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        called = (
            n if isinstance(n, ast.Call) else ast.Call(n, [], []) for n in node.decorator_list
        )
        parts = [*called, *node.args.defaults, *filter(None, node.args.kw_defaults)]
    elif isinstance(node, (ast.For, ast.AsyncFor)):
        parts = [node.iter]
    else:
        parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        parts += [each.context_expr for each in getattr(node, "items", ())]
    if isinstance(node, _JUMPS):
        yield Feature("test", ast.dump(node), f"`{type(node).__name__.lower()}`")
    if isinstance(node, (ast.If, ast.While)):
        if last_name(getattr(node.test, "func", node)) != "isinstance":  # That counts as a call.
            yield _test(node.test)
    for each in parts:
        yield from _within(each, own, False)


def limits(node: ast.AST) -> Iterator[str]:
    """The variables that a statement tests, or passes to a call as an option."""
    for each in ast.walk(node):
        options: list[ast.expr] = []
        if isinstance(each, ast.Compare):
            options = [each.left, *each.comparators]
        elif isinstance(each, ast.Call) and _call(each, ()):
            options = [*_options(each), *(keyword.value for keyword in each.keywords)]
        parts = (part for option in options for part in ast.walk(option))
        yield from (last_name(n) for n in parts if isinstance(n, (ast.Name, ast.Attribute)))


def _within(node: ast.AST, own: Collection[str], is_bounded: bool) -> Iterator[Feature]:
    """`is_bounded` within the operands of a call or a test, where any number may be a bound."""
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Constant):
        yield from _constant(node.value, is_bounded)
    elif isinstance(node, (ast.Name, ast.Attribute)) and (path := _path(node)) is not None:
        parts = []
        if last_name(node) not in _PLACEMENT and not hasattr(builtins, path):
            yield Feature("read", path, f"the use of `{path}`")
    elif isinstance(node, ast.Call):
        parts = [*node.args, *node.keywords]
        if isinstance(node.func, ast.Attribute):
            parts += [node.func.value] * (last_name(node.func.value) != "self")
        elif not isinstance(node.func, ast.Name):
            parts.append(node.func)
        if call := _call(node, own):
            is_bounded |= call.kind == "call"
            yield call
    elif isinstance(node, (ast.Compare, ast.BoolOp)) or _is_remainder(node):
        is_bounded = True
        yield _test(node)
    elif isinstance(node, (ast.BinOp, ast.UnaryOp)):
        yield Feature("operator", type(node.op).__name__, f"all of `{ast.unparse(node)}`")
    elif isinstance(node, (ast.IfExp, ast.comprehension)):
        yield from map(_test, [node.test] if isinstance(node, ast.IfExp) else node.ifs)
    for each in parts:
        yield from _within(each, own, is_bounded)


def _path(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute) and node.attr in _OF_A_TENSOR:
        node = node.value
    root = node
    while isinstance(root, ast.Attribute):
        root = root.value
    return ast.unparse(node) if isinstance(root, ast.Name) else None


def _constant(value: object, is_bounded: bool) -> Iterator[Feature]:
    if isinstance(value, (str, bytes)):
        yield Feature("constant", repr(value), f"the string {value!r}")
    elif isinstance(value, (int, float)) and value not in (0, 1):
        is_ordinary = _SMALL <= value < _LARGE and not is_bounded
        yield Feature("number" if is_ordinary else "constant", f"{value:g}", f"the number {value}")


def _call(node: ast.Call, own: Collection[str]) -> Feature | None:
    name, operands = last_name(node.func), [*node.args, *(each.value for each in node.keywords)]
    is_layer = isinstance(node.func, ast.Attribute) and last_name(node.func.value) == "self"
    if name in own or (name in _SETTLED_BY_EXAMPLES and not is_layer):
        return None
    if name == "to" and all(last_name(each) in _PLACEMENT for each in operands):
        return None
    # `tensor` cuts the graphs of tensors, and `where` also differentiates the side not taken.
    if name == "tensor" and not _has(node, ast.Name, ast.Attribute, but=node.func):
        return None
    if name == "where" and not any(_has(each, ast.Call, ast.Div, ast.Pow) for each in operands):
        return None
    options = [
        *map(_option, _options(node)),
        *(f"{each.arg}={_option(each.value)}" for each in node.keywords),
    ]
    kind: Kind = "split" if name in _SPLITS else "append" if name == "append" else "call"
    return Feature(kind, f"{name.lower()}({', '.join(options)})", f"the call of `{name}`")


def _options(node: ast.Call) -> list[ast.expr]:
    """The positional arguments, less the input of a layer or a function."""
    is_method = isinstance(node.func, ast.Attribute) and last_name(node.func.value) != "self"
    takes_input = not is_method and last_name(node.func) not in ("min", "max")
    return (
        node.args[1:] if takes_input and node.args and _has(node.args[0], ast.Name) else node.args
    )


def _option(node: ast.expr) -> str:
    """A variable or a call is a feature of its own."""
    return "_" if isinstance(node, (ast.Name, ast.Call)) else ast.unparse(node)


def _has(node: ast.AST, *kinds: type, but: ast.AST | None = None) -> bool:
    return any(isinstance(each, kinds) and each is not but for each in ast.walk(node))


def _is_remainder(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


def _test(node: ast.AST) -> Feature:
    key = ast.dump(node)
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        kind = type(node.ops[0])
        boundary = _SAME_BOUNDARY.get(kind, kind).__name__
        key = f"{ast.dump(node.left)} {boundary} {ast.dump(node.comparators[0])}"
    return Feature("test", key, f"the test `{ast.unparse(node)}`")
