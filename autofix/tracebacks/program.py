"""The program that failed: where its frames are in this project, and which files it can run."""

import os
import re
from collections import defaultdict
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
_TORCH = re.compile(r"(^|/)torch/(\w*tensor\.py|autograd/|nn/|optim/|utils/|_dynamo/)")
_IMPORT = re.compile(
    r"(?m)^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|(?:[^\n#;\\]|\\\r?\n)*)"
)
# Text that can load a module, or pick a class, by a name that only a run knows.
_LOADS_BY_NAME = re.compile(
    r"import_module|__import__|spec_from_file|\bimp\.load|run_path|(?<![.\w])exec\(|%run\b|"
    r"instantiate|locate\(|(torch|pickle|hub)\.load\(|trust_remote_code|LightningCLI"
)
_PICKS_BY_NAME = re.compile(
    r"getattr\((?!\s*(torch|nn|F|optim|args|cfg|config)\b)|(?<![.\w])(eval|globals|vars)\(|"
    r"__dict__|__subclasses__|@[\w.]*(?i:regist)"
)


class Line(NamedTuple):
    path: str
    number: int


Place = frozenset[Line]
"""The lines that one frame may stand for."""


def covers(span: Span | None, place: Place) -> bool:
    return span is not None and any(
        each.path == span.path and span.line <= each.number <= span.end_line for each in place
    )


class Program:
    """The traceback may come from another machine, and from before the files were last edited."""

    def __init__(self, project: Project, failure: Failure) -> None:
        self._project = project
        self._texts: dict[str, str] = {}
        self.places = self._located(failure.frames)
        """Of the frames that are the project's, outermost first."""
        self.save_places = self._located(failure.save_frames)
        self.files = {line.path for place in (*self.places, *self.save_places) for line in place}
        self.is_elsewhere = not self.places and any(map(_is_users, failure.frames))
        """The user's frames are all in files that the project lacks."""

    @cached_property
    def imported(self) -> set[str]:
        """The files of the frames and all that they import, taken generously."""
        modules = defaultdict(list)
        for path in self._project.files:
            folder, name = os.path.split(os.path.splitext(path)[0])
            modules[os.path.basename(folder) if name == "__init__" else name].append(path)
        found, pending = set(self.files), list(self.files)
        while pending:
            importer = pending.pop()
            for parts in _imports(self.text(importer)):
                for path in _closest(modules.get(parts[-1], []), parts):
                    if path not in found:
                        found.add(path)
                        pending.append(path)
        return found

    @cached_property
    def loads_by_name(self) -> bool:
        return any(_LOADS_BY_NAME.search(self.text(path)) for path in self.imported)

    @cached_property
    def picks_by_name(self) -> bool:
        return any(_PICKS_BY_NAME.search(self.text(path)) for path in self.imported)

    def uses(self, name: str) -> bool:
        """Whether the imported code names a class or function, other than to define it."""
        name = re.escape(name)
        use = re.compile(
            rf"(?m)^(?![ \t]*(?:from|import|#)).*?(?<!class )(?<!def )(?<!super\()\b{name}\b"
        )
        renamed = re.compile(rf"\b{name} as ")
        texts = (text for text in map(self.text, self.imported) if name in text)
        return any(use.search(text) or renamed.search(text) for text in texts)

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
            ranked = [
                (-depths[p], abs(n - frame.line), Line(p, n))
                for p, n in self._quoted(frame, likely)
            ]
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
        last_word = "".join(re.findall(r"\w+", frame.code)[-1:])
        for path in paths if quoted else ():
            if last_word in (text := self.text(path)):
                for number, line in enumerate(LINE_END.split(text), 1):
                    code = "".join(line.split())
                    if code == quoted or (len(code) > 8 and quoted.endswith(code)):
                        yield Line(path, number)


def _is_users(frame: PrintedFrame) -> bool:
    return not _INSTALLED.search(frame.path) and not _TORCH.search(frame.path)


def _best(ranked: Sequence[tuple[int, int, Line]]) -> Place:
    return frozenset(each[2] for each in ranked if each[:2] == min(ranked)[:2])


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, reversed(first), reversed(second))))


def _imports(text: str) -> Iterator[list[str]]:
    """Each dotted name that may be a module, and the packages above it."""
    for package, names in _IMPORT.findall(text):
        for name in re.findall(r"(?:^|[(,])[\s\\]*([\w.*]+)", re.sub(r"#.*", "", names)):
            parts = [each for each in f"{package}.{name}".split(".") if each]
            yield from (parts[:n] for n in range(1, len(parts) + 1))


def _closest(paths: list[str], parts: list[str]) -> list[str]:
    """Of the modules of one name, those whose folders fit the dotted name best."""
    modules = {p: re.sub(r"(.__init__)?\.\w+$", "", p).split(os.sep) for p in paths}
    depths = {path: _shared_ending(module, parts) for path, module in modules.items()}
    return [path for path in paths if depths[path] == max(depths.values())]
