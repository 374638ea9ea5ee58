"""Find the operands with which an essential statement runs, one failing expression at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Dict, NamedTuple, Tuple

import torch

from autofix.worker.stubs import guesses
from autofix.worker.stubs.guesses import WIDTH, Shape
from autofix.worker.stubs.objects import LayerStub, mask, positions
from autofix.worker.syntax.operands import Part

# A statement's place, and the text of one of its parts.
Slot = Tuple[str, int, str]
MAX_TRIALS = 150  # For one expression.


class Recipe(NamedTuple):
    kind: str
    detail: Any = None


RESOLVED = Recipe("resolved")
"""The layer or function that the analysis found to be called there."""
_Trial = Dict[int, Recipe]


def make(recipe: Recipe, inputs: guesses.Inputs) -> Any:
    kind, detail = recipe
    if kind == "tensor":
        return inputs.tensor(detail)
    if kind == "list":
        return [inputs.tensor(detail), inputs.tensor(detail)]
    if kind == "guess":
        return inputs.argument(detail)
    if kind == "layer":
        return LayerStub()
    if kind in ("mask", "positions"):
        return mask(detail) if kind == "mask" else positions(detail)
    return detail


class OperandSearch:
    """One execution of a statement, over as many tries as it takes."""

    def __init__(self, key: tuple[str, int], parts: tuple[Any, ...]) -> None:
        self.key = key
        self.parts = [Part(*each) for each in parts]
        self.begun: list[int] = []
        self.values: dict[int, Any] = {}
        self.variables: dict[str, Any] | None = None
        """As they were when the statement first failed."""
        self.tried: set[str] = set()
        self.retrying = False
        self.error: BaseException | None = None
        self._stuck_at = -1
        self._trials: Iterator[_Trial] = iter(())
        self._before: dict[Slot, Recipe] = {}

    def keep(self, shared: set[str]) -> None:
        """Never replace one of these variables, if the write may go through it."""
        for number, part in enumerate(self.parts):
            if part.written and part.text in shared:
                self.parts[number] = part._replace(replaceable=False)

    def advance(
        self, substitutes: dict[Slot, Recipe], shape: Shape, callees: Mapping[str, object]
    ) -> bool:
        """After a failure, put the next trial into `substitutes`. False if there is none."""
        failed = self.begun[-1] if self.begun else len(self.parts) - 1
        if failed > self._stuck_at:
            self._stuck_at, self._before = failed, self._own(substitutes)
            trials = self._trials_at(failed, shape, callees, dict(self.values))
            self._trials = itertools.islice(trials, MAX_TRIALS)
        for place in self._own(substitutes):
            del substitutes[place]
        substitutes.update(self._before)
        trial = next(self._trials, None)
        for number, recipe in (trial or {}).items():
            substitutes[(*self.key, self.parts[number].text)] = recipe
            self.tried.add(self.parts[number].text)
        return trial is not None

    def _own(self, substitutes: Mapping[Slot, Recipe]) -> dict[Slot, Recipe]:
        return {place: recipe for place, recipe in substitutes.items() if place[:2] == self.key}

    def _trials_at(
        self, failed: int, shape: Shape, callees: Mapping[str, object], values: Mapping[int, Any]
    ) -> Iterator[_Trial]:
        """Other operands, so that the expression itself still runs; then something in its place."""
        part = self.parts[failed]
        tensors = [each for each in reversed(list(values.values())) if torch.is_tensor(each)]
        shapes = list(dict.fromkeys([*(tuple(each.shape) for each in tensors), shape]))[:3]

        def recipes(number: int) -> list[Recipe]:
            own = self.parts[number]
            if own.text in callees:
                return [RESOLVED] if callees[own.text] and own.replaceable else []
            return _recipes(own, shapes, shape) if own.replaceable else []

        def suspicion(number: int) -> tuple[bool, bool]:
            own = self.parts[number]
            is_sound = torch.is_tensor(values.get(number)) or callable(values.get(number))
            return own.written and is_sound, own.role == "callee" or is_sound

        operands = sorted((n for n in reversed(part.operands) if n in values), key=suspicion)
        itself = [{failed: recipe} for recipe in recipes(failed)]
        harmless = [n for n in operands if not suspicion(n)[0] and self.parts[n].role != "callee"]
        is_a_lookup = part.role in ("attribute", "callee") and not part.written
        yield from itself if is_a_lookup or part.text in callees else ()
        yield from ({n: recipe} for n in harmless for recipe in recipes(n))
        yield from itself if not part.written else ()
        for one, other in itertools.combinations(harmless[:3], 2):
            pairs = itertools.product(recipes(one)[:4], recipes(other)[:4])
            yield from ({one: first, other: second} for first, second in pairs)
        yield from ({n: recipe} for n in operands if n not in harmless for recipe in recipes(n))
        alike = [n for n in operands if torch.is_tensor(values[n]) and self.parts[n].replaceable]
        yield dict.fromkeys(alike, Recipe("tensor", shape))
        yield from itself if part.written else ()
        # Last, the tensors deeper in the statement, which decide how many pieces a split gives.
        pieces = part.unpacked or 1
        others = [(pieces, *shape), (*shape[:-1], pieces), (*shape[:-1], pieces * WIDTH), shape]
        others += [(WIDTH,) * rank for rank in (4, 3, 2)]
        deepest = [
            n
            for n, value in values.items()
            if torch.is_tensor(value)
            and self.parts[n].replaceable
            and values.keys().isdisjoint(self.parts[n].operands)
        ]
        yield from (dict.fromkeys(deepest, Recipe("tensor", each)) for each in others if deepest)


def _recipes(part: Part, shapes: list[Shape], usual: Shape) -> list[Recipe]:
    """The likeliest first. A scalar fits wherever tensors broadcast, in every round of a loop."""
    if part.role == "callee":
        return [Recipe("layer")]
    masks = [Recipe("mask", each) for each in shapes]
    numbers = [Recipe("constant", each) for each in (1, 2, -1, WIDTH)]
    if part.role == "index":
        indices = [Recipe("positions", (2,)), numbers[0]]
        return [*masks, *indices] if "mask" in part.name else [*indices, *masks]
    tensors = [Recipe("tensor", each) for each in (shapes[0], (), *shapes[1:])]
    ranks = [Recipe("tensor", (WIDTH,) * rank) for rank in (3, 4, 2, 5, 1)]
    named = [Recipe("guess", part.name)] * (not guesses.is_data(part.name))
    indices = [Recipe("positions", each) for each in shapes]
    others = [*indices, Recipe("list", shapes[0]), Recipe("list", usual)]
    last = [Recipe("constant", None), Recipe("constant", True), Recipe("layer")]
    return list(dict.fromkeys([*named, *tensors, *masks, *numbers, *others, *ranks, *last]))
