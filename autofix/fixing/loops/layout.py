"""Whole statements as text: their blocks, their comments, and edits that move them."""

import ast
import re

from autofix.fixing.syntax import Syntax
from autofix.index.scopes import File
from autofix.source.edits import TextEdit
from autofix.source.file import SourceFile

# A comment that heads a whole section, as opposed to the statement below it.
_BANNER = re.compile(r"([#=*~-])\1\1")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\n|\r)|[^\r\n]+")


class Layout(Syntax):
    def __init__(self, source: SourceFile, tree: ast.Module) -> None:
        super().__init__(File(source, tree))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        return self.file.block_of(statement)

    def stands_alone(self, statement: ast.stmt) -> bool:
        """No other statement shares a line with it."""
        rest = self.source.text[self.range(statement)[1] : self._end(statement)]
        return self.indentation(statement) is not None and rest.strip(" \t\r\n;")[:1] in ("", "#")

    def first_line(self, statement: ast.stmt) -> int:
        """That of the comments right above it."""
        line: int = (getattr(statement, "decorator_list", None) or [statement])[0].lineno
        comment = f"{self.indentation(statement)}#"
        floor = self._line_before(statement)
        while line - 1 > floor and self.source.line(line - 1).startswith(comment):
            if _BANNER.search(self.source.line(line - 1)):
                break
            line -= 1
        return line

    def start(self, statement: ast.stmt, comments: bool = True) -> int:
        return self.source.offset(self.first_line(statement) if comments else statement.lineno, 1)

    def lines_of(self, statement: ast.stmt, comments: bool = True) -> str:
        text = self.source.text[self.start(statement, comments) : self._end(statement)]
        return text if text.endswith(("\n", "\r")) else text + self.line_ending(1)

    def joined(self, statements: list[ast.stmt]) -> str:
        """Neighbours keep what stands between them."""
        pieces = []
        for run in self._runs(statements):
            pieces.append(self.source.text[self.start(run[0]) : self.start(run[-1])])
            pieces.append(self.lines_of(run[-1]))
        return "".join(pieces)

    def removals(self, statements: list[ast.stmt]) -> list[TextEdit]:
        """A paragraph that goes takes one of its blank lines along."""
        edits = []
        for run in self._runs(statements):
            start, end = self.start(run[0]), self._end(run[-1])
            above, below = self._blank_above(run[0]), self.blank_below(run[-1])
            if above and (below or run[-1] is self.block_of(run[-1])[-1]):
                start -= len(above)
            edits.append(TextEdit(self.source.path, start, end, ""))
        return edits

    def empties_a_block(self, statements: list[ast.stmt]) -> bool:
        """Or a notebook's cell, each of which ends in a `pass`."""
        for run in self._runs(statements):
            block = self.block_of(run[0])
            first, last = block.index(run[0]), block.index(run[-1])
            neighbours = [*block[:first][-1:], *block[last + 1 :][:1]]
            if all(isinstance(each, ast.Pass) for each in neighbours):
                return True
        return False

    def above(self, statement: ast.stmt, text: str, comments: bool = True) -> TextEdit:
        return self.insert(self.start(statement, comments), text)

    def below(self, statement: ast.stmt, text: str) -> TextEdit:
        end = self._end(statement)
        ended = self.source.text.endswith(("\n", "\r"), 0, end)
        return self.insert(end, text if ended else self.line_ending(1) + text)

    def is_set_off(self, statement: ast.stmt) -> bool:
        return bool(self._blank_above(statement))

    def blank_below(self, statement: ast.stmt) -> str:
        number = (statement.end_lineno or 0) + 1
        line = self.source.line(number) if number <= len(self.source.line_starts) else ""
        return "" if line.strip() else line

    def written(self, lines: list[str], beside: ast.stmt) -> str:
        """New code for the block of that statement. A leading tab stands for one level."""
        indentation, ending = self.indentation(beside) or "", self.line_ending(beside.lineno)
        parent = self.parent(beside)
        outer = (self.indentation(parent) if isinstance(parent, ast.stmt) else None) or ""
        level = indentation.removeprefix(outer) or "    "
        return "".join(indentation + line.replace("\t", level) + ending for line in lines)

    def shifted(self, text: str, statement: ast.stmt, beside: ast.stmt) -> str | None:
        """The statement's lines, indented for another block. None if a string would change."""
        old, new = self.indentation(statement) or "", self.indentation(beside) or ""
        strings = (n for n in ast.walk(statement) if isinstance(n, (ast.Constant, ast.JoinedStr)))
        if old != new and any(each.lineno != each.end_lineno for each in strings):
            return None
        lines: list[str] = _LINE.findall(text)
        return "".join(new + each.removeprefix(old) if each.strip() else each for each in lines)

    def _end(self, statement: ast.stmt) -> int:
        last = statement.end_lineno or statement.lineno
        return self.source.offset(last, 1) + len(self.source.line(last))

    def _line_before(self, statement: ast.stmt) -> int:
        """The last that belongs to the statement before. A script's header stays where it is."""
        block = self.block_of(statement)
        position = block.index(statement)
        if position:
            return block[position - 1].end_lineno or 0
        return getattr(self.parent(statement), "lineno", statement.lineno)

    def _blank_above(self, statement: ast.stmt) -> str:
        first = self.first_line(statement)
        line = self.source.line(first - 1) if first > 1 else "."
        return "" if line.strip() else line

    def _runs(self, statements: list[ast.stmt]) -> list[list[ast.stmt]]:
        runs: list[list[ast.stmt]] = []
        for each in statements:
            block = self.block_of(each)
            if runs and runs[-1][-1] in block[: block.index(each)][-1:]:
                runs[-1].append(each)
            else:
                runs.append([each])
        return runs
