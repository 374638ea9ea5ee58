"""The frames of a traceback, as Python, IPython, pytest and rich print them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autofix.tracebacks.failure import PrintedFrame

_PYTHON = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)(?:, in +(?P<rest>\S.*))?')
_CELL = re.compile(
    r"Cell In ?\[\s*\d*\]|Input In \[\d+\]|<ipython-input-[\w-]+>|<timed exec>|\.ipynb Cell \d+"
)
_CELL_FILE = re.compile(r"ipykernel[_/]\d+/\d+\.py$|^<ipython-input|^<timed exec>|/ipython-input-")
# IPython from release 8, pytest, rich, and then IPython before 8, which gives the line later.
_FILE = re.compile(
    r"^(?:\s*File |[\s│]*)(?P<path>[^\s│][^│]*?\.py)"
    r"(?::(?P<line>\d+)(?:,? in |: |:?\s*│?\s*$)| in )"
)
_MARKED_LINE = re.compile(r"(?:^-*>|❱)\s*(?:<a [^>]*>)?(?P<line>\d+)(?:</a>)?(?P<code>.*)")
_PYTEST_LINE = re.compile(r"^>\s{3,}(?P<code>\S.*)")


def frames_in(lines: Sequence[str]) -> tuple[PrintedFrame, ...]:
    frames: list[PrintedFrame] = []
    quoted = ""  # pytest quotes the source before it says where that is.
    for line, following in _joined(lines):
        if found := _PYTHON.search(line):
            code = "" if _PYTHON.search(following) else following
            # In a paragraph, the code follows the function's name, which HTML may have swallowed.
            if re.search(r"[(=]", rest := found["rest"] or ""):
                code = rest.rstrip("^~ ")
            frames.append(PrintedFrame(_path(found["path"]), int(found["line"]), code))
        elif found := _PYTEST_LINE.match(line):
            quoted = found["code"]
        elif found := _MARKED_LINE.search(line):
            if frames:
                code = found["code"].replace("│", " ")
                frames[-1] = replace(frames[-1], line=int(found["line"]), code=code)
        elif _CELL.search(line):
            frames.append(PrintedFrame("", 0))
        elif found := _FILE.match(line):
            code = following if re.search(r":\d+: in ", line) else quoted
            frames.append(PrintedFrame(_path(found["path"]), int(found["line"] or 0), code))
            quoted = ""
    return tuple(each for each in frames if each.line)


def _joined(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each line with the next. A frame's line that a console broke is put together again."""
    whole: list[str] = []
    for line in filter(str.strip, lines):
        if whole and 'File "' in whole[-1] and not re.search(r", line \d+(, in \S|$)", whole[-1]):
            if len(whole[-1]) < 1000 and 'File "' not in line:
                whole[-1] = re.sub(r", ?line ?(\d+), ?in ?", r", line \1, in ", whole[-1] + line)
                continue
        whole.append(line)
    return zip(whole, [*whole[1:], ""], strict=False)


def _path(printed: str) -> str:
    path = re.sub(r"[\\/]+", "/", printed)
    return "" if _CELL_FILE.search(path) else path
