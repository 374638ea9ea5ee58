"""Two versions of a file, with their lines numbered as the rows of a side-by-side diff."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from autofix.portable.protocol import Text
from autofix.portable.syntax.outline import outline_of
from autofix.portable.syntax.trees import FUNCTIONS, header_lines
from autofix.source.file import LINE_END, SourceFile


@dataclass(frozen=True, slots=True)
class ChangedLine:
    """A statement that must be run, since one version lacks it."""

    row: int
    line: int
    added: bool
    function: str
    """The qualified name of the one that it is in; empty outside any."""
    first_row: int
    """That of the function's first statement, in the old version."""


@dataclass(frozen=True, slots=True)
class Pair:
    before: Text
    after: Text
    changes: list[ChangedLine]
    differs: bool
    """In more than comments and layout."""
    rows: frozenset[int]
    """Those that differ."""


def pair(before: SourceFile, after: SourceFile) -> Pair:
    """Raises SourceError if either does not parse."""
    trees = before.parse(), after.parse()
    old, new = LINE_END.split(before.text), LINE_END.split(after.text)
    rows: tuple[list[int], list[int]] = [], []
    changed: set[int] = set()
    row = 1
    for tag, *ends in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        sizes = ends[1] - ends[0], ends[3] - ends[2]
        for own, size in zip(rows, sizes, strict=True):
            own += range(row, row + size)
        changed.update(range(row, row + max(sizes)) if tag != "equal" else ())
        row += max(sizes)
    differs = ast.dump(trees[0]) != ast.dump(trees[1])
    olds, news = (list(_statements(tree)) for tree in trees)
    starts = {name: rows[0][node.lineno - 1] for node, name in reversed(olds)}
    changes: dict[int, ChangedLine] = {}
    for added, statements in ((True, news), (False, olds)):
        for node, name in statements if differs else ():
            own = [rows[added][n - 1] for n in header_lines(node)]
            touched = [each for each in own if each in changed]
            if touched and (added or changes.keys().isdisjoint(touched)):
                # A decorator runs with its definition, whose line is the one that is watched.
                row = max(touched[0], rows[added][node.lineno - 1])
                change = ChangedLine(row, node.lineno, added, name, starts.get(name, 0))
                changes.setdefault(change.row, change)
    texts = Text(before.text, rows[0]), Text(after.text, rows[1])
    return Pair(*texts, [*changes.values()], differs, frozenset(changed))


def _statements(tree: ast.Module) -> Iterator[tuple[ast.stmt, str]]:
    """Each with the qualified name of the outermost function around it."""
    for each in outline_of("", tree):
        functions = (s.defines for s in each.enclosing if isinstance(s.node, FUNCTIONS))
        yield each.node, next(functions, "")
