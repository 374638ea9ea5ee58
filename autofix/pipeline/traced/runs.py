"""The runs of one command on different sets of edits, and which fix changes what it computes."""

import os
from bisect import bisect_left
from dataclasses import dataclass

from autofix.pipeline.inspection import Inspection
from autofix.pipeline.plan import Repair, edits_of
from autofix.pipeline.scheduler import Progress
from autofix.probe.events import CaptureTarget, Request
from autofix.source.edits import TextEdit
from autofix.tracing import launcher
from autofix.tracing.command import Command
from autofix.tracing.comparison import Agreement, agreement


@dataclass(frozen=True, slots=True)
class Judgement:
    agreement: Agreement
    culprit: Repair | None = None


class Runs:
    def __init__(self, read: Inspection, command: Command, progress: Progress) -> None:
        self.read, self.command, self._progress = read, command, progress
        self._done: dict[tuple[frozenset[TextEdit], bool], launcher.Run] = {}

    def of(self, edits: list[TextEdit], repeat: bool = False) -> launcher.Run:
        """Remembered. `repeat` asks for a second run of the same code."""
        key = frozenset(edits), repeat
        if key not in self._done:
            self._done[key] = self._launch(edits, ())
        return self._done[key]

    def capturing(self, targets: tuple[CaptureTarget, ...]) -> launcher.Run:
        """A new run of the code as it is."""
        run = self._launch([], targets)
        self._done[frozenset(), (frozenset(), False) in self._done] = run
        return run

    def judge(self, needed: list[Repair], judged: list[Repair]) -> Judgement:
        """The reference has only the `needed` fixes, without which the command cannot go on.

        The tracer hands backward the values as they were saved, so it has the right gradients.
        """
        base = edits_of(needed)

        def with_first(count: int) -> Agreement:
            changed = self.of(base + edits_of(judged[:count]))
            return agreement(self.of(base), changed, lambda: self.of(base, repeat=True))

        whole = with_first(len(judged))
        if whole.change is None:
            return Judgement(whole)
        harmless = bisect_left(
            range(1, len(judged)), True, key=lambda n: bool(with_first(n).change)
        )
        return Judgement(with_first(harmless + 1), judged[harmless])

    def _launch(self, edits: list[TextEdit], targets: tuple[CaptureTarget, ...]) -> launcher.Run:
        self._progress("Running the command", 0, 1)
        texts = self.read.finder.texts_after(edits) if edits else {}
        request = Request(
            targets=targets,
            root=self.read.project.root,
            texts={os.path.realpath(path): text for path, text in texts.items()},
            comparable=True,
        )
        return self.command.run(request)
