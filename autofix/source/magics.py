"""IPython's additions to Python, masked so that all other code keeps its line and column."""

import re

from autofix.source.lexer import logical_line_end

# These run their body in the notebook's own namespace. `%%timeit` and `%%python` do not.
_PYTHON_BODIES = frozenset({"time", "capture", "prun", "debug", "autofix", "pyspark", "local"})
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?(?:\r\n|\n|\r))*+[ \t]*(%%(\w*)[^\r\n]*)")
_TARGETS = r"""(?:(?:\[(?:'[^'\r\n]*'|"[^"\r\n]*")\]|[\w.,*()\[\] \t])++=[ \t]*+)"""
_TIMED = re.compile(rf"([ \t]*+)({_TARGETS}?)(%time[ \t]+)(?=[\w(\[])")
_COMPOUND = re.compile(r"(?:for|while|with|if|async)\b")
# As copied from a console: `>>> ` and `... `, or `In [1]: ` and `   ...: `.
_FIRST_PROMPT = re.compile(r"\s*(?:>>>|In \[\d+\]:)(?!\S)")
_PROMPTS = re.compile(r"(?m)(?:^|(?<=\r))[ \t]*(?:>>>|In \[\d+\]:|\.\.\.:?)(?!\S)")
# Without their `%`, these are magics as long as what follows is not Python.
_AUTOMAGICS = (
    "pip|conda|mamba|cd|ls|ll|cat|cp|mv|rm|mkdir|rmdir|env|run|load_ext|reload_ext|autoreload|"
    "matplotlib|timeit|history|tensorboard|config|set_env|store|reset|who|whos|pylab"
)
_MAGIC = re.compile(
    rf"""([ \t]*+)
    (?: (?P<assignment>{_TARGETS})[%!]
      | [%!?] | [/,;](?=\w)
      | [\w.*\[\]]+\?\??[ \t]*(?![^\r\n])
      | (?:{_AUTOMAGICS})[ \t]+(?!(?:if|in|is|and|or|not)\b)(?:[\w~$]|[-./]+(?![= \t]))
    ) (?:\\(?:\r\n|\n|\r)|[^\r\n])*+""",
    re.VERBOSE,
)
_BREAKS = re.compile(r"\r\n|\n|\r")
_UNKNOWN = "get_ipython()"


def has_prompts(cell: str) -> bool:
    return bool(_FIRST_PROMPT.match(cell))


def python_of(cell: str) -> str | None:
    """None if a cell magic hands the cell to something other than this notebook's Python."""
    if has_prompts(cell):
        cell = _PROMPTS.sub(lambda prompt: " " * len(prompt[0]), cell)
    while (header := _CELL_MAGIC.match(cell)) is not None:
        if header[2] not in _PYTHON_BODIES:
            return None
        cell = f"{cell[: header.start(1)]}#{cell[header.start(1) + 1 :]}"
    pieces, position = [], 0
    while position < len(cell):
        timed = _TIMED.match(cell, position)
        if timed and not timed[2] and (keyword := _COMPOUND.match(cell, timed.end())):
            # Nothing can stand before a compound statement, so its keyword moves forward.
            pieces.append(timed[1] + keyword[0] + " " * len(timed[3]))
            position = keyword.end()
        elif timed:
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
