"""Findings below a notebook's cell: the write, the save, and each cell as the fixes leave it."""

from collections.abc import Iterator
from functools import partial
from html import escape

from rich.console import Console

from autofix.findings import Edit, Finding, Report
from autofix.report import full
from autofix.report.suggestions import fixed_text, source_of
from autofix.source.file import LINE_END

# JupyterLab's own colours suit its light and dark themes. Other front ends get the second value.
_COLOURS = {
    "red": "var(--jp-error-color1, #e5484d)",
    "yellow": "var(--jp-warn-color1, #c77c02)",
    "green": "var(--jp-success-color1, #2f9e55)",
    "blue": "var(--jp-brand-color1, #3b82f6)",
    "cyan": "var(--jp-info-color1, #0e9bb3)",
}
_PRE = "margin: 0.5em 0; white-space: pre-wrap; line-height: 1.35"
_BOX = f"border-left: 3px solid {_COLOURS['blue']}; padding: 0.2em 1em"
_CHANGED = "background: rgba(47, 158, 85, 0.22)"
_NOT_RUN = "The fix comes from reading the code, and was not run."


def as_text(report: Report) -> str:
    parts = [full.one(each, partial(source_of, report)).plain for each in report.findings]
    parts += (f"Cell {number}, fixed:\n\n{new}" for number, _, new in _fixed_cells(report))
    return "\n\n".join([*parts, *_closing(report)])


def as_html(report: Report) -> str:
    parts = [f'<pre style="{_PRE}">{_coloured(report, each)}</pre>' for each in report.findings]
    for number, old, new in _fixed_cells(report):
        kept = set(LINE_END.split(old))
        lines = (
            escape(line) if line in kept else f'<span style="{_CHANGED}">{escape(line)}</span>'
            for line in LINE_END.split(new)
        )
        code = "\n".join(lines)
        # One click selects the whole cell, ready to be copied.
        parts.append(f"<b>Cell {number}, fixed</b>")
        parts.append(f'<pre style="{_PRE}; user-select: all">{code}</pre>')
    parts += (f"<i>{escape(each)}</i>" for each in _closing(report))
    return f'<div style="{_BOX}">{"".join(parts)}</div>'


def _coloured(report: Report, finding: Finding) -> str:
    pieces = []
    for text, style, _ in full.one(finding, partial(source_of, report)).render(Console()):
        rules = ["font-weight: bold"] if style and style.bold else []
        if style and style.color and style.color.name in _COLOURS:
            rules.append(f"color: {_COLOURS[style.color.name]}")
        pieces.append(f'<span style="{"; ".join(rules)}">{escape(text)}</span>')
    return "".join(pieces)


def _fixed_cells(report: Report) -> Iterator[tuple[int, str, str]]:
    """Each cell's number, with its text before and after. Of fixes that overlap, the first."""
    edits: list[Edit] = []
    for fix in (each.fix for each in report.findings if each.fix):
        if not any(_overlap(new, old) for new in fix.edits for old in edits):
            edits += fix.edits
    for path, number in dict.fromkeys((each.path, each.cell) for each in edits):
        own = [each for each in edits if (each.path, each.cell) == (path, number)]
        if number is not None:
            source = source_of(report, own[0])
            yield number, source.text, fixed_text(source, own)


def _overlap(one: Edit, other: Edit) -> bool:
    in_one_cell = (one.path, one.cell) == (other.path, other.cell)
    return in_one_cell and one.line <= other.end_line and other.line <= one.end_line


def _closing(report: Report) -> list[str]:
    fixes = [each.fix for each in report.findings if each.fix]
    if not fixes:
        return []
    in_cells = all(edit.cell for fix in fixes for edit in fix.edits)
    step = "run the changed cell and those after it" if in_cells else "restart the kernel"
    guess = "" if all(fix.safe for fix in fixes) else " It may change how the model trains or runs."
    return [f"{_NOT_RUN}{guess} Once you have made it, {step}."]
