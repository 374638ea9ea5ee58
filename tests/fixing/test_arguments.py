"""Adding a keyword to a call, however it is laid out."""

import ast

import pytest

from autofix.fixing.arguments import ParsedCall
from autofix.source.edits import edited
from autofix.source.file import SourceFile


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(k=1)"),
        ("f((a), *b)", "f((a), *b, k=1)"),
        ("f(a for a in b)", "f((a for a in b), k=1)"),
        ("f(\r\n    (a  # (\r\n),  # )\r\n)", "f(\r\n    (a  # (\r\n), k=1,  # )\r\n)"),
        ("é.f(\n  a=é  # last\n)", "é.f(\n  a=é, k=1  # last\n)"),
    ],
)
def test_the_keyword_is_the_last_argument(before, after):
    call = ast.parse(before).body[0].value
    assert edited(before, [ParsedCall(SourceFile("", before), call).with_keyword("k=1")]) == after
