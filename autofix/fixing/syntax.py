"""Finding the syntax that a hazard points at, and its exact extent in the text.

`ast` says what stands where. libcst, run on one statement or call, adds what `ast` drops:
operators, commas and parentheses.
"""

import ast
from collections.abc import Iterator, Mapping
from typing import TypeVar

import libcst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from autofix.hazard import Span
from autofix.index.project import Index
from autofix.index.scopes import File
from autofix.portable.keywords import without_async_names
from autofix.source.edits import TextEdit
from autofix.source.errors import SourceError
from autofix.source.file import LINE_END, SourceFile

Located = ast.expr | ast.stmt | ast.keyword
NodeType = TypeVar("NodeType", bound=ast.AST)
_PRIMARIES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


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
        piece = _Piece(self.text(node), self.range(node)[0])
        statement = piece.statement(libcst.AugAssign)
        opening = statement.value.lpar
        start = piece.range(opening[0] if opening else statement.value)[0]
        return piece.range(statement.operator), start, bool(opening)

    def without_argument(self, call: ast.Call, argument: ast.expr | ast.keyword) -> TextEdit:
        """Comments stay, and an argument on a line of its own takes the line with it."""
        piece = _Piece(f"({self.text(call)})", self.range(call)[0] - 1)
        parsed = libcst.ensure_type(piece.statement(libcst.Expr).value, libcst.Call)
        inside = self.range(argument)[0]
        ranges = [piece.argument_range(each) for each in parsed.args]
        position = next(n for n, (start, end) in enumerate(ranges) if start <= inside < end)
        (start, end), comma, text = ranges[position], parsed.args[position].comma, self.source.text
        if isinstance(comma, libcst.Comma):
            after = text.index(",", end) + 1
            first = self.source.offset(self.source.position(start)[0], 1)
            rest = self.source.line(self.source.position(after)[0])
            rest = rest[self.source.position(after)[1] - 1 :]
            if not text[first:start].strip() and not rest.strip():
                return TextEdit(self.source.path, first, after + len(rest), "")
            if (
                position + 1 < len(ranges)
                or not position
                or "#" in text[ranges[position - 1][1] : start]
            ):
                return TextEdit(
                    self.source.path, start, after + len(rest) - len(rest.lstrip(" ")), ""
                )
        if position and "#" not in text[ranges[position - 1][1] : start]:
            start = ranges[position - 1][1]
        return TextEdit(self.source.path, start, end, "")

    def name_of_torch(self) -> str | None:
        for node in self.tree.body:
            for alias in node.names if isinstance(node, ast.Import) else ():
                if alias.name == "torch" or (alias.name.startswith("torch.") and not alias.asname):
                    return alias.asname or "torch"
        return None


class _Piece:
    """A statement parsed by itself, with ranges in the whole file's offsets."""

    def __init__(self, text: str, offset: int) -> None:
        self._source, self._offset = SourceFile("", text), offset
        module = libcst.parse_module(without_async_names(text))
        wrapper = MetadataWrapper(module, unsafe_skip_copy=True)
        self._module = wrapper.module
        self._positions: Mapping[libcst.CSTNode, CodeRange] = wrapper.resolve(PositionProvider)

    def statement(self, kind: type["Small"]) -> "Small":
        line = libcst.ensure_type(self._module.body[0], libcst.SimpleStatementLine)
        return libcst.ensure_type(line.body[0], kind)

    def range(self, node: libcst.CSTNode) -> tuple[int, int]:
        found = self._positions[node]
        start, end = (self._source.offset(p.line, p.column + 1) for p in (found.start, found.end))
        return self._offset + start, self._offset + end

    def argument_range(self, argument: libcst.Arg) -> tuple[int, int]:
        closing = argument.value.rpar
        return self.range(argument)[0], self.range(closing[-1] if closing else argument.value)[1]


Small = TypeVar("Small", bound=libcst.BaseSmallStatement)


def syntax_of(index: Index, path: str) -> Syntax:
    if (file := index.file(path)) is None:
        raise SourceError("it can no longer be read")
    return Syntax(file)
