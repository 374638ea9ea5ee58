"""A quick look at a file: its top-level definitions, and which of them may write in place."""

import ast
from bisect import bisect_left
from functools import cached_property

from autofix.analysis import guesses
from autofix.analysis.domain.scopes import Module
from autofix.analysis.selection.assignment_lines import assignment_lines
from autofix.index.facts import Facts

SCRIPT = "<script>"
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)


class Definitions:
    def __init__(self, module: Module) -> None:
        self.module, self.script, self.facts = module, module.facts.script, module.facts.of
        bindings = module.scope.bindings or {}
        self.by_name = {
            n: each[0] for n, each in bindings.items() if isinstance(each[0], Definition)
        }
        self._writing: dict[ast.stmt, bool] = {}
        self._flagging: dict[ast.stmt, bool] = {}

    def names(self) -> list[str]:
        return [*self.by_name, *[SCRIPT] * bool(self.script)]

    def parts(self, entry_point: str) -> list[ast.stmt]:
        return self.script if entry_point == SCRIPT else [self.by_name[entry_point]]

    def facts_of(self, entry_point: str) -> Facts:
        return (
            self._script_facts if entry_point == SCRIPT else self.facts(self.by_name[entry_point])
        )

    @cached_property
    def _script_facts(self) -> Facts:
        return Facts.joined(map(self.facts, self.script))

    def methods(self, kind: ast.ClassDef) -> dict[str, ast.FunctionDef]:
        return {each.name: each for each in kind.body if isinstance(each, ast.FunctionDef)}

    def naming(self, word: str) -> list[str]:
        """Those that are worth walking for a word."""
        may_hold = self.module.facts.may_hold
        names = self.names() if may_hold(word) else []
        return [name for name in names if any(may_hold(word, each) for each in self.parts(name))]

    def uses_torch(self, entry_point: str) -> bool:
        if any("torch" in each for each in self.module.facts.imported):
            return True
        code = self.module.facts.around(self.parts(entry_point)[0])
        return guesses.handles_tensors(code) or any(
            "torch" in each for each in code.identifiers | code.imported | code.strings
        )

    def only_optimizes(self, entry_point: str) -> bool:
        return guesses.only_optimizes(
            self.module.facts.around(self.parts(entry_point)[0], "Optimizer")
        )

    def is_entry_point(self, entry_point: str) -> bool:
        return any(self.may_write(each) or self.trains(each) for each in self.parts(entry_point))

    def trains(self, node: ast.stmt) -> bool:
        return guesses.backpropagates(self.facts(node))

    def may_write(self, node: ast.stmt) -> bool:
        if node not in self._writing:
            self._writing[node] = self._writes(node) or self.sets_flag(node)
        return self._writing[node]

    def _writes(self, node: ast.stmt) -> bool:
        code = self.facts(node)
        if not (self._assigns(node) or guesses.calls_a_writer(code) or self._reloads(node)):
            return False
        if type(node) is ast.ClassDef:
            return any(map(self._writes, node.body))
        return type(node) is not ast.FunctionDef or not guesses.only_keeps_books(code)

    def _assigns(self, node: ast.stmt) -> bool:
        if not self.facts(node).every(ast.AugAssign) and not self.facts(node).writes:
            return False
        lines = self._assignments
        position = bisect_left(lines, node.lineno)
        return position < len(lines) and lines[position] <= (node.end_lineno or node.lineno)

    @cached_property
    def _assignments(self) -> list[int]:
        return sorted(assignment_lines(self.module.tree))

    def _reloads(self, node: ast.stmt) -> bool:
        """Loading weights matters only near a backward pass."""
        return (
            "load_state_dict" in self.facts(node).methods
            and "backward" in self.module.facts.around(node, "backward").methods
        )

    def sets_flag(self, node: ast.stmt) -> bool:
        if node not in self._flagging:
            self._flagging[node] = guesses.sets_a_flag(self.facts(node))
        return self._flagging[node]

    def tables_of(self, callee: str) -> list[str]:
        """Variables such as `BLOCKS = {"basic": Block}`, whose users do the calling."""
        return [
            name
            for name, statements in self._variables.items()
            if type(statements[0]) in _ASSIGNMENTS and _holds_callables(statements[0])
            if any(callee in self.facts(each).names for each in statements)
        ]

    def flagged_names(self) -> list[str]:
        """Variables such as `act = partial(F.relu, inplace=True)`, whose users do the writing."""
        return [name for name, each in self._variables.items() if any(map(self.sets_flag, each))]

    @cached_property
    def _variables(self) -> dict[str, list[ast.stmt]]:
        return {
            name: statements
            for name, statements in (self.module.scope.bindings or {}).items()
            if not isinstance(statements[0], Definition | ast.Import | ast.ImportFrom)
        }


def _holds_callables(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    if type(value) is not ast.Call:
        return True
    return ast.unparse(value.func).endswith(("partial", "dict", "Dict", "script", "compile"))
