"""`primaryLocationLineHash`, the one fingerprint that GitHub code scanning reads.

It is the value that the `upload-sarif` action would fill in, so alerts that were uploaded through
the action keep their identity.
"""

import re

from autofix.source.file import LINE_END

_WINDOW, _BASE, _END = 100, 37, "\uffff"


def line_hash(text: str, line: int) -> str:
    """Of the 100 UTF-16 units from the line's start, blanks aside, and which such line it is."""
    lines = [_units(re.sub(r"[ \t]", "", each)) for each in LINE_END.split(text)]
    units = "\n".join(lines) + _END + "\0" * _WINDOW
    windows, start = [], 0
    for each in lines[:line]:
        windows.append(units[start : start + _WINDOW])
        start += len(each) + 1
    value = 0
    for unit in windows[-1]:
        value = (value * _BASE + ord(unit)) % 2**64
    return f"{value:x}:{windows.count(windows[-1])}"


def _units(text: str) -> str:
    encoded = memoryview(text.encode("utf-16", "surrogatepass")[2:])
    return text if text.isascii() else "".join(map(chr, encoded.cast("H")))
