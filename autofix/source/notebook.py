"""A notebook as one Python text: its code cells, in document order."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from autofix.findings import Location
from autofix.hazard import Span
from autofix.source import ipynb, parser
from autofix.source.edits import TextEdit
from autofix.source.file import LINE_END, SourceError, SourceFile
from autofix.source.magics import has_prompts, python_of

# A statement, so that no fix takes the end of one cell and the start of the next for one block.
_CELL_END = "pass\n"
# IPython runs a cell that is indented as a whole.
_INDENTED = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?[\r\n])*+[ \t]+\S")
_OPENS_A_BLOCK = "if True:\n"


class Notebook(SourceFile):
    cells: list[str | None]
    skipped: dict[int, str]
    """Why each cell that does not parse was left out, by its number."""
    _starts: list[tuple[int, int]]
    """For each cell in the text, its first line there and its number."""

    @classmethod
    def from_cells(cls, path: str, cells: Sequence[str | None]) -> "Notebook":
        """None stands for a cell that is not code."""
        pieces, starts, skipped, line = [], [], {}, 1
        for number, cell in enumerate(cells, 1):
            try:
                opening, code, closing = _as_python(cell or "", path)
            except SourceError as error:
                skipped[number] = str(error)
                continue
            if code:
                starts.append((line + bool(opening), number))
                pieces.append(opening + code + closing)
                line += len(LINE_END.findall(pieces[-1]))
        notebook = cls(path, "".join(pieces))
        notebook.cells, notebook.skipped, notebook._starts = list(cells), skipped, starts
        return notebook

    @classmethod
    def decode(cls, path: str, data: bytes) -> "Notebook":
        notebook = cls.from_cells(path, ipynb.cells_of(data))
        notebook._data = data
        return notebook

    def accepts(self, edit: TextEdit) -> bool:
        """A line with a magic keeps the magic, and stays one line."""
        number, own = self._in_cell(edit)
        cell = SourceFile(self.path, self.text_of(number))
        if cell.text[own.start : own.end] != self.text[edit.start : edit.end]:
            return False
        if has_prompts(cell.text):  # An added line would have no prompt.
            return not LINE_END.search(edit.text)
        before = self.text[self.offset(self.position(edit.start)[0], 1) : edit.start]
        return cell.text.endswith(before, 0, own.start) or not LINE_END.search(edit.text)

    def with_edits(self, ordered: list[TextEdit]) -> SourceFile:
        by_cell = defaultdict(list)
        for number, edit in map(self._in_cell, ordered):
            by_cell[number].append(edit)
        return self._checked(ipynb.with_edits(self.encode(), by_cell), ordered)

    def _in_cell(self, edit: TextEdit) -> tuple[int, TextEdit]:
        """The cell's number, and the edit with its offsets in that cell."""
        span = Span(self.path, *self.position(edit.start), *self.position(edit.end))
        place = self.locate(span, self.path)
        cell = SourceFile(self.path, self.text_of(place.cell))
        start = cell.offset(place.line, place.column)
        end = cell.offset(place.end_line, place.end_column)
        return place.cell or 0, edit._replace(start=start, end=end)

    def encode(self) -> bytes:
        if self._data is None:
            raise SourceError("the notebook was not read from a file, so it cannot be saved")
        return self._data

    def locate(self, span: Span, shown_path: str) -> Location:
        index = max(bisect_right(self._starts, span.line, key=lambda start: start[0]) - 1, 0)
        first, number = self._starts[index]
        lines = LINE_END.split(self.text_of(number))

        def within_cell(line: int, column: int) -> tuple[int, int]:
            line = max(line - first + 1, 1)
            if line > len(lines):
                return len(lines), len(lines[-1]) + 1
            return line, min(column, len(lines[line - 1]) + 1)

        line, column = within_cell(span.line, span.column)
        end_line, end_column = within_cell(span.end_line, span.end_column)
        return Location(
            path=shown_path,
            cell=number,
            line=line,
            column=column,
            end_line=end_line,
            end_column=end_column,
        )

    def first_line(self, cell: int) -> int:
        """Where the cell starts in `text`. 0 if it is not there."""
        return next((line for line, number in self._starts if number == cell), 0)

    def text_of(self, cell: int | None) -> str:
        return self.text if cell is None else self.cells[cell - 1] or ""


def _as_python(cell: str, path: str) -> tuple[str, str, str]:
    """The cell's code, with what goes before and after it."""
    code = python_of(cell)
    if not code:
        return "", "", ""
    if not code.endswith(("\n", "\r")):
        code += "\r\n" if "\r\n" in code else "\n"
    if _INDENTED.match(code):
        try:
            parser.parse(_OPENS_A_BLOCK + code, path)
            return _OPENS_A_BLOCK, code, _CELL_END
        except SourceError:
            pass  # Parsed again below, for a message with the cell's own line number.
    return "", code, _CELL_END if parser.parse(code, path).body else ""
