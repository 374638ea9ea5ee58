"""The text of nodes that the interpreter meets again and again."""

import ast
from functools import lru_cache


@lru_cache(maxsize=2048)
def unparsed(node: ast.AST) -> str:
    return ast.unparse(node)
