"""How the harness runs both versions of a loop, and what it saw on the way."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Tuple

from autofix.portable.comparing.record import LoopRecord
from autofix.portable.protocol import Frame
from autofix.portable.syntax.outline import Condition

Position = Tuple[str, int, int]
# For each call under way, outermost first: the keys of its expression and of its statement.
Site = Tuple[Tuple[int, int], ...]


@dataclass(frozen=True)
class LoopPlan:
    entry: Frame
    """The script, or the function that is called over and over."""
    stubs: bool
    """Small stubs take the place of layers, data and whatever fails."""
    forced: frozenset[Condition] = frozenset()
    models: frozenset[str] = frozenset()
    """The names of the unresolved values that have weights."""
    updates: frozenset[int] = frozenset()
    """The statements that update weights by hand."""
    is_brief: bool = False
    """The run is long, so a loop around the training loop is not repeated."""
    seed: int = 0
    counts_paths: bool = False
    repeated: frozenset[int] = frozenset()
    """The calls that draw the same noise each time, since one version makes them more often."""
    varied: frozenset[Site] | None = None
    """If given, no other site draws fresh noise."""


@dataclass
class Trace:
    record: LoopRecord = field(default_factory=LoopRecord)
    ran: Counter[Position] = field(default_factory=Counter)
    afterwards: set[Position] = field(default_factory=set)
    """The statements that did not run until training was over."""
    outcomes: set[Condition] = field(default_factory=set)
    updates: set[int] = field(default_factory=set)
    draws: list[Site] = field(default_factory=list)
    late_draws: dict[Site, bool] = field(default_factory=dict)
    """The sites that drew once training had started, and whether in a layer, as dropout does."""
    effects: Counter[str] = field(default_factory=Counter)
    """The calls out of the project that were made for their effect, by name."""
    constants: Counter[tuple[Position, int]] = field(default_factory=Counter)
    """By statement and its key, the passes through a model that no backward pass came back to."""
    differentiated: set[int] = field(default_factory=set)
    """The keys of the statements with a pass that one did come back to."""
    looks: dict[int, list[tuple[str, int]]] = field(default_factory=dict)
    """By call stack, the weights read outside the graph, with how many steps or passes they had."""
    undefined: set[str] = field(default_factory=set)
    failures: set[int] = field(default_factory=set)
    """The keys of the statements that failed, and were skipped."""
    called: set[str] = field(default_factory=set)
    unpaired: set[str] = field(default_factory=set)
    """The names of the unresolved values that were called, and of those that stepped."""
    layers: set[str] = field(default_factory=set)
    """The names of those that a module holds and calls."""
    was_cut: bool = False
    """A loop was left before its end."""
    unaveraged: set[str] = field(default_factory=set)
    """The keys of the weights that were stepped with a gradient that ranks would not share."""
    confines_shards: bool = False
    """A backward pass was given `inputs` while a model was sharded."""
    guessed: bool = False
    """A stub may pass on a gradient that the real thing would not."""


class Finished(BaseException):
    """Ends a run that has done its training."""


class Stopped(BaseException):
    """Ends a run. Not an Exception, so that the user's handlers let it through."""
