"""Follow places in a file from an earlier text to the present one."""

import ast
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property

from autofix.hazard import Span
from autofix.source.file import LINE_END, SourceFile

_Node = ast.expr | ast.stmt | ast.keyword


class Movement:
    """Told from the two texts, since editors need not send their edits and notebooks move cells."""

    def __init__(self, old: SourceFile, new: SourceFile) -> None:
        self._old, self._new = old, new
        self._before, self._after = LINE_END.split(old.text), LINE_END.split(new.text)

    def span(self, span: Span) -> Span:
        """Code that was deleted is placed where it stood."""
        start = self._position(span.line, span.column)
        return Span(span.path, *start, *max(start, self._position(span.end_line, span.end_column)))

    def write(self, span: Span) -> Span | None:
        """Where a write or its flag is now. None if it is gone, or no longer writes that way."""
        old, new, moved = self._old, self._new, self.span(span)
        row, is_kept = self._row(span.line - 1)
        if is_kept and old.lines(span.line, span.end_line) == new.lines(moved.line, moved.end_line):
            return moved
        starting = _starting_on(self._old_tree, range(span.line - 1, span.line))
        nodes = [each for each in starting if old.span(each) == span]
        if not nodes:
            return moved if is_kept else None
        form, text = _form(nodes[-1]), old.excerpt(span)

        def alike(tree: ast.Module, rows: range) -> list[_Node]:
            return [each for each in _starting_on(tree, rows) if _form(each) == form]

        def likeness(each: Span) -> tuple[float, int]:
            ratio = SequenceMatcher(None, text, new.excerpt(each)).ratio()
            return ratio, -abs(each.column - moved.column)

        found = alike(self._new_tree, range(row, row + is_kept))
        is_equal, old_rows, new_rows = self._block(span.line - 1)
        if not found and not is_equal:
            # If the changed lines lost no such write, this one is among them.
            nearby = alike(self._new_tree, new_rows)
            found = nearby if len(nearby) >= len(alike(self._old_tree, old_rows)) else []
        return max(map(new.span, found), key=likeness, default=None)

    @cached_property
    def _old_tree(self) -> ast.Module:
        return self._old.parse()

    @cached_property
    def _new_tree(self) -> ast.Module:
        return self._new.parse()

    @cached_property
    def _blocks(self) -> list[tuple[bool, range, range]]:
        """Runs of old rows and new rows, and whether they differ in indentation at most."""
        before, after = ([line.strip() for line in each] for each in (self._before, self._after))
        # Most edits are in one place, and difflib is slow on what lies around it.
        head = _shared_start(before, after)
        tail = _shared_start(before[head:][::-1], after[head:][::-1])
        old, new = range(head, len(before) - tail), range(head, len(after) - tail)
        middle = SequenceMatcher(None, before[head : old.stop], after[head : new.stop])
        return [
            (True, range(head), range(head)),
            *((tag == "equal", old[a:b], new[c:d]) for tag, a, b, c, d in middle.get_opcodes()),
            (True, range(old.stop, len(before)), range(new.stop, len(after))),
        ]

    def _block(self, row: int) -> tuple[bool, range, range]:
        return next(each for each in self._blocks if row in each[1])

    def _row(self, row: int) -> tuple[int, bool]:
        """Where a line is now, counted from 0, and whether it is still there."""
        is_equal, old, new = self._block(row)
        if is_equal:
            return new[old.index(row)], True
        line = self._before[row].strip()
        added = (each for is_equal, _, rows in self._blocks if not is_equal for each in rows)
        if pasted := [each for each in added if self._after[each].strip() == line]:
            return min(pasted, key=lambda each: abs(each - new.start)), True
        if len(old) == len(new):
            return new[old.index(row)], True
        rows = {self._after[each].strip(): each for each in new}
        if close := get_close_matches(line, rows, n=1, cutoff=0.4):
            return rows[close[0]], True
        return min(new.start, len(self._after) - 1), False

    def _position(self, line: int, column: int) -> tuple[int, int]:
        row, _ = self._row(line - 1)
        before, after = self._before[line - 1], self._after[row]
        if after.endswith(rest := before[column - 1 :]) and not after.startswith(before):
            return row + 1, len(after) - len(rest) + 1
        return row + 1, max(1, min(column + _indent(after) - _indent(before), len(after) + 1))


def _shared_start(first: list[str], second: list[str]) -> int:
    limit = min(len(first), len(second))
    return next((row for row in range(limit) if first[row] != second[row]), limit)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _starting_on(tree: ast.AST, rows: range) -> list[_Node]:
    """Outermost first."""
    found, pending = [], [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, _Node) and node.lineno - 1 in rows:
            found.append(node)
        if not isinstance(node, ast.stmt) or (
            node.lineno <= rows.stop and rows.start < (node.end_lineno or node.lineno)
        ):
            pending += ast.iter_child_nodes(node)
    return found


def _form(node: ast.AST) -> object:
    """What makes a node write in place, whatever its operands are."""
    match node:
        case ast.Assign(targets):
            return ast.Assign, [type(each) for each in targets]
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name), arguments, keywords):
            flags = [each.value for each in keywords if each.arg == "inplace"]
            is_on = any(getattr(each, "value", None) is True for each in (*arguments, *flags))
            return name, is_on, any(each.arg == "out" for each in keywords)
        case ast.keyword(name, value):
            return name, _form(value)
        case ast.Constant(bool(value)):
            return value
    return type(node)
