"""IPython's additions to Python, masked so that all other code keeps its line and column."""

import re

from autofix.source.lexer import logical_line_end

# These run their body in the notebook's own namespace. `%%timeit` and `%%python` do not.
_PYTHON_BODIES = frozenset({"time", "capture", "prun", "debug", "autofix"})
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?(?:\r\n|\n|\r))*+[ \t]*(%%(\w*)[^\r\n]*)")
_TARGETS = r"(?:[\w.,()\[\] \t]++=[ \t]*+)"
_TIMED = re.compile(rf"([ \t]*+)({_TARGETS}?)(%time[ \t]+)(?=[\w(\[])")
# Without their `%`, these are magics as long as what follows is not Python.
_AUTOMAGICS = "pip|conda|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|autoreload|matplotlib"
_MAGIC = re.compile(
    rf"""([ \t]*+)
    (?: (?P<assignment>{_TARGETS})[%!]
      | [%!?]
      | [\w.*\[\]]+\?\??[ \t]*(?![^\r\n])
      | (?:{_AUTOMAGICS})[ \t]+(?!(?:if|in|is|and|or|not)\b)(?:[\w~$]|[-./]+(?![= \t]))
    ) (?:\\(?:\r\n|\n|\r)|[^\r\n])*+""",
    re.VERBOSE,
)
_BREAKS = re.compile(r"\r\n|\n|\r")
_UNKNOWN = "get_ipython()"


def python_of(cell: str) -> str | None:
    """None if a cell magic hands the cell to something other than this notebook's Python."""
    header = _CELL_MAGIC.match(cell)
    if header is not None:
        if header[2] not in _PYTHON_BODIES:
            return None
        cell = f"{cell[: header.start(1)]}#{cell[header.start(1) + 1 :]}"
    pieces, position = [], 0
    while position < len(cell):
        if timed := _TIMED.match(cell, position):
            filler = "" if timed[2] else "pass;"
            pieces.append(timed[1] + timed[2] + filler.ljust(len(timed[3])))
            position = timed.end()
        elif magic := _MAGIC.match(cell, position):
            statement = magic["assignment"] + _UNKNOWN if magic["assignment"] else "pass"
            pieces.append(magic[1] + statement + "".join(_BREAKS.findall(magic[0])))
            position = magic.end()
        end = logical_line_end(cell, position)
        pieces.append(cell[position:end])
        position = end
    return "".join(pieces)
