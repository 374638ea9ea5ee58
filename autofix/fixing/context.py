"""What a codemod is given."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from autofix.fixing.precision import Precision
from autofix.fixing.syntax import Syntax
from autofix.hazard import Hazard


@dataclass(frozen=True, slots=True)
class Context:
    hazard: Hazard
    syntax_of: Callable[[str], Syntax]
    others: list[Hazard]
    unsafe: bool = False
    precision: Callable[[], Precision] = Precision
    has_hooks: bool = False
    """Every release of torch that counts has saved-tensor hooks."""

    @property
    def syntax(self) -> Syntax:
        return self.syntax_of(self.hazard.write.span.path)

    def write_node(self) -> ast.stmt | ast.expr | None:
        span = self.hazard.write.span
        if self.hazard.write.form in ("index", "augmented"):
            return self.syntax.find(span, ast.stmt)
        return self.syntax.find(span, ast.expr)

    def statement(self) -> ast.stmt | None:
        node = self.write_node()
        above = [node, *self.syntax.ancestors(node)] if node else []
        return next((each for each in above if isinstance(each, ast.stmt)), None)

    def may_stop_write(self) -> bool:
        """Nobody needs the write through an alias, and a new tensor would lose no graph."""
        effects = self.hazard.effects
        if effects.target is None or effects.alias_read or effects.cuts_graph:
            return False
        return not (self.hazard.kind == "leaf" and effects.setup)

    def doubts_dtype(self) -> bool:
        """Whether an out-of-place operation might give a wider dtype than the write did."""
        effects = self.hazard.effects
        return effects.may_change_dtype or (effects.mixes_tensors and self.precision().mixed)

    def doubts_layout(self) -> bool:
        return self.hazard.effects.strided or self.precision().channels_last

    def rebindable_name(self) -> str | None:
        """The variable that holds the written tensor, if it can be assigned here."""
        name, node = self.hazard.effects.name, self.write_node()
        if name is None or node is None or not self.may_stop_write():
            return None
        for above in self.syntax.ancestors(node):
            if isinstance(above, (ast.Lambda, ast.comprehension, ast.ClassDef)):
                return None
            if isinstance(above, (ast.FunctionDef, ast.AsyncFunctionDef)):
                return name if _binds(above, name) else None
        return name


def _binds(function: ast.AST, name: str) -> bool:
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in ast.walk(function)
    )
