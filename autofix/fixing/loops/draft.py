"""A version of the project after some rewrites, with the trace of its training loop."""

from collections.abc import Iterable
from functools import cached_property

from autofix.analysis.driver.engine import interpreting
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.selection.definitions import Definitions
from autofix.analysis.training.clashes import Clash, clashes_of
from autofix.analysis.training.observed import ObservedLoop
from autofix.analysis.training.trace import AbstractTrace
from autofix.analysis.training.tracing import TracingInterpreter, record
from autofix.fixing.loops.layout import Layout
from autofix.index.project import ParsedFiles
from autofix.source.edits import TextEdit, by_file, edited
from autofix.source.limits import is_notebook
from autofix.source.project import Project

_INSERTED = -1


class Draft:
    def __init__(
        self,
        project: Project,
        start: Outcome,
        parsed: ParsedFiles,
        observed_loops: tuple[ObservedLoop, ...] = (),
        changed: dict[str, tuple[str, list[int]]] | None = None,
    ) -> None:
        self.project, self.start, self.parsed = project, start, parsed
        self.observed_loops = observed_loops
        # For each file: its text, and where each character stood in the text as it was read.
        self._changed = changed or {}
        self.texts = {path: text for path, (text, _) in self._changed.items()}
        self._modules = Modules(project.with_texts(self.texts) if changed else project, parsed)
        self._layouts: dict[str, Layout] = {}

    @cached_property
    def _recorded(self) -> TracingInterpreter:
        with interpreting():
            for path in self.texts:
                self._modules.load(path)
            definitions = Definitions(self._modules.load(self.start.path))
            callees = frozenset(self.start.callees)
            return record(
                self._modules, definitions, self.start.entry_point, callees, self.observed_loops
            )

    @property
    def trace(self) -> AbstractTrace:
        """Raises `SourceError` if the text does not parse."""
        return self._recorded.trace

    @cached_property
    def clashes(self) -> list[Clash]:
        return clashes_of(self._recorded)

    def layout_of(self, path: str) -> Layout:
        if path not in self._layouts:
            module = self._modules.load(path)
            self._layouts[path] = Layout(module.source, module.tree)
        return self._layouts[path]

    def after(self, edits: Iterable[TextEdit]) -> "Draft":
        changed = dict(self._changed)
        for path, ordered in by_file(edits).items():
            text = self.texts.get(path) or self.project.pin(path).text
            origins = list(changed[path][1] if path in changed else range(len(text)))
            for edit in reversed(ordered):
                origins[edit.start : edit.end] = [_INSERTED] * len(edit.text)
            changed[path] = edited(text, ordered), origins
        return Draft(self.project, self.start, self.parsed, self.observed_loops, changed)

    def original_line(self, path: str, line: int) -> int:
        """For a line that a rewrite made: the next one that was there before."""
        if path not in self._changed:
            return line
        origins, source = self._changed[path][1], self.project.pin(path)
        later = origins[self.layout_of(path).source.offset(line, 1) :]
        return source.position(next((n for n in later if n != _INSERTED), len(source.text)))[0]

    def edits(self) -> tuple[TextEdit, ...]:
        """All the rewrites so far, against the text as it was read."""
        found = []
        for path, (text, origins) in self._changed.items():
            expected, inserted = 0, ""
            size = len(self.project.pin(path).text)
            for character, origin in zip([*text, ""], [*origins, size], strict=True):
                if origin == _INSERTED:
                    inserted += character
                    continue
                if inserted or origin != expected:
                    found.append(self._within_cell(TextEdit(path, expected, origin, inserted)))
                expected, inserted = origin + 1, ""
        return tuple(found)

    def _within_cell(self, edit: TextEdit) -> TextEdit:
        """A cell's last line has no ending, so an edit of it takes that of the line before."""
        text = self.project.pin(edit.path).text
        if not is_notebook(edit.path) or not text.startswith("\npass\n", edit.end - 1):
            return edit
        ending = "\r\n" if text.endswith("\r\n", 0, edit.start) else "\n"
        rotated = (ending + edit.text).removesuffix(ending)
        return TextEdit(edit.path, edit.start - len(ending), edit.end - len(ending), rotated)
