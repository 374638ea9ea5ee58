"""Find the in-place error in a log, among other output and the output of other processes."""

import codecs
import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import BinaryIO, cast

from autofix.tracebacks.failure import Failure, another_error, failure_in
from autofix.tracebacks.frames import frames_in

# How far before its message a traceback may begin, and `detect_anomaly`'s before that.
MAX_LINES_BEFORE = 5000
MAX_LINES_OF_MESSAGE = 8
MAX_LINE_LENGTH = 200_000
MAX_FRAME_LINE_LENGTH = 2000
_ESCAPES = re.compile(
    r"(?:\x1b|\\u001b|\\x1b|\^\[|\ufffd|␛)(?:\[[0-9;?]*[A-Za-z]|\]8;[^\x1b]*\x1b\\)"
)
# What torchrun, srun, mpirun, Ray and Docker Compose put before each line of a process.
_PROCESS = re.compile(
    r"\[(?:rank|default)\s?\d+\]: ?|^\s*\d+: |^\[\d+,\d+\]<std\w+>:|^\([^()]*pid=\d+[^()]*\) "
    r"|^[\w.-]+[-_]\d+ +\| "
)
_TIME = re.compile(r"^\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?Z?\]? ")
_MESSAGE_START = re.compile(r"one of the var|leaf [Vv]ar|Output \d+ of|A view was|has been modif")
_ERROR = re.compile(r"\b\w*(?:Error|Exception): .*")
_HEADER = re.compile(r"Traceback \(most recent call last\)|^_{3,} .* _{3,}$")
_FORWARD_HEADER = re.compile(r"Error detected in \S+|Traceback of forward call that caused")
_FORWARD_END = re.compile(r"\(Triggered internally|Previous calculation|\(function |\(print_stack")
_PYTEST_PLACE = re.compile(r"\S+\.py:\d+: \w+Error$")
# What no earlier release of torch prints.
_SINCE = (
    ((2, 9), r"which is output \d+ of (?!\S*(Backward|::))\w+,"),
    ((2, 2), r"_engine_run_backward"),
    ((1, 10), r"Calls into the C\+\+ engine|(AsStrided|Sigmoid|Tanh|Softmax|Exp)Backward0"),
)

Line = tuple[str, str]
"""The process that printed it, if the log says, and its text."""


def read_file(source: BinaryIO) -> Failure:
    """In UTF-8, or in the UTF-16 that PowerShell redirects to. Raises `TracebackError`."""
    stream = io.BufferedReader(cast(io.RawIOBase, source))
    is_wide = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    text = io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", "replace")
    try:
        return _last_failure(iter(partial(text.readline, MAX_LINE_LENGTH), ""))
    finally:
        text.detach()
        stream.detach()


def read_text(text: str) -> Failure:
    return _last_failure(io.StringIO(text, None))


def _last_failure(printed: Iterable[str]) -> Failure:
    """A later run's error replaces an earlier one's, unless it says less, as a summary does."""
    window: deque[str] = deque(maxlen=MAX_LINES_BEFORE)
    padded = chain(_unescaped(printed), [""] * MAX_LINES_OF_MESSAGE)
    failures: deque[list[str]] = deque(maxlen=64)
    due: deque[int] = deque()
    last_error = ""
    for number, line in enumerate(padded):
        window.append(line[:MAX_FRAME_LINE_LENGTH])
        if "Error" in line and (error := _ERROR.search(_ESCAPES.sub("", window[-1]))):
            last_error = error[0]
        if ("ar" in line or "view" in line or "modif" in line) and _MESSAGE_START.search(line):
            due.append(number + MAX_LINES_OF_MESSAGE)
        if due and due[0] == number:
            due.popleft()
            failures.append(list(window))
    found = [failure for lines in reversed(failures) if (failure := _failure(lines))]
    if not found:
        raise another_error(last_error.strip())
    return max(found, key=lambda each: (bool(each.frames), each.node is not None or each.at_write))


def _unescaped(printed: Iterable[str]) -> Iterator[str]:
    """A notebook's outputs and a JSON log hold a traceback as strings."""
    for line in (each.replace("\xa0", " ") for each in printed):  # As copied from a web page.
        if not line.lstrip().startswith(("{", '"')):
            yield line.rstrip("\r\n")
            continue
        for string in re.findall(r'"(?:[^"\\]|\\.)*+"', line):
            try:
                yield from json.loads(string).splitlines()
            except ValueError:
                yield string


def _failure(printed: list[str]) -> Failure | None:
    """The message begins `MAX_LINES_OF_MESSAGE` lines before the end."""
    tagged = list(map(_tagged, printed))
    start = len(tagged) - MAX_LINES_OF_MESSAGE - 1
    own = tagged[start][0], ""
    before, after = ([t for p, t in part if p in own] for part in (tagged[:start], tagged[start:]))
    message = [re.sub(r"^E\s", "", each) for each in after]
    ending = next((n for n, each in enumerate(message[1:], 1) if _ERROR.search(each)), None)
    failure = failure_in("".join(message[:ending]))
    if failure is None:
        return None
    header = _last(_HEADER, before, default=-1)
    places = [each for each in after if _PYTEST_PLACE.match(each)][:1]
    earlier_error = _last(_ERROR, before[header + 1 :], default=-1) if header < 0 else -1
    lines = [*before[max(header, earlier_error) + 1 :], *places]
    text = "\n".join([*lines, *message])
    return replace(
        failure,
        frames=frames_in(lines),
        save_frames=frames_in(_forward_call(before[: max(header, 0)], after)),
        oldest_release=next((first for first, sign in _SINCE if re.search(sign, text)), (1, 9)),
    )


def _forward_call(before: list[str], message: list[str]) -> list[str]:
    """The lines that `detect_anomaly` printed for this error, and not for an earlier run's."""
    if "Hint:enableanomaly" in "".join("".join(message).split()):
        return []
    lines = before[_last(_FORWARD_HEADER, before, default=len(before)) + 1 :]
    end = next((n for n, each in enumerate(lines) if _FORWARD_END.search(each)), len(lines))
    return [] if any(map(_HEADER.search, lines[:end])) else lines[:end]


def _last(pattern: re.Pattern[str], lines: list[str], default: int) -> int:
    return next((n for n in reversed(range(len(lines))) if pattern.search(lines[n])), default)


def _tagged(printed: str) -> Line:
    text = _TIME.sub("", _ESCAPES.sub("", printed))
    processes = [each[0] for each in _PROCESS.finditer(text)]
    ranks = re.findall(r"\d+", "".join(processes))
    return "".join(ranks[-1:]), _PROCESS.sub("", text)
