"""Findings below a notebook's cell: the write, the save, and each cell as the fixes leave it."""

from collections.abc import Iterable, Iterator
from functools import partial
from html import escape

from rich.console import Console
from rich.text import Text

from autofix.findings import Edit, Fix, Report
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
    parts = [each.plain for each in _findings(report)]
    parts += (f"{heading}:\n\n{new}" for heading, _, new in _fixed_cells(report))
    return "\n\n".join([*parts, *_closing(report)])


def as_html(report: Report) -> str:
    parts = [f'<pre style="{_PRE}">{_coloured(each)}</pre>' for each in _findings(report)]
    for heading, old, new in _fixed_cells(report):
        kept = set(LINE_END.split(old))
        lines = (
            escape(line) if line in kept else f'<span style="{_CHANGED}">{escape(line)}</span>'
            for line in LINE_END.split(new)
        )
        code = "\n".join(lines)
        # One click selects the whole cell, ready to be copied.
        parts.append(f"<b>{escape(heading)}</b>")
        parts.append(f'<pre style="{_PRE}; user-select: all">{code}</pre>')
    parts += (f"<i>{escape(each)}</i>" for each in _closing(report))
    return f'<div style="{_BOX}">{"".join(parts)}</div>'


def _findings(report: Report) -> list[Text]:
    return full.several(report.findings, partial(source_of, report))


def _coloured(finding: Text) -> str:
    pieces = []
    for text, style, _ in finding.render(Console()):
        rules = ["font-weight: bold"] if style and style.bold else []
        if style and style.color and style.color.name in _COLOURS:
            rules.append(f"color: {_COLOURS[style.color.name]}")
        pieces.append(f'<span style="{"; ".join(rules)}">{escape(text)}</span>')
    return "".join(pieces)


def _fixed_cells(report: Report) -> Iterator[tuple[str, str, str]]:
    """A heading, and a cell's text before and after. A loop's cell comes once for each repair."""
    plain = [each.fix for each in report.findings if each.fix and not each.fix.training]
    repairs = [fix for each in report.findings for fix in (each.fix, *each.alternatives) if fix]
    strategies = dict.fromkeys(fix.strategy for fix in repairs if fix.training)
    for strategy in strategies or [""]:
        own = [fix for fix in repairs if fix.training and fix.strategy == strategy]
        how = f" by {strategy}" if len(strategies) > 1 else ""
        for number, old, new in _edited_cells(report, [*own, *plain]):
            yield f"Cell {number}, fixed{how}", old, new


def _edited_cells(report: Report, fixes: Iterable[Fix]) -> Iterator[tuple[int, str, str]]:
    """Each cell's number, with its text before and after. Of fixes that overlap, the first."""
    edits: list[Edit] = []
    for fix in fixes:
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
