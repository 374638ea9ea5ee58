"""An analyst's process: pickled calls on standard input, their results on standard output."""

import contextlib
import os
import pickle
import queue
import threading
import time
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autofix.analysis.driver.files import internal_error
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.limits import MAX_LOADED_TEXT
from autofix.config.environments import choose_environment
from autofix.config.settings import FILE, Settings, SettingsError, load_settings
from autofix.index.project import ParsedFiles
from autofix.lsp.document_view import DocumentView
from autofix.lsp.exchange import (
    Diagnosis,
    Problem,
    Remedies,
    Replacement,
    Ruling,
    Stamp,
    Trial,
    View,
    stamp_of,
)
from autofix.lsp.overlay import EditedProject, KeptData
from autofix.lsp.rulings import Rulings
from autofix.pipeline.inspection import Inspection, inspect
from autofix.source.discovery import project_root
from autofix.source.file import SourceError
from autofix.source.notebook import Notebook
from autofix.verify.client import Worker

_NO_FILE_HAS_THIS: Stamp = (-1, -1)


@dataclass(frozen=True, slots=True)
class _Latest:
    inspection: Inspection
    inspected: DocumentView
    diagnosis: Diagnosis


class Analyst:
    """Each call carries its whole view, so any analyst can answer it, a new one included."""

    def __init__(self) -> None:
        self._parsed: ParsedFiles = {}
        self._kept = KeptData()
        self._latest: _Latest | None = None
        self._workers: dict[str | None, Worker] = {}

    def preview(self, view: View, rulings: tuple[Ruling, ...]) -> tuple[Problem, ...]:
        """What the document alone shows, corrected by what its callers showed before."""
        try:
            settings = _settings_for(view)
            if settings.excludes(view.path):
                return ()
            alone = self._inspect(view, settings, alone=True)
            hazards = Rulings(alone.project, rulings).applied_to(alone.analysis.hazards)
            self._forget_trees(alone)
            return DocumentView(view, alone.with_hazards(hazards)).problems
        except (SettingsError, SourceError):
            return ()  # The diagnosis complains, if there is cause to.

    def diagnose(self, view: View, rulings: tuple[Ruling, ...] = ()) -> Diagnosis:
        """What `check` finds, and the rulings that take the place of these."""
        diagnosis = self._diagnose(view)
        if self._latest is None or view.path in self._latest.inspection.analysis.errors:
            return replace(diagnosis, rulings=rulings)
        inspection = self._latest.inspection
        alone = self._inspect(view, inspection.settings, alone=True).analysis.hazards
        refined, source = inspection.analysis.hazards, inspection.project.pin(view.path)
        earlier = Rulings(inspection.project, rulings)
        renewed = earlier.renewed(alone, refined)
        if isinstance(source, Notebook) and source.skipped:
            renewed += earlier.undecided([*alone, *refined])
        return replace(diagnosis, rulings=tuple(renewed))

    def _inspect(self, view: View, settings: Settings, alone: bool = False) -> Inspection:
        project = EditedProject(view, self._kept)
        return inspect(project, [view.path], parsed=self._parsed, settings=settings, alone=alone)

    def _forget_trees(self, inspection: Inspection) -> None:
        if sum(len(text) for text, _ in self._parsed.values()) > MAX_LOADED_TEXT:
            for path in self._parsed.keys() - inspection.analysis.inputs:
                del self._parsed[path]

    def _diagnose(self, view: View) -> Diagnosis:
        self._latest = None
        started = time.time_ns()
        configs = [str(folder / FILE) for folder in Path(view.path).parents]
        try:
            settings = _settings_for(view)
            configs += filter(None, [settings.baseline])
            if settings.excludes(view.path):
                return Diagnosis(stamps=_stamps(configs, started))
            inspection = self._inspect(view, settings)
            inspected = DocumentView(view, inspection)
        except (SettingsError, SourceError) as error:
            return Diagnosis(stamps=_stamps(configs, started), complaint=str(error))
        analysis = inspection.analysis
        # Code that does not parse is being typed, and other tools point that out.
        failure = analysis.errors.get(view.path, "")
        internal = view.path in analysis.crashed
        diagnosis = Diagnosis(
            inspected.problems,
            _stamps([*configs, *analysis.inputs - {view.path}], started),
            frozenset(name for each in analysis.outcomes for name in _awaiting_callers(each)),
            f"{os.path.basename(view.path)}: {failure}" if internal else None,
        )
        self._latest = _Latest(inspection, inspected, diagnosis)
        self._forget_trees(inspection)
        return diagnosis

    def remedies(self, view: View, keys: list[str]) -> list[Remedies]:
        latest = self._current(view)
        return [latest.inspected.remedies(key) if latest else Remedies() for key in keys]

    def fix_all(self, view: View, cell: int | None) -> tuple[Replacement, ...]:
        latest = self._current(view)
        return latest.inspected.fix_all(cell) if latest else ()

    def verify(self, view: View, key: str) -> Trial:
        """The only call that runs the user's code."""
        latest = self._current(view)
        if latest is None:
            return Trial(None, held_back="the finding is gone")
        settings = latest.inspection.settings
        python = choose_environment(settings, project_root(view.path)).python
        worker = self._workers.setdefault(python, Worker(python))
        trial = latest.inspected.trial(key, worker, settings.budget)
        if trial.verification and trial.verification.status == "unverified":
            # A worker remembers that torch is missing, which the user may be about to mend.
            self._workers.pop(python).close()
        return trial

    def close(self) -> None:
        for worker in list(self._workers.values()):
            worker.close()

    def _current(self, view: View) -> _Latest | None:
        latest = self._latest
        if not latest or latest.inspected.view != view or latest.diagnosis.changed_on_disk():
            self._diagnose(view)
        return self._latest


def _settings_for(view: View) -> Settings:
    """Also enters its folder, from which paths are shown."""
    with contextlib.suppress(OSError):
        os.chdir(view.folder)
    return load_settings(os.path.dirname(view.path))


def _awaiting_callers(outcome: Outcome) -> list[str]:
    return [*[outcome.entry_point] * outcome.needs_callers, *outcome.open_functions]


def _stamps(paths: Iterable[str], started: int) -> dict[str, Stamp]:
    """A file written since the analysis started may have been read before that."""
    stamps = {path: stamp_of(path) for path in paths}
    now = time.time_ns()
    return {
        path: _NO_FILE_HAS_THIS if stamp and started <= stamp[0] <= now else stamp
        for path, stamp in stamps.items()
    }


def main() -> None:
    # A rule that prints must not garble the replies, and the worker must not inherit either pipe.
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    analyst = Analyst()
    waiting: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()

    def listen() -> None:
        """Ends the process, busy or not, once the server closes the pipe or dies."""
        try:
            while True:
                waiting.put(pickle.load(calls))
        finally:
            analyst.close()
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        method, arguments = waiting.get()
        reply: tuple[Any, str | None]
        try:
            reply = getattr(analyst, method)(*arguments), None
        except Exception as error:
            traceback.print_exc()
            reply = None, internal_error(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
