"""What a codemod is given."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from autofix.fixing.precision import Precision
from autofix.fixing.syntax import Syntax, syntax_of
from autofix.hazard import Hazard
from autofix.index.project import Index
from autofix.index.scopes import Comprehension
from autofix.ownership.answer import PROVED, STATEMENT, Answer, assuming
from autofix.ownership.prover import Augmented, Prover, Result, Variable
from autofix.rule import quoted

ADAPTS = assuming("the adapted weights are meant to be new, and the old ones to stay")


@dataclass(frozen=True, slots=True)
class Context:
    hazard: Hazard
    prover: Prover
    others: list[Hazard]
    precision: Callable[[], Precision]
    unsafe: bool = False
    """The rule lists the strategy as one that settles a question of intent."""

    def syntax_of(self, path: str) -> Syntax:
        return syntax_of(self.index, path)

    @property
    def syntax(self) -> Syntax:
        return self.syntax_of(self.hazard.write.span.path)

    @property
    def index(self) -> Index:
        return self.prover.index

    def write_node(self) -> ast.stmt | ast.expr | None:
        span = self.hazard.write.span
        if self.hazard.write.form in ("index", "augmented"):
            return self.syntax.find(span, ast.stmt)
        return self.syntax.find(span, ast.expr)

    def statement(self) -> ast.stmt | None:
        node = self.write_node()
        return self.syntax.file.statement_of(node) if node else None

    def may_stop_write(self) -> bool:
        """A new tensor would lose no graph, and the write is no update of a weight."""
        effects = self.hazard.effects
        if effects.target is None or effects.cuts_graph:
            return False
        return not (self.hazard.kind == "leaf" and effects.setup)

    def may_replace(self, change: Result | Variable | Augmented) -> Answer:
        """For a change in the write's own file."""
        answer = self.prover.may_replace(self.syntax.file, change)
        if answer != PROVED and self.hazard.effects.adapts:
            return ADAPTS
        return answer

    def is_tensor(self, syntax: Syntax, node: ast.expr) -> Answer:
        types = self.prover.types(syntax.file, node)
        if types.is_tensor(node):
            return PROVED
        clause = f"{quoted(syntax.text(node))} is always a tensor"
        return Answer(STATEMENT, clause) if types.is_untyped(node) else assuming(clause)

    def doubts_dtype(self) -> bool:
        """Whether an out-of-place operation might give a wider dtype than the write did."""
        effects = self.hazard.effects
        return effects.may_change_dtype or (effects.mixes_tensors and self.precision().mixed)

    def doubts_layout(self) -> bool:
        return self.hazard.effects.strided or self.precision().channels_last

    def rebindable(self) -> ast.Name | None:
        """The variable through which the write goes, if it can be assigned there."""
        node = self.syntax.find(self.hazard.effects.target, ast.expr)
        while isinstance(node, ast.Subscript | ast.Attribute | ast.Call):
            node = node.func if isinstance(node, ast.Call) else node.value
        if not isinstance(node, ast.Name) or not self.may_stop_write():
            return None
        scope = self.syntax.file.scope_of(node)
        is_statement_level = not isinstance(scope.node, Comprehension | ast.Lambda | ast.ClassDef)
        is_own = scope.owner_of(node.id) is scope and node.id in scope.bindings
        return (
            node if is_statement_level and is_own and node.id == self.hazard.effects.name else None
        )
