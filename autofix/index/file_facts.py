"""The facts of each definition in a file, and which definitions have to do with one another."""

import ast
import copy
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from autofix.index.closure import reachable
from autofix.index.facts import Facts
from autofix.index.search import may_call, searchable
from autofix.portable.syntax.trees import DEFINITIONS
from autofix.source.file import SourceFile

_IMPORTS = (ast.Import, ast.ImportFrom)
_Links = Mapping[ast.stmt, list[ast.stmt]]


class FileFacts:
    """A definition is walked when it is first asked about."""

    def __init__(
        self, source: SourceFile, body: list[ast.stmt], bindings: Mapping[str, list[ast.stmt]]
    ) -> None:
        self._source, self._body, self._bindings = source, body, bindings
        self._facts: dict[ast.AST, Facts] = {}
        self._around: dict[ast.stmt, Facts] = {}

    def of(self, node: ast.AST) -> Facts:
        if node not in self._facts:
            self._facts[node] = (
                self._of_class(node) if type(node) is ast.ClassDef else Facts([node])
            )
        return self._facts[node]

    def _of_class(self, kind: ast.ClassDef) -> Facts:
        rest = copy.copy(kind)
        rest.body = [each for each in kind.body if not isinstance(each, DEFINITIONS)]
        members = (self.of(each) for each in kind.body if isinstance(each, DEFINITIONS))
        return Facts.joined([Facts([rest]), *members])

    @cached_property
    def script(self) -> list[ast.stmt]:
        """The statements that do more than define and import."""
        return [each for each in self._body if not _only_defines(each)]

    @cached_property
    def imported(self) -> set[str]:
        """By the statements at the top level."""
        statements = (each for found in self._bindings.values() for each in found)
        return Facts({each for each in statements if isinstance(each, _IMPORTS)}).imported

    @cached_property
    def _text(self) -> str:
        return searchable(self._source.text)

    def may_hold(self, word: str, statement: ast.stmt | ast.expr | None = None) -> bool:
        """False only where walking the file, or one statement of it, cannot find the word."""
        if statement is None:
            return word in self._text
        first = (getattr(statement, "decorator_list", None) or [statement])[0].lineno
        return word in searchable(self._source.lines(first, statement.end_lineno or first))

    def may_call(self, method: str) -> bool:
        """Likewise."""
        return may_call(self._text.encode(errors="replace"), method)

    def around(self, node: ast.stmt | ast.expr, *words: str) -> Facts:
        """The top-level statement with the node, those that lead to it, and all that they use.

        A caller that only cares for code with all of some `words` is spared the walk without them.
        """
        if not self._body or not all(map(self.may_hold, words)):
            return Facts()
        home = self._top_level(node)
        if home not in self._around:
            users = reachable([home], self._users.__getitem__)
            related = set(reachable(users, self._used.__getitem__))
            self._around[home] = Facts.joined(self.of(s) for s in self._body if s in related)
        return self._around[home]

    def _top_level(self, node: ast.stmt | ast.expr) -> ast.stmt:
        position = bisect_right(self._ends, (node.lineno, node.col_offset))
        return self._body[min(position, len(self._body) - 1)]

    @cached_property
    def _ends(self) -> list[tuple[int, int]]:
        return [(each.end_lineno or 0, each.end_col_offset or 0) for each in self._body]

    @cached_property
    def _used(self) -> _Links:
        return {
            statement: [
                self._top_level(each)
                for name in (self.of(statement).names | self.of(statement).keys)
                for each in self._bindings.get(name, ())
                if not isinstance(each, _IMPORTS)
            ]
            for statement in self._body
        }

    @cached_property
    def _users(self) -> _Links:
        """The statements of a script run together, so each leads to the others."""
        found = defaultdict(list)
        for user, used in self._used.items():
            for each in used:
                found[each].append(user)
        for first, second in zip(self.script, self.script[1:] + self.script[:1], strict=True):
            found[first].append(second)
        return found


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.If, ast.Try)):
        return all(map(_only_defines, statement.body))
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, (*DEFINITIONS, *_IMPORTS))
