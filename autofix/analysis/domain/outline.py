"""Read a file a second time without the bodies of its classes, and parse each when it is needed."""

import ast
from dataclasses import dataclass

from autofix.source.file import SourceFile


@dataclass(slots=True)
class Outline:
    """What is remembered of a file once its tree is gone."""

    digest: int
    bodies: dict[int, tuple[int, int]]
    """The first and last line of each top-level class's body, by the line of the class."""
    assignments: list[int] | None = None
    """See assignment_lines.py."""


def outline_of(source: SourceFile, tree: ast.Module) -> Outline:
    bodies = {}
    for each in tree.body:
        if type(each) is ast.ClassDef:
            first = (getattr(each.body[0], "decorator_list", None) or each.body)[0]
            if _starts_its_line(source, first):
                bodies[each.lineno] = first.lineno, each.end_lineno or first.lineno
    return Outline(hash(source.text), bodies)


def _starts_its_line(source: SourceFile, node: ast.stmt | ast.expr) -> bool:
    before = source.line(node.lineno)[: node.col_offset]
    is_continued = source.line(max(node.lineno - 1, 1)).rstrip().endswith("\\")
    return before.strip() == ("@" if isinstance(node, ast.expr) else "") and not is_continued


def without_bodies(source: SourceFile, outline: Outline) -> tuple[ast.Module, int]:
    """The tree with `pass` for each body, and how much text that took."""
    pieces: list[str] = []
    line = 1
    for first, last in outline.bodies.values():
        pieces += source.lines(line, first - 1), " pass", "\n" * (last - first + 1)
        line = last + 1
    if line <= len(source.line_starts):
        pieces.append(source.lines(line, len(source.line_starts)))
    text = "".join(pieces)
    tree = source.with_text(text).parse()
    for each in tree.body:
        if type(each) is ast.ClassDef and each.lineno in outline.bodies:
            each.end_lineno = outline.bodies[each.lineno][1]
            each.end_col_offset = len(source.line(each.end_lineno).encode(errors="replace"))
    return tree, len(text)


def fill(kind: ast.ClassDef, source: SourceFile, outline: Outline) -> int:
    """Give the class its body. Returns how much text that took."""
    first, last = outline.bodies[kind.lineno]
    text = source.lines(first, last)
    padded = "\n" * (first - 2) + "class _:\n" + text
    whole = source.with_text(padded).parse().body[0]
    assert isinstance(whole, ast.ClassDef)
    kind.body, kind.end_col_offset = whole.body, whole.end_col_offset
    return len(text)
