"""Edit a call's arguments with libcst, which knows the commas and parentheses that `ast` drops."""

import ast

import libcst
from libcst.metadata import MetadataWrapper, PositionProvider

from autofix.portable.keywords import without_async_names
from autofix.source.edits import TextEdit
from autofix.source.file import SourceFile


class ParsedCall:
    def __init__(self, source: SourceFile, call: ast.Call) -> None:
        start, end = source.offsets(source.span(call))
        # In parentheses, it may span lines at any indentation.
        self._source, self._offset = source, start - 1
        self._text = without_async_names(f"({source.text[start:end]})")
        self._wrapper = MetadataWrapper(libcst.parse_module(self._text), unsafe_skip_copy=True)
        line = libcst.ensure_type(self._wrapper.module.body[0], libcst.SimpleStatementLine)
        value = libcst.ensure_type(line.body[0], libcst.Expr).value
        self._call = libcst.ensure_type(value, libcst.Call)

    def with_keyword(self, keyword: str) -> TextEdit:
        """A trailing comma or comment comes to follow the new argument."""
        (new,) = libcst.ensure_type(libcst.parse_expression(f"f({keyword})"), libcst.Call).args
        arguments = list(self._call.args)
        if arguments:
            last = arguments.pop()
            ending = {"comma": last.comma, "whitespace_after_arg": last.whitespace_after_arg}
            new, value = new.with_changes(**ending), last.value
            if isinstance(value, libcst.GeneratorExp) and not value.lpar:
                value = value.with_changes(lpar=[libcst.LeftParen()], rpar=[libcst.RightParen()])
            arguments.append(libcst.Arg(value, last.keyword, last.equal, star=last.star))
        return self._edit_to(self._call.with_changes(args=[*arguments, new]))

    def without(self, inside: int) -> TextEdit:
        """The argument at that offset. Comments stay, and one on a line of its own takes that."""
        source, text = self._source, self._source.text
        ranges = [self._range(each) for each in self._call.args]
        position = next(n for n, (start, end) in enumerate(ranges) if start <= inside < end)
        start, end = ranges[position]
        joins_the_last = position > 0 and "#" not in text[ranges[position - 1][1] : start]
        if isinstance(self._call.args[position].comma, libcst.Comma):
            after = text.index(",", end) + 1
            line, column = source.position(after)
            first = source.offset(source.position(start)[0], 1)
            rest = source.line(line)[column - 1 :]
            if not text[first:start].strip() and not rest.strip():
                return TextEdit(source.path, first, after + len(rest), "")
            if position + 1 < len(ranges) or not joins_the_last:
                return TextEdit(source.path, start, after + len(rest) - len(rest.lstrip(" ")), "")
        return TextEdit(source.path, ranges[position - 1][1] if joins_the_last else start, end, "")

    def _edit_to(self, call: libcst.Call) -> TextEdit:
        """Of the part that differs, so that other fixes can edit the rest."""
        old, new = self._text, self._wrapper.module.code_for_node(call)
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        start, end = self._offset + head, self._offset + len(old) - tail
        return TextEdit(self._source.path, start, end, new[head : len(new) - tail])

    def _range(self, argument: libcst.Arg) -> tuple[int, int]:
        """With its own parentheses, and without its comma."""
        positions, piece = self._wrapper.resolve(PositionProvider), SourceFile("", self._text)
        ends = positions[argument].start, positions[(argument.value, *argument.value.rpar)[-1]].end
        start, end = (self._offset + piece.offset(each.line, each.column + 1) for each in ends)
        return start, end


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))
