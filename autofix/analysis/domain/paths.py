"""Which branches lead here: tests, path conditions, and the merging of what branches did.

Both sides of an undecided test run, one after the other, each under a path condition. A save and a
write are paired only when their path conditions can hold together.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from autofix.analysis.domain.values import (
    ALWAYS,
    FROZEN,
    Choice,
    Const,
    Mutable,
    PathCondition,
    Site,
    Value,
)
from autofix.analysis.limits import MAX_ALTERNATIVES, MAX_PATH_CONDITION, MAX_UNUSUAL

Slot = tuple[Mutable, Any]


@dataclass(slots=True)
class Condition:
    site: Site
    option: str | None
    default: bool | None


def compatible(first: PathCondition, second: PathCondition) -> bool:
    if len(first) > len(second):
        first, second = second, first
    for literal in first:  # noqa: SIM110  (hot, and twice as fast as `all`)
        if -literal in second:
            return False
    return True


class Paths:
    def __init__(self) -> None:
        self.path_condition: PathCondition = ALWAYS
        self.conditions: dict[int, Condition] = {}
        self.implied: dict[int, PathCondition] = {}
        self.unusual: set[int] = set()  # Literals that go against a default.
        self.spelled_out: set[int] = set()  # Literals that say no more than those they imply.
        self.tests: list[tuple[Site, int]] = []
        self.clock = 1
        self.fork_began = 0  # Containers born before this must have their changes undone.
        self.trail: list[tuple[Mutable, Any, Value | None]] = []
        """What each store replaced, so that a branch can be undone."""

    def condition(self, site: Site, option: str | None, default: bool | None) -> int:
        # 0 and 1 are taken: a test's result is a bool or a literal.
        literal = len(self.conditions) + 2
        self.conditions[literal] = Condition(site, option, default)
        if default is not None:
            self.unusual.add(-literal if default else literal)
        return literal

    def default(self, literal: int) -> bool | None:
        default = self.conditions[abs(literal)].default
        return default if default is None or literal > 0 else not default

    def spell_out(self, literal: int, parts: PathCondition) -> None:
        self.implied[literal] = parts | {literal}
        self.spelled_out.add(literal)
        self.unusual.discard(literal)

    def path_condition_of(self, literal: int) -> PathCondition:
        return self.implied.get(literal) or frozenset((literal,))

    def settle(self, literal: int) -> int:
        """True or False if the current path condition decides the literal, else the literal."""
        path_condition = self.path_condition
        if not path_condition:
            return literal
        holds, fails = self.implied.get(literal), self.implied.get(-literal)
        if literal in path_condition or (fails and not compatible(fails, path_condition)):
            return True
        return (
            compatible(holds, path_condition) if holds else -literal not in path_condition
        ) and literal

    def store(self, owner: Mutable, key: Any, value: Value) -> None:
        if owner.born < self.fork_began:
            if owner.born == FROZEN:
                return
            slots = owner.slots
            self.trail.append((owner, key, slots[key] if type(slots) is list else slots.get(key)))
        owner.slots[key] = value

    def undo(self, mark: int) -> dict[Slot, Value]:
        """Take back what was stored since the mark, and return it."""
        changes: dict[Slot, Value] = {}
        trail = self.trail
        while len(trail) > mark:
            owner, key, old = trail.pop()
            slots = owner.slots
            if key < len(slots) if type(slots) is list else key in slots:
                changes.setdefault((owner, key), slots[key])
                if old is None:
                    del slots[key]
                else:
                    slots[key] = old
        return changes

    def live(self, choice: Choice) -> list[tuple[PathCondition, Value]]:
        path_condition = self.path_condition
        if not path_condition:
            return choice.alternatives
        return [each for each in choice.alternatives if compatible(each[0], path_condition)]

    def followed(self, choice: Choice) -> list[tuple[PathCondition, Value]]:
        """The live alternatives, less those that need a second option to leave its default."""
        live, outer = self.live(choice), self.path_condition
        if len(live) < 2 or self.unusual.isdisjoint(outer):
            return live
        return [each for each in live if self.unusual.isdisjoint(each[0] - outer)] or live

    def join(self, alternatives: Iterable[tuple[PathCondition, Value]]) -> Value | None:
        """None if no alternative can occur."""
        merged: dict[object, tuple[PathCondition, Value]] = {}
        for path_condition, value in alternatives:
            parts = value.alternatives if type(value) is Choice else ((ALWAYS, value),)
            for inner, part in parts:
                if inner and not compatible(inner, path_condition):
                    continue
                whole = path_condition | inner if inner else path_condition
                key = _identity(part) if type(part) is Const else part
                merged[key] = (whole & merged[key][0] if key in merged else whole, part)
        kept = list(merged.values())
        if len(kept) < 2:
            return None if not kept else Choice(kept) if kept[0][0] else kept[0][1]
        unusual = self.unusual
        if len(kept) == 2 and len(kept[0][0]) + len(kept[1][0]) < 6:
            swapped = not unusual.isdisjoint(kept[0][0]) and unusual.isdisjoint(kept[1][0])
            return Choice(kept[::-1] if swapped else kept)
        # A path that leaves too many defaults would never be reported.
        kept = [each for each in kept if len(each[0] & unusual) <= MAX_UNUSUAL] or kept
        kept.sort(key=lambda each: (len(each[0] & unusual), len(each[0]) > 4 and len(each[0])))
        return Choice([(self.shortened(g), v) for g, v in kept[:MAX_ALTERNATIVES]])

    def shortened(self, path_condition: PathCondition) -> PathCondition:
        """Long path conditions keep their departures from the defaults, and their newest tests."""
        if len(path_condition) <= MAX_PATH_CONDITION:
            return path_condition
        return (path_condition & self.unusual).union(
            sorted(path_condition, key=abs)[-MAX_PATH_CONDITION // 2 :]
        )


def _identity(value: Const) -> object:
    if value.site is None and type(value.value) is not slice:
        return type(value.value), value.value
    return value
