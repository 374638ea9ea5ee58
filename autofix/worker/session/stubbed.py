"""The tensors that went into code which did not run, or came out of it.

A stub saves nothing, but what it stands for may save its inputs or its result. So a fix that still
writes to one of them has not been seen to cure the error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch

from autofix.portable.syntax.trees import Place
from autofix.worker.session.interception import unseen
from autofix.worker.session.results import RunFacts
from autofix.worker.session.writes import memory_of
from autofix.worker.stubs.marks import marked


class Stubbed:
    def __init__(self, facts: RunFacts, places: Callable[[], Iterator[Place]]) -> None:
        """`places` gives the user's lines that are running, innermost first."""
        self._facts, self._places = facts, places
        # By their memory. The tensors stay alive, so that no other gets their addresses.
        self._results: dict[int | None, torch.Tensor] = {}
        self._saved: dict[int | None, tuple[torch.Tensor, Place]] = {}

    def note_call(self, saved: list[torch.Tensor], result: object = None) -> None:
        """Of code that does not run, with what it may save."""
        with unseen():
            if isinstance(result, torch.Tensor):
                self._results[memory_of(result)] = marked(result)
            for each in saved if torch.is_grad_enabled() else ():
                self._saved.setdefault(memory_of(each), (each, next(self._places(), ("", 0))))

    def note_layer(self, inputs: list[torch.Tensor], result: torch.Tensor) -> None:
        self._facts.guessed_lines.update(list(self._places()) or [("", 0)])
        self.note_call([*inputs, result], result)

    def note_write(self, target: torch.Tensor, place: Place) -> None:
        memory = memory_of(target)
        if memory in self._results:
            self._facts.on_stubs.add(place)
        if memory is not None and memory in self._saved:
            self._facts.hidden_saves.setdefault(place, self._saved[memory][1])

    def note_copy(self, source: torch.Tensor) -> None:
        if memory_of(source) in self._results:
            self._facts.guessed_lines.update(self._places())

    def end_pass(self) -> None:
        self._saved.clear()
