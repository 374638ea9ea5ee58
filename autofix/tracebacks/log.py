"""Find autograd's error in a log, among other output and the output of other processes."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import BinaryIO, cast

from autofix.tracebacks import exports
from autofix.tracebacks.failure import Failure, TracebackError, another_error, failure_in
from autofix.tracebacks.frames import frames_in

# How far before its message a traceback may begin, and `detect_anomaly`'s before that.
MAX_LINES_BEFORE = 5000
MAX_LINES_OF_MESSAGE = 8
MAX_LINE_LENGTH = 20_000_000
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
_MESSAGE_START = re.compile(
    r"RuntimeError:.{0,30}$|one of the var|leaf [Vv]ar|Output \d+ of|has been modif"
    r"|[Aa] view (was|of a)"
    r"|Trying to back|unsupported op|Inplace update|Inference tensors|element \d+ of tensors"
)
_LIKE_A_FRAME = re.compile(r"\.py\W{1,12}line\W{0,6}\d")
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
    padded = chain(exports.printed_lines(printed), [""] * MAX_LINES_OF_MESSAGE)
    failures: deque[list[str]] = deque(maxlen=64)
    due: deque[int] = deque()
    last_error, has_frames = "", False
    for number, line in enumerate(padded):
        window.append(line[:MAX_FRAME_LINE_LENGTH])
        if "Error" in line and (error := _ERROR.search(_ESCAPES.sub("", window[-1]))):
            last_error = error[0]
        has_frames = has_frames or (".py" in line and bool(_LIKE_A_FRAME.search(window[-1])))
        if _MESSAGE_START.search(window[-1]):
            due.append(number + MAX_LINES_OF_MESSAGE)
        if due and due[0] == number:
            due.popleft()
            failures.append(list(window))
    found = [failure for lines in reversed(failures) if (failure := _failure(lines))]
    if not found:
        raise another_error(last_error.strip())
    best = max(found, key=lambda each: (bool(each.frames), each.node is not None or each.at_write))
    return replace(best, lost_frames=has_frames and not best.frames)


def _failure(printed: list[str]) -> Failure | None:
    """The message begins `MAX_LINES_OF_MESSAGE` lines before the end."""
    if (column := exports.of_a_table(printed)) is not None:
        with suppress(TracebackError):
            return _last_failure(column)
    tagged = list(map(_tagged, printed))
    start = len(tagged) - MAX_LINES_OF_MESSAGE - 1
    own = tagged[start][0], ""
    before, after = ([t for p, t in part if p in own] for part in (tagged[:start], tagged[start:]))
    before, message = _without_prefix(before, after)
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


def _without_prefix(before: list[str], after: list[str]) -> tuple[list[str], list[str]]:
    """What stands before the error's name may stand before every line, with other numbers."""
    named = (_ERROR.search(each) for each in (after[0], *reversed(before[-MAX_LINES_OF_MESSAGE:])))
    prefix = next((found.string[: found.start()].rstrip() for found in named if found), "")
    pattern = re.compile(re.sub(r"\d+", r"\\d+", re.escape(prefix)) + " ?")

    def bare(line: str) -> str:
        return line[found.end() :] if prefix and (found := pattern.match(line)) else line

    # pytest marks the message alone, and its frames are told by their first column.
    return before if prefix == "E" else list(map(bare, before)), list(map(bare, after))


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
