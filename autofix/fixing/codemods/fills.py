"""Assignment through a mask or an index tensor, as `masked_fill`, `where` or `index_fill`."""

import ast
import re
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context

_LEAVES_THE_CPU = re.compile(r"cuda|device|mps|xpu|accelerat|\.to\(", re.IGNORECASE)


def _assignment(context: Context) -> tuple[ast.Assign, str, ast.expr] | None:
    """`name[index] = value`, with nothing in it that a rewrite would lose."""
    node, name = context.write_node(), context.rebindable_name()
    if not isinstance(node, ast.Assign) or name is None or len(node.targets) > 1:
        return None
    if context.doubts_layout():
        return None  # These operations return contiguous tensors.
    target = node.targets[0]
    if not isinstance(target, ast.Subscript) or context.syntax.text(target.value) != name:
        return None
    return None if "#" in context.syntax.text(node) else (node, name, target.slice)


def _rewritten(context: Context, strategy: str, node: ast.Assign, text: str) -> Candidate:
    title = f"use `{strategy.replace('-', '_')}`"
    return Candidate(strategy, title, (context.syntax.replace(node, text),), stops_write=True)


def masked_fill(context: Context) -> Iterator[Candidate]:
    effects, text = context.hazard.effects, context.syntax.argument_text
    if (effects.index, effects.value) == ("mask", "scalar") and (found := _assignment(context)):
        node, name, mask = found
        call = f"{name}.masked_fill({text(mask)}, {text(node.value)})"
        yield _rewritten(context, "masked-fill", node, f"{name} = {call}")


def where(context: Context) -> Iterator[Candidate]:
    """Only for `x[mask] = y[mask]`: `y` is computed in full either way, so no NaN is added."""
    effects, text = context.hazard.effects, context.syntax.argument_text
    torch = context.syntax.name_of_torch()
    if (effects.index, effects.value) == ("mask", "same-mask") and (found := _assignment(context)):
        node, name, mask = found
        if torch and isinstance(node.value, ast.Subscript):
            call = f"{torch}.where({text(mask)}, {text(node.value.value)}, {name})"
            yield _rewritten(context, "where", node, f"{name} = {call}")


def index_fill(context: Context) -> Iterator[Candidate]:
    effects, syntax = context.hazard.effects, context.syntax
    if (effects.index, effects.value) != ("indices", "scalar") or not (
        found := _assignment(context)
    ):
        return
    node, name, index = found
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    spelled = [ast.unparse(part) for part in parts]
    chosen = [n for n, each in enumerate(spelled) if each not in (":", "...")]
    if len(chosen) == 1:
        axis = chosen[0] - len(parts) * ("..." in spelled[: chosen[0]])
        indices = syntax.argument_text(parts[chosen[0]])
        # Indexing accepts CPU indices for a tensor on a GPU, and `index_fill` does not.
        if not _stays_on_the_cpu(context):
            indices = f"{syntax.primary_text(parts[chosen[0]])}.to({name}.device)"
        call = f"{name}.index_fill({axis}, {indices}, {syntax.argument_text(node.value)})"
        yield _rewritten(context, "index-fill", node, f"{name} = {call}")


def _stays_on_the_cpu(context: Context) -> bool:
    at_top_level = [call.function for call in context.hazard.write.stack] == [""]
    return at_top_level and not _LEAVES_THE_CPU.search(context.syntax.source.text)
