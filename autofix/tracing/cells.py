"""Move frames from the cells that IPython ran to the notebook that holds them."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from autofix.probe.events import RuntimeEvent, Stack, TracedFrame
from autofix.source.file import LINE_END
from autofix.source.notebook import Notebook

_TIMED = "<timed exec>"
_CELL_MAGIC = re.compile(r"get_ipython\(\)\.run_cell_magic(\(.*\))\s*\Z")


class _Cell(NamedTuple):
    notebook: Notebook
    number: int
    lines: list[str]
    ran: list[str]
    """IPython drops blank lines at the start, rewrites magics and may remove an indent."""


class Cells:
    """`ran` has each cell's code, and `numbers` its place if that is known, by its frames' path."""

    def __init__(
        self,
        ran: Mapping[str, str],
        notebooks: Sequence[Notebook],
        numbers: Mapping[str, int] | None = None,
    ) -> None:
        found = {p: _likest(text, notebooks, (numbers or {}).get(p)) for p, text in ran.items()}
        self._cells = {path: cell for path, cell in found.items() if cell}
        self._wrapped = {path for path, text in ran.items() if _CELL_MAGIC.match(text)}

    def runtime_events(self, seen: Iterable[RuntimeEvent]) -> list[RuntimeEvent]:
        return [
            replace(
                each,
                write=self.stack(each.write),
                save=self.stack(each.save),
                backward=self.stack(each.backward),
                configured=self.stack(each.configured),
            )
            for each in seen
        ]

    def stack(self, frames: Stack) -> Stack:
        moved, outer = [], None
        for frame in frames:
            if frame.path in self._wrapped:
                # The cell only calls its magic. `%%time` runs the body under a name of its own.
                outer = self._cells.get(frame.path)
                continue
            cell = outer if frame.path == _TIMED else self._cells.get(frame.path)
            moved.append(_moved(frame, cell) if cell else frame)
        return tuple(moved)


def _likest(code: str, notebooks: Sequence[Notebook], number: int | None) -> _Cell | None:
    if magic := _CELL_MAGIC.match(code):
        code = ast.literal_eval(magic[1])[-1].lstrip("\n")
    ran = LINE_END.split(code)
    wanted = {line.strip() for line in ran} - {""}
    cells = [
        _Cell(notebook, position, LINE_END.split(text), ran)
        for notebook in notebooks
        for position, text in enumerate(notebook.cells, 1)
        if text and notebook.first_line(position)
    ]

    def likeness(cell: _Cell) -> tuple[int, bool, int]:
        own = {line.strip() for line in cell.lines}
        return len(wanted & own), cell.number == number, -len(own)

    best = max(cells, key=likeness, default=None)
    return best if best and likeness(best)[0] else None


def _moved(frame: TracedFrame, cell: _Cell) -> TracedFrame:
    code = "".join(cell.ran[frame.line - 1 : frame.line])
    earlier = sum(each.strip() == code.strip() for each in cell.ran[: frame.line - 1])
    alike = [n for n, each in enumerate(cell.lines, 1) if each.strip() == code.strip()]
    start = cell.notebook.first_line(cell.number) - 1
    if earlier >= len(alike):  # A line with a magic.
        line = start + min(frame.line, len(cell.lines))
        return TracedFrame(cell.notebook.path, frame.function, line, -1, line, -1)
    line = alike[earlier]
    shift = len(cell.lines[line - 1].rstrip()) - len(code.rstrip()) if frame.column >= 0 else 0
    return TracedFrame(
        cell.notebook.path,
        frame.function,
        start + line,
        frame.column + shift,
        start + line + frame.end_line - frame.line,
        frame.end_column + shift,
    )
