"""Assignment through a mask or an index tensor, as `masked_fill`, `where` or `index_fill`.

Indexing takes a mask of fewer dimensions, and one on another device. These functions do not.

Preconditions: the old tensor is dead; a mask is computed from it element by element, and so has
its shape and device; indices are made by one call of torch, and are moved unless all is on the CPU.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.ownership.prover import Variable

_DEVICE_WORDS = frozenset("cuda device mps xpu to set_default_device accelerator".split())
_ELEMENTWISE = frozenset("abs exp relu sigmoid tanh isnan isinf isfinite eq ne lt le gt ge".split())


def masked_fill(context: Context) -> Iterator[Candidate]:
    effects, text = context.hazard.effects, context.syntax.argument_text
    if (effects.index, effects.value) == ("mask", "scalar") and (found := _assignment(context)):
        node, name, mask = found
        if _is_computed_from(context, mask, name):
            call = f"{name.id}.masked_fill({text(mask)}, {text(node.value)})"
            yield _rewritten(context, "masked-fill", node, name, call)


def where(context: Context) -> Iterator[Candidate]:
    """Only for `x[mask] = y[mask]`: `y` is computed in full either way, so no NaN is added."""
    effects, text = context.hazard.effects, context.syntax.argument_text
    torch = context.syntax.name_of_torch()
    if (effects.index, effects.value) == ("mask", "same-mask") and (found := _assignment(context)):
        node, name, mask = found
        if (
            torch
            and isinstance(node.value, ast.Subscript)
            and _is_computed_from(context, mask, name)
        ):
            call = f"{torch}.where({text(mask)}, {text(node.value.value)}, {name.id})"
            yield _rewritten(context, "where", node, name, call)


def index_fill(context: Context) -> Iterator[Candidate]:
    effects, syntax = context.hazard.effects, context.syntax
    found = (
        _assignment(context) if (effects.index, effects.value) == ("indices", "scalar") else None
    )
    if found is None:
        return
    node, name, index = found
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    spelled = [ast.unparse(part) for part in parts]
    chosen = [n for n, each in enumerate(spelled) if each not in (":", "...")]
    if len(chosen) == 1 and _is_made_by_torch(context, parts[chosen[0]]):
        axis = chosen[0] - len(parts) * ("..." in spelled[: chosen[0]])
        indices = syntax.argument_text(parts[chosen[0]])
        if not _stays_on_the_cpu(context, node):
            indices = f"{syntax.primary_text(parts[chosen[0]])}.to({name.id}.device)"
        call = f"{name.id}.index_fill({axis}, {indices}, {syntax.argument_text(node.value)})"
        yield _rewritten(context, "index-fill", node, name, call)


def _assignment(context: Context) -> tuple[ast.Assign, ast.Name, ast.expr] | None:
    """`name[index] = value`, with nothing in it that a rewrite would lose."""
    node, name = context.write_node(), context.rebindable()
    if not isinstance(node, ast.Assign) or name is None or len(node.targets) > 1:
        return None
    if context.doubts_layout():
        return None  # These operations return contiguous tensors.
    target = node.targets[0]
    if not isinstance(target, ast.Subscript) or target.value is not name:
        return None
    return None if "#" in context.syntax.text(node) else (node, name, target.slice)


def _rewritten(
    context: Context, strategy: str, node: ast.Assign, name: ast.Name, call: str
) -> Candidate:
    syntax = context.syntax
    proof = context.may_replace(Variable(node, name.id)) & context.is_tensor(syntax, name)
    edit = syntax.replace(node, f"{name.id} = {call}")
    return Candidate(strategy, f"use `{strategy.replace('-', '_')}`", (edit,), proof)


def _is_computed_from(context: Context, node: ast.expr, tensor: ast.Name) -> bool:
    """Element by element."""
    index, file = context.index, context.syntax.file
    match node:
        case ast.Name() if set(index.definitions(file, node)) in _alike(context, tensor):
            return True
        case ast.Name():
            value = index.only_value(file, node)
            return value is not None and _is_computed_from(context, value, tensor)
        case ast.Compare(left, _, [right]) | ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
            return any(_is_computed_from(context, each, tensor) for each in (left, right))
        case ast.UnaryOp(_, inner):
            return _is_computed_from(context, inner, tensor)
        case ast.Call(ast.Attribute(owner, name), arguments) if name in _ELEMENTWISE:
            return any(_is_computed_from(context, each, tensor) for each in (owner, *arguments[:1]))
    return False


def _alike(context: Context, tensor: ast.Name) -> list[set[ast.AST]]:
    """Its bindings, and those of the tensor that it is an elementwise function of."""
    index, file, uses = context.index, context.syntax.file, [tensor]
    match index.only_value(file, tensor):
        case ast.Call(ast.Attribute(ast.Name() as source, name), []) if name in _ELEMENTWISE:
            uses.append(source)
    return [set(index.definitions(file, each)) for each in uses]


def _is_made_by_torch(context: Context, node: ast.expr) -> bool:
    file = context.syntax.file
    match context.index.only_value(file, node) if isinstance(node, ast.Name) else node:
        case ast.Call(ast.Attribute(ast.Name(owner), "arange" | "randperm")):
            return owner == context.syntax.name_of_torch()
        case ast.Call(ast.Attribute(ast.Name(owner), _), [ast.List(items)]):
            is_literal = all(isinstance(each, ast.Constant | ast.UnaryOp) for each in items)
            return is_literal and owner == context.syntax.name_of_torch()
    return False


def _stays_on_the_cpu(context: Context, node: ast.stmt) -> bool:
    """It is at the top level of a script that names no device."""
    file = context.syntax.file
    return file.scope_of(node) is file.module and all(
        map(_DEVICE_WORDS.isdisjoint, file.words_of.values())
    )
