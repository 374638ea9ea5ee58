"""Finding the syntax that a hazard points at, and its exact extent in the text."""

import ast
import re
from collections.abc import Iterator
from typing import TypeVar

from autofix.hazard import Span
from autofix.index.project import Index
from autofix.index.scopes import File
from autofix.source.edits import TextEdit
from autofix.source.errors import SourceError
from autofix.source.file import LINE_END

Located = ast.expr | ast.stmt | ast.keyword
NodeType = TypeVar("NodeType", bound=ast.AST)
_PRIMARIES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
# Between the target of `+=` and its value stand only these, parentheses and comments.
_AUGMENTED = re.compile(r"(?:[)\s\\]|#[^\r\n]*)*+([^=]+=)[\s\\]*")


class Syntax:
    def __init__(self, file: File) -> None:
        self.file, self.source, self.tree = file, file.source, file.tree

    def find(self, span: Span | None, kind: type[NodeType]) -> NodeType | None:
        if span is None or span.path != self.source.path:
            return None
        pending: list[ast.AST] = [self.tree]
        while pending:
            parent = pending.pop()
            for node in ast.iter_child_nodes(parent):
                if not isinstance(node, (ast.expr, ast.stmt)):
                    pending.append(node)
                    continue
                first = (getattr(node, "decorator_list", None) or [node])[0]
                if first.lineno <= span.line and span.end_line <= (node.end_lineno or 0):
                    if self.source.span(node) == span and isinstance(node, kind):
                        return node
                    pending.append(node)
        return None

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self.file.parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        return self.file.ancestors(node)

    def range(self, node: Located) -> tuple[int, int]:
        return self.source.offsets(self.source.span(node))

    def text(self, node: Located) -> str:
        return self.source.excerpt(self.source.span(node))

    def argument_text(self, node: ast.expr) -> str:
        """The node as it can stand in an argument list, or before a dot if it is primary."""
        bare = isinstance(node, (ast.NamedExpr, ast.Yield))
        return f"({self.text(node)})" if bare else self.text(node)

    def primary_text(self, node: ast.expr) -> str:
        return self.text(node) if isinstance(node, _PRIMARIES) else f"({self.text(node)})"

    def insert(self, offset: int, text: str) -> TextEdit:
        return TextEdit(self.source.path, offset, offset, text)

    def replace(self, node: Located, text: str) -> TextEdit:
        return TextEdit(self.source.path, *self.range(node), text)

    def call_method(self, node: ast.expr, method: str) -> list[TextEdit]:
        start, end = self.range(node)
        if isinstance(node, _PRIMARIES):
            return [self.insert(end, f".{method}")]
        return [self.insert(start, "("), self.insert(end, f").{method}")]

    def indentation(self, statement: ast.stmt) -> str | None:
        """None if the statement does not start its line, as after `if c:` or a semicolon."""
        line = statement.lineno
        before = self.source.text[self.source.offset(line, 1) : self.range(statement)[0]]
        continued = line > 1 and self.source.line(line - 1).rstrip("\r\n").endswith("\\")
        return None if before.strip() or continued else before

    def line_ending(self, line: int) -> str:
        found = LINE_END.search(self.source.line(line)) or LINE_END.search(self.source.text)
        return found[0] if found else "\n"

    def insert_before(self, statement: ast.stmt, text: str) -> TextEdit:
        indentation = self.indentation(statement)
        if indentation is None:
            return self.insert(self.range(statement)[0], f"{text}; ")
        line = statement.lineno
        return self.insert(self.source.offset(line, 1), indentation + text + self.line_ending(line))

    def insert_after(self, statement: ast.stmt, text: str) -> TextEdit:
        line, end = statement.end_lineno or statement.lineno, self.range(statement)[1]
        rest = self.source.line(line)[self.source.position(end)[1] - 1 :].rstrip("\r\n")
        indentation = self.indentation(statement)
        if indentation is None or rest.strip()[:1] not in ("", "#"):
            return self.insert(end, f"; {text}")
        return self.insert(end + len(rest), self.line_ending(line) + indentation + text)

    def operator_and_value(self, node: ast.AugAssign) -> tuple[tuple[int, int], int, bool]:
        """The operator's range, where the value starts, and whether it is in parentheses."""
        value_start = self.range(node.value)[0]
        found = _AUGMENTED.match(self.source.text, self.range(node.target)[1], value_start)
        assert found is not None
        return found.span(1), found.end(), found.end() < value_start

    def with_keyword(self, call: ast.Call, keyword: str) -> TextEdit:
        from autofix.fixing.arguments import ParsedCall  # libcst is slow to import.

        return ParsedCall(self.source, call).with_keyword(keyword)

    def without_argument(self, call: ast.Call, argument: ast.expr | ast.keyword) -> TextEdit:
        start, end = self.range(argument)
        before = self.source.text[self.range(call.func)[1] : start]
        if end == self.range(call)[1] - 1 and (before == "(" or before.endswith(", ")):
            return TextEdit(self.source.path, start - 2 * (before != "("), end, "")
        from autofix.fixing.arguments import ParsedCall  # The usual layout can do without libcst.

        return ParsedCall(self.source, call).without(start)

    def name_of_torch(self) -> str | None:
        for node in self.tree.body:
            for alias in node.names if isinstance(node, ast.Import) else ():
                if alias.name == "torch" or (alias.name.startswith("torch.") and not alias.asname):
                    return alias.asname or "torch"
        return None


def syntax_of(index: Index, path: str) -> Syntax:
    if (file := index.file(path)) is None:
        raise SourceError("it can no longer be read")
    return Syntax(file)
