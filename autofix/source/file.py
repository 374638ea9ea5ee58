"""One source file: its bytes, its text, and positions in that text."""

import ast
import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate, repeat
from operator import add

from autofix.findings import Location
from autofix.hazard import Span
from autofix.source import encodings, parser
from autofix.source.edits import TextEdit, edited
from autofix.source.errors import SourceError

__all__ = ["LINE_END", "SourceError", "SourceFile"]

# `str.splitlines` also breaks at form feeds and U+2028, which Python's parser does not.
LINE_END = re.compile(r"\r\n|\n|\r")


class SourceFile:
    def __init__(
        self, path: str, text: str, encoding: str = "utf-8", data: bytes | None = None
    ) -> None:
        self.path = path
        self.text = text
        self.encoding = encoding
        self._data = data

    @classmethod
    def decode(cls, path: str, data: bytes) -> "SourceFile":
        return cls(path, *encodings.decode(data), data)

    def with_text(self, text: str) -> "SourceFile":
        """For analysing another version. What is to be saved comes from `with_edits`."""
        return SourceFile(self.path, text, self.encoding)

    def accepts(self, edit: TextEdit) -> bool:
        """Whether the edit of `text` means the same in the file that the text stands for."""
        return True

    def with_edits(self, ordered: list[TextEdit]) -> "SourceFile":
        """Every byte outside the edits stays as it is."""
        data = encodings.spliced(self.encode(), self.text, self.encoding, ordered)
        return self._checked(data, ordered)

    def _checked(self, data: bytes, ordered: list[TextEdit]) -> "SourceFile":
        """What will be saved must read back as the text that was analysed and verified."""
        new = self.decode(self.path, data)
        if new.text != edited(self.text, ordered):
            raise SourceError("the fix cannot be saved in this file's form; left alone")
        return new

    def encode(self) -> bytes:
        if self._data is not None:
            return self._data
        return self.text.encode(self.encoding, "surrogateescape")

    def parse(self) -> ast.Module:
        return parser.parse(self.text, self.path)

    @cached_property
    def line_starts(self) -> list[int]:
        if "\r" in self.text:
            return [0, *(match.end() for match in LINE_END.finditer(self.text))]
        lengths = map(len, self.text.split("\n")[:-1])
        return list(accumulate(map(add, lengths, repeat(1)), initial=0))

    def line(self, number: int) -> str:
        """With its ending."""
        return self.lines(number, number)

    def lines(self, first: int, last: int) -> str:
        starts = self.line_starts
        return self.text[starts[first - 1] : starts[last] if last < len(starts) else None]

    def offset(self, line: int, column: int) -> int:
        return self.line_starts[line - 1] + column - 1

    def offsets(self, span: Span) -> tuple[int, int]:
        return self.offset(span.line, span.column), self.offset(span.end_line, span.end_column)

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> Span:
        end_line = node.end_lineno or node.lineno
        start = self._column(node.lineno, node.col_offset)
        end = self._column(end_line, node.end_col_offset or 0)
        return Span(self.path, node.lineno, start, end_line, end)

    def excerpt(self, span: Span) -> str:
        start, end = self.offsets(span)
        return self.text[start:end]

    def locate(self, span: Span, shown_path: str) -> Location:
        """The span as the user sees it in their editor."""
        return Location(
            path=shown_path,
            line=span.line,
            column=span.column,
            end_line=span.end_line,
            end_column=span.end_column,
        )

    def text_of(self, cell: int | None) -> str:
        """The text that a location with this `cell` counts its lines in."""
        return self.text

    def _column(self, line: int, utf8_offset: int) -> int:
        text = self.line(line)
        if text.isascii():
            return 1 + utf8_offset
        return 1 + len(text.encode(errors="replace")[:utf8_offset].decode(errors="ignore"))
