"""All that a rule needs from autofix. Rules are found through the `autofix.rules` entry point."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from autofix.hazard import Hazard

__all__ = ["Hazard", "Rule", "Strategy", "overwrites", "quoted", "saved_tensor"]

Strategy = Literal[
    "out-of-place",
    "drop-inplace",
    "masked-fill",
    "index-fill",
    "where",
    "clone",
    "clone-at-save",
    "single-views",
    "no-grad",
    "plain-buffer",
    "keep-buffers",
    "switch-off-inplace",
    "clone-source",
    "clone-expanded",
    "detach-view",
    "no-inference",
    "detach-input",
    "one-pass",
    "retain-graph",
    "stack",
    "reorder",
    "recompute",
    "detach-state",
]
# The one that changes training least comes first.
LOOP_STRATEGIES: tuple[Strategy, ...] = (
    "detach-input", "one-pass", "reorder", "detach-state", "retain-graph", "recompute",
)  # fmt: skip
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**", "matmul": "@", "mod": "%",
    "floordiv": "//", "getitem": "[]", "setitem": "[] =",
}  # fmt: skip
_MAX_QUOTED = 48


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    code: str
    name: str
    page: str
    """Markdown. Its first line is the summary."""
    matches: Callable[[Hazard], bool]
    message: Callable[[Hazard], str]
    fixes: tuple[Strategy, ...] = ()
    """Tried in this order."""
    unsafe_fixes: tuple[Strategy, ...] = ()
    """Those that settle a question of intent, and so need `--unsafe-fixes`."""
    advice: str = ""
    """Shown when there is no safe fix."""

    @property
    def summary(self) -> str:
        return self.page.partition("\n")[0]


def quoted(text: str) -> str:
    """Source text for a message: one line, of bounded length, in backticks."""
    line = " ".join(text.split())
    return f"`{line if len(line) <= _MAX_QUOTED else line[: _MAX_QUOTED - 3] + '...'}`"


def operation_name(name: str) -> str:
    bare = name.strip("_")
    symbol = _OPERATORS.get(bare) or _OPERATORS.get(bare[1:])
    return f"`{symbol if name.startswith('__') and symbol else name}`"


def saved_tensor(hazard: Hazard) -> str:
    """For instance "the result of `sigmoid`"."""
    if not hazard.saves:
        return "a saved tensor"
    save = hazard.saves[0]
    role = {"output": "the result", "input": "an input", "weight": "a weight"}[save.role]
    return f"{role} of {operation_name(save.operation)}"


def overwrites(hazard: Hazard) -> str:
    """The usual message."""
    return f"{quoted(hazard.write.text)} overwrites {saved_tensor(hazard)}, which backward needs"
