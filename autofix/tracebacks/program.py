"""The program that failed: where its frames are in this project and its packages."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from autofix.hazard import Span
from autofix.source.errors import SourceError
from autofix.source.file import LINE_END
from autofix.source.limits import is_notebook
from autofix.source.project import Project
from autofix.tracebacks.failure import Failure, PrintedFrame

_INSTALLED = re.compile(r"(?i)/(site|dist)-packages/|/lib/python[\d.]*/|/python\d*/lib/|^<")
# Comments, strings and the space between tokens.
_NO_CODE = re.compile(
    rb"""\s++|#[^\r\n]*+|(\'\'\'|\"\"\")(?s:\\.|.)*?\1|(["'])(?:\\(?s:.)|[^\\\r\n])*?\2"""
)
_TORCH = re.compile(r"(^|/)torch/(\w*tensor\.py|autograd/|nn/|optim/|utils/|_dynamo/)")


class Line(NamedTuple):
    path: str
    number: int


Place = frozenset[Line]
"""The lines that one frame may stand for."""


def covers(span: Span | None, place: Place) -> bool:
    lines = (each.number for each in place if span and each.path == span.path)
    return span is not None and any(span.line <= each <= span.end_line for each in lines)


class Program:
    """The traceback may come from another machine, and from before the files were last edited."""

    def __init__(self, project: Project, failure: Failure) -> None:
        self._project = project
        self.failure = failure
        self._texts: dict[str, str] = {}
        self.places = self._located(failure.frames)
        """Of the frames that are the project's, outermost first."""
        self.save_places = self._located(failure.save_frames)
        self.files = {line.path for place in (*self.places, *self.save_places) for line in place}
        self.is_elsewhere = not self.places and any(map(_is_users, failure.frames))
        """The user's frames are all in files that the project lacks."""

    @cached_property
    def stack(self) -> list[Line]:
        """One line for each frame, those of installed packages too, but for torch's own."""
        places = (self._place(each) or self._installed(each) for each in self.failure.frames)
        return [min(each) for each in places if each]

    @property
    def last_package_frame(self) -> PrintedFrame | None:
        """If the traceback ends in a package that is not torch."""
        last = next((f for f in reversed(self.failure.frames) if not _TORCH.search(f.path)), None)
        return last if last and in_package(last.path) and not self._place(last) else None

    def _installed(self, frame: PrintedFrame) -> Place:
        """The project's environment may have another release of the package."""
        inner = "" if _TORCH.search(frame.path) else in_package(frame.path)
        paths = [os.path.join(each, *inner.split("/")) for each in self._project.environment.paths]
        paths = list(filter(os.path.isfile, paths))[:1] if inner else []
        ranked = [(0, abs(each.number - frame.line), each) for each in self._quoted(frame, paths)]
        return _best(ranked if frame.code.strip() else [(0, 0, Line(p, frame.line)) for p in paths])

    def text(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = ""
            with suppress(SourceError):
                self._texts[path] = self._project.read(path).text
        return self._texts[path]

    def _located(self, frames: Sequence[PrintedFrame]) -> list[Place]:
        return [place for frame in frames if (place := self._place(frame))]

    def _place(self, frame: PrintedFrame) -> Place:
        if _TORCH.search(frame.path):
            return frozenset()
        parts = frame.path.lower().split("/")
        named = [p for p in self._project.files if os.path.basename(p).lower() == parts[-1]]
        depths = {p: _shared_ending(p.lower().split(os.sep), parts) for p in named}
        if (here := os.path.abspath(frame.path)) in depths:
            depths[here] += 1
        # A package's `trainer.py` is the project's only if the project is that package.
        likely = [p for p in named if depths[p] > 1 or _is_users(frame)]
        if likely:
            quoted = self._quoted(frame, likely)
            ranked = [(-depths[e.path], abs(e.number - frame.line), e) for e in quoted]
            if not ranked and (not frame.code.strip() or max(depths.values()) > 1):
                ranked = [(-depths[p], 0, Line(p, frame.line)) for p in likely]
            return _best(ranked)
        if not _is_users(frame):
            return frozenset()
        # A cell has no path, and a scheduler may run a copy of a script under another name.
        ranked = []
        for path, number in self._quoted(frame, self._project.files):
            span = Span(path, number, 1, number, 1)
            distance = abs(self._project.read(path).locate(span, path).line - frame.line)
            if not frame.path or not distance:
                is_cell = is_notebook(path) or path.startswith("<")
                ranked.append((int(is_cell == bool(frame.path)), distance, Line(path, number)))
        return _best(ranked)

    def _quoted(self, frame: PrintedFrame, paths: Sequence[str]) -> Iterator[Line]:
        """The lines that read as the frame's code does."""
        quoted = "".join(frame.code.split())
        last_word = "".join(re.findall(r"[^\W_]+", frame.code)[-1:])
        for path in paths if quoted else ():
            if last_word in (text := self.text(path)):
                for number, line in enumerate(LINE_END.split(text), 1):
                    code = "".join(line.split())
                    if code == quoted or (len(code) > 8 and quoted.endswith(code)):
                        yield Line(path, number)
                    elif number == frame.line and (words := _letters(code)):
                        if _letters(quoted).endswith(words):  # Markdown swallows `*` and `_`.
                            yield Line(path, number)


def code_of(project: Project, path: str) -> bytes:
    """A file's names, numbers and operators, to size it up without parsing it."""
    return _NO_CODE.sub(b"", project.words.data(path))


def in_package(path: str) -> str:
    """The part of a path after `site-packages`. Empty if there is none."""
    _, *inner = re.split(r"(?i)/(?:site|dist)-packages/", path)
    return "".join(inner[-1:])


def _letters(code: str) -> str:
    return "".join(filter(str.isalnum, code))


def _is_users(frame: PrintedFrame) -> bool:
    return not _INSTALLED.search(frame.path) and not _TORCH.search(frame.path)


def _best(ranked: Sequence[tuple[int, int, Line]]) -> Place:
    return frozenset(each[2] for each in ranked if each[:2] == min(ranked)[:2])


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, reversed(first), reversed(second))))
