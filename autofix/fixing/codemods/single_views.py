"""Take the pieces of `unbind`, `split` or `chunk` as separate views, which may be written.

Preconditions: the arguments can be evaluated twice, and the pieces are the same in number and in
size whatever the length is.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax


def candidates(context: Context) -> Iterator[Candidate]:
    hazard = context.hazard
    if hazard.origin is None:
        return
    syntax = context.syntax_of(hazard.origin.path)
    node = syntax.find(hazard.origin, ast.expr) or syntax.find(hazard.origin, ast.Assign)
    if hazard.origin_operation == "iteration":
        rewrites = _iterated(syntax, node.value if isinstance(node, ast.Assign) else node)
    else:
        rewrites = _split(syntax, node, hazard.origin_operation)
    for replaced, text in rewrites:
        edit = syntax.replace(replaced, text)
        yield Candidate("single-views", "take each piece as a view of its own", (edit,))


def _is_repeatable(node: ast.AST) -> bool:
    return not any(
        isinstance(each, (ast.Call, ast.NamedExpr, ast.Starred)) for each in ast.walk(node)
    )


def _counter(*texts: str) -> str:
    return next(
        name for name in ("i", "row", "position_") if not any(name in _words(t) for t in texts)
    )


def _words(text: str) -> set[str]:
    return {each.id for each in ast.walk(ast.parse(f"({text})")) if isinstance(each, ast.Name)}


def _iterated(syntax: Syntax, node: ast.expr | None) -> Iterator[tuple[ast.expr, str]]:
    """Which argument of `zip` is the tensor is not known here. Analysing again tells."""
    for each in node.args if isinstance(node, ast.Call) else [node]:
        if isinstance(each, (ast.Name, ast.Attribute, ast.Subscript)) and _is_repeatable(each):
            base = syntax.text(each)
            counter = _counter(base)
            yield each, f"[{base}[{counter}] for {counter} in range(len({base}))]"


def _split(syntax: Syntax, node: ast.AST | None, name: str) -> Iterator[tuple[ast.expr, str]]:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    if syntax.text(node.func.value) != syntax.name_of_torch():
        given.insert(0, node.func.value)
    in_order = all(keyword.arg == "dim" for keyword in node.keywords[-1:][: len(node.keywords) - 1])
    if not all(map(_is_repeatable, given)) or not in_order:
        return
    base, rest = syntax.primary_text(given[0]), [syntax.primary_text(each) for each in given[1:]]
    rest = [each[1:-1] if each[1:-1].lstrip("-").isdigit() else each for each in rest]
    if name == "unbind":
        axis = rest[0] if rest else "0"
        counter = _counter(base, axis)
        yield (
            node,
            f"[{base}.select({axis}, {counter}) for {counter} in range({base}.size({axis}))]",
        )
    elif name in ("chunk", "split") and rest:
        axis = rest[1] if rest[1:] else "0"
        if cuts := _cuts(syntax, node, name, given[1], rest[0], f"{base}.size({axis})"):
            yield node, f"{base}.tensor_split({cuts}, {axis})"


def _cuts(
    syntax: Syntax, call: ast.Call, name: str, sizes: ast.expr, size: str, length: str
) -> str | None:
    """The argument of `tensor_split` that gives the same pieces, whatever the length is."""
    if isinstance(sizes, (ast.List, ast.Tuple)):
        parts = [syntax.text(each) for each in sizes.elts]
        return f"[{', '.join(' + '.join(parts[:n]) for n in range(1, len(parts)))}]"
    count = _unpacked_into(syntax, call)
    if name == "split":  # A variable may hold a list of sizes as well as one size.
        if not size.isdigit():
            return None
        if count is None:
            return f"[*range({size}, {length}, {size})]"
        return str([int(size) * n for n in range(1, count)])
    if not size.isdigit():
        return None
    if size == "2" and count == 2:
        return size
    # `tensor_split(n)` shortens several pieces. `chunk` shortens the last, and may give fewer.
    step = f"({length} + {int(size) - 1}) // {size}"
    return f"[{step} * n for n in range(1, {count or f'len({syntax.text(call)})'})]"


def _unpacked_into(syntax: Syntax, call: ast.Call) -> int | None:
    match syntax.parent(call):
        case ast.Assign([ast.Tuple(names)]) if ast.Starred not in map(type, names):
            return len(names)
    return None
