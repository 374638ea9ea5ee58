"""The augmented and indexed assignments that may be to a tensor, judged by their syntax."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from autofix.analysis import guesses
from autofix.index.facts import Facts

_Write = ast.Assign | ast.AugAssign
_DISPLAYS = (ast.List, ast.Tuple, ast.JoinedStr, ast.ListComp, ast.Dict, ast.DictComp, ast.Set)
_CONTAINERS = frozenset(
    "dict Dict OrderedDict defaultdict Counter deque list List sorted tuple set str".split()
)
_OWNERS: tuple[type[ast.AST], ...] = (*ast.stmt.__subclasses__(), ast.ExceptHandler, ast.match_case)
_BLOCKS = {
    kind: tuple(
        n for n in kind._fields if n in ("body", "orelse", "handlers", "finalbody", "cases")
    )
    for kind in _OWNERS
}
# The other statements that give a name a value.
_REBINDS = (ast.For, ast.AsyncFor, ast.With, ast.AsyncWith, ast.Global, ast.Nonlocal)


@dataclass(slots=True)
class _Statements:
    """Those of one function or module, and of the classes in it."""

    node: ast.Module | ast.FunctionDef
    outer: "_Statements | None"
    writes: list[_Write] = field(default_factory=list)
    bindings: list[ast.Assign | ast.AnnAssign] = field(default_factory=list)
    rebinders: list[ast.stmt] = field(default_factory=list)
    functions: list[ast.FunctionDef] = field(default_factory=list)


def assignment_lines(
    node: ast.Module | ast.FunctionDef, outer: _Statements | None = None
) -> Iterator[int]:
    scope = _statements(node, outer)
    for function in scope.functions:
        yield from assignment_lines(function, scope)
    writes = [w for w in scope.writes if _may_be_numeric(w) and not _fills_a_container(w, scope)]
    if writes and isinstance(node, ast.FunctionDef):
        bindings = [each for each in scope.bindings if each.value]
        sources: dict[str, list[ast.expr]] = defaultdict(list)
        for each in (*bindings, *scope.writes):
            sources[_name_of(each)] += filter(None, [each.value])
        if node.name == "__init__":
            writes = [w for w in writes if _is_to_a_weight(w, sources)]
        else:
            given = {each.arg for each in node.args.args}
            counters = {n for n, values in sources.items() if all(map(_is_integer, values))}
            counters &= {_name_of(each) for each in bindings} - given - {""}
            writes = [each for each in writes if _name_of(each) not in counters]
    yield from (each.lineno for each in writes)


def _statements(node: ast.Module | ast.FunctionDef, outer: _Statements | None) -> _Statements:
    found = _Statements(node, outer)
    pending = list(node.body)
    for each in pending:
        if type(each) is ast.Assign:
            is_write = type(each.targets[-1]) is not ast.Name or len(each.targets) > 1
            is_write = is_write and any(map(_is_indexed, each.targets))
            (found.writes if is_write else found.bindings).append(each)
        elif type(each) is ast.FunctionDef:
            found.functions.append(each)
        elif type(each) is ast.AugAssign:
            found.writes.append(each)
        elif type(each) is ast.AnnAssign and each.value and _is_indexed(each.target):
            found.writes.append(ast.copy_location(ast.Assign([each.target], each.value), each))
        elif type(each) is ast.AnnAssign:
            found.bindings.append(each)
        else:
            for block in _BLOCKS[type(each)]:
                pending += getattr(each, block)
            if isinstance(each, _REBINDS):
                found.rebinders.append(each)
    return found


def _fills_a_container(write: _Write, scope: _Statements) -> bool:
    """`table[key] = x` and `items += more`. `table[key] += x` is a write to the item."""
    if isinstance(write, ast.AugAssign):
        owners: list[ast.expr] = [write.target]
    else:
        owners = [each.value if type(each) is ast.Subscript else each for each in write.targets]
    return all(type(each) is ast.Name and _is_container(each.id, scope) for each in owners)


def _is_container(name: str, scope: _Statements) -> bool:
    """Whether every value that the variable gets is a list, a dict or a string."""
    verdicts = [False for each in scope.rebinders if _rebinds(each, name)]
    for each in scope.bindings:
        for target in each.targets if isinstance(each, ast.Assign) else [each.target]:
            if type(target) is ast.Name and target.id == name:
                is_unset = each.value is None or getattr(each.value, "value", ...) is None
                verdicts += [_makes_a_container(each.value)] if each.value and not is_unset else []
            elif type(target) is not ast.Name and name in _names_in(target):
                verdicts.append(False)
    if isinstance(scope.node, ast.FunctionDef):
        signature = scope.node.args
        verdicts += [
            True for each in (signature.vararg, signature.kwarg) if each and each.arg == name
        ]
        given = (*signature.posonlyargs, *signature.args, *signature.kwonlyargs)
        verdicts += [_names_a_container(each.annotation) for each in given if each.arg == name]
    if not verdicts and scope.outer is not None:
        return _is_container(name, scope.outer)
    return bool(verdicts) and all(verdicts)


def _rebinds(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, (ast.For, ast.AsyncFor)):
        return name in _names_in(statement.target)
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        return any(name in _names_in(each.optional_vars) for each in statement.items)
    return name in getattr(statement, "names", ())


def _names_in(target: ast.expr | None) -> list[str]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [name for each in target.elts for name in _names_in(each)]
    inner = target.value if type(target) is ast.Starred else target
    return [inner.id] if type(inner) is ast.Name else []


def _makes_a_container(value: ast.expr) -> bool:
    match value:
        case ast.Call(callee):
            return _names_a_container(callee)
        case ast.BinOp(left, ast.Mult() | ast.Add(), _):
            return isinstance(left, _DISPLAYS)
        case ast.IfExp(_, first, second):
            return _makes_a_container(first) and _makes_a_container(second)
        case ast.Constant(str()):
            return True
    return isinstance(value, _DISPLAYS)


def _names_a_container(kind: ast.expr | None) -> bool:
    match kind:
        case ast.Name(name) | ast.Attribute(ast.Name("collections" | "typing"), name):
            return name in _CONTAINERS
        case ast.Subscript(ast.Name("Optional"), inner):
            return _names_a_container(inner)
        case ast.Subscript(generic) | ast.BinOp(generic, ast.BitOr(), ast.Constant(None)):
            return _names_a_container(generic)
    return False


def _may_be_numeric(node: _Write) -> bool:
    if isinstance(node.value, ast.Constant):
        return isinstance(node.value.value, (int, float))
    return isinstance(node, ast.Assign) or not isinstance(node.value, _DISPLAYS)


def _is_integer(node: ast.expr) -> bool:
    return type(node) is ast.Constant and type(node.value) is int


def _target_of(node: _Write | ast.AnnAssign) -> ast.expr:
    return node.targets[0] if isinstance(node, ast.Assign) else node.target


def _name_of(node: _Write | ast.AnnAssign, through_index: bool = False) -> str:
    target = _target_of(node)
    while through_index and isinstance(target, ast.Subscript):
        target = target.value
    if type(target) is ast.Name:
        return target.id
    return ast.unparse(target) if isinstance(target, ast.Attribute) else ""


def _is_to_a_weight(write: _Write, sources: dict[str, list[ast.expr]]) -> bool:
    """A constructor has no graph yet, so only a write to a weight can go wrong there."""
    name = _name_of(write, True)
    code = Facts([_target_of(write), *sources.get(name, ())])
    return not name or "Parameter" in code.called or guesses.touches_weights(code)


def _is_indexed(target: ast.expr) -> bool:
    if type(target) is ast.Subscript:
        index = target.slice
        is_text = type(index) is ast.Constant and isinstance(index.value, str)
        return not is_text and type(index) is not ast.JoinedStr
    return isinstance(target, (ast.Tuple, ast.List)) and any(map(_is_indexed, target.elts))
