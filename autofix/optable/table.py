"""Read the measured table. The package's docstring says what it holds."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from autofix.hazard import Release

TABLE_PATH = Path(__file__).with_name("operations.json")
# Arguments whose mere presence changes what an operation saves or writes.
FLAGS = ("dim", "inplace", "max_norm")
# Adaptive average pooling to size 1 is a mean, which saves nothing.
POOLS_TO_ONE = "output_size=1"
DISTRIBUTION_METHODS = ("log_prob", "sample", "rsample", "entropy")

HowOften = Literal["always", "contiguous", "sometimes"]
Saves = tuple[tuple[str, str, HowOften], ...]
WEAKEST_FIRST: tuple[HowOften, ...] = ("sometimes", "contiguous", "always")


@dataclass(frozen=True, slots=True)
class Output:
    alias: tuple[str, HowOften] | None = None
    grad: tuple[str, ...] = ()
    dtype: str | None = None
    same_shape: bool = False
    keeps_strides: bool = False
    restrides: bool = False
    refuses: bool = False


@dataclass(frozen=True, slots=True)
class Form:
    """One way to call an operation: which arguments are tensors, and which flags are set."""

    params: tuple[str, ...]
    tensors: frozenset[str]
    flags: frozenset[str]
    returns: Any
    fields: tuple[str, ...]
    outputs: tuple[Output, ...]
    saves: Saves
    unless: tuple[tuple[str, str], ...]
    writes: tuple[str, ...]
    spared: tuple[tuple[str, str, tuple[Release, ...], tuple[Release, ...]], ...] = ()
    """For a save that differs by release, those that do not make it of a contiguous tensor, and
    those that do not make it of any other. See releases.py."""


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    name: str
    forms: tuple[Form, ...]
    constructor: tuple[str, ...]
    weights: tuple[str, ...]
    may_alias: bool = False
    """Some call that is not in-place returns an argument's memory. See aliases.py."""


@cache
def raw_table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(TABLE_PATH.read_bytes())
    return table


def changes_path(release: str) -> Path:
    """The file of the entries that differ on a release such as `2.14.1`. A removed one is null."""
    return TABLE_PATH.with_name(f"changes-{'.'.join(release.split('.')[:2])}.json")


@cache
def _changes() -> list[dict[str, Any]]:
    paths = sorted(TABLE_PATH.parent.glob("changes-*.json"))
    return [json.loads(path.read_bytes())["entries"] for path in paths]


@cache
def shared_methods() -> frozenset[str]:
    """Tensor methods that arrays, lists or strings have too, so that they prove nothing."""
    return frozenset(raw_table()["shared_methods"])


@cache
def saves_privately() -> frozenset[str]:
    """The operations that keep a number or a mask of their own where they save no argument.

    No write can reach that, and a backward pass frees it.
    """
    return frozenset(raw_table()["saves_privately"])


@cache
def operation(name: str) -> Operation | None:
    """Names look like `torch.relu`, `F.relu`, `Tensor.relu_` and `nn.ReLU`."""
    tables = raw_table()["entries"], *_changes()
    entry = next((found for each in tables if (found := each.get(name))), None)
    if entry is None:
        return None
    forms = tuple(map(_form, entry["forms"]))
    constructor, weights = (tuple(entry.get(key, ())) for key in ("constructor", "weights"))
    return Operation(name, forms, constructor, weights, entry.get("may_alias", False))


def common_saves(forms: list[Form], among: list[Form]) -> Saves:
    """The saves of `among`, each only as certain as it is in all the forms."""
    rates = [{(what, by): often for what, by, often in form.saves} for form in forms]
    return tuple(
        (what, by, min((r.get((what, by), "sometimes") for r in rates), key=WEAKEST_FIRST.index))
        for what, by in dict.fromkeys(save[:2] for form in among for save in form.saves)
    )


def _form(raw: dict[str, Any]) -> Form:
    return Form(
        params=tuple(raw.get("params", ())),
        tensors=frozenset(raw.get("tensors", ())),
        flags=frozenset(raw.get("flags", ())),
        returns=raw["returns"],
        fields=tuple(raw.get("fields", ())),
        outputs=tuple(_output(each) for each in raw.get("outputs", ())),
        saves=tuple(map(tuple, raw.get("saves", ()))),
        unless=tuple(map(tuple, raw.get("unless", ()))),
        writes=tuple(raw.get("writes", ())),
    )


def _output(raw: dict[str, Any]) -> Output:
    facts: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in raw.items()}
    return Output(**facts)
