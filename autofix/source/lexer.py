"""Just enough of the tokens to tell code from strings and comments, in text that may not parse."""

import re
from collections.abc import Iterator

TOKEN = re.compile(
    r"""
    (?P<comment>\#[^\r\n]*)
    | (?P<string>
        '''(?:[^\\']|\\.|'(?!''))*+(?:''')?
        | \"\"\"(?:[^\\"]|\\.|"(?!""))*+(?:\"\"\")?
        | '(?:[^\\'\r\n]|\\\r\n|\\.)*+'?
        | "(?:[^\\"\r\n]|\\\r\n|\\.)*+"?
    )
    | (?P<continuation>\\(?:\r\n|\n|\r))
    | (?P<open>[(\[{])
    | (?P<close>[)\]}])
    | (?P<newline>\r\n|\n|\r)
    """,
    re.VERBOSE | re.DOTALL,
)


def comments(text: str) -> Iterator[re.Match[str]]:
    return (token for token in TOKEN.finditer(text) if token.lastgroup == "comment")


def logical_line_end(text: str, start: int) -> int:
    """Just past the line ending that closes the statement which begins at `start`."""
    depth = 0
    for token in TOKEN.finditer(text, start):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if token.lastgroup == "newline" and depth <= 0:
            return token.end()
    return len(text)
