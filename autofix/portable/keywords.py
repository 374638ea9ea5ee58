"""`async` as a name, as in `.cuda(async=True)`, which Python has refused since 3.7."""

import re

_AS_A_NAME = re.compile(r"\basync\b(?![ \t\\\r\n]+(?:def|for|with)\b)")
ASYNC_NAME = "ASYNC"


def without_async_names(text: str) -> str:
    """Text of the same length that today's parsers take."""
    return _AS_A_NAME.sub(ASYNC_NAME, text)
