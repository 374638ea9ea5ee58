"""What operations save on the other releases of torch that were measured.

A save's `spared` releases are the measured ones that do not make it. A release between two measured
ones is taken to make the saves that both of them make.
"""

import json
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

from autofix.hazard import Release, release_name
from autofix.optable.table import TABLE_PATH, WEAKEST_FIRST, Form, HowOften, Operation

TABLE_RELEASE = (2, 13)
Spared = tuple[Release, ...]


def parse_release(text: str) -> Release:
    major, minor, *_ = text.split(".")
    return int(major), int(minor)


_FILES = {
    parse_release(path.stem.partition("-")[2]): path for path in TABLE_PATH.parent.glob("*-*.json")
}
MEASURED = tuple(sorted([TABLE_RELEASE, *_FILES]))


@cache
def differences(release: Release) -> dict[str, Any]:
    return json.loads(_FILES[release].read_bytes()) if release in _FILES else {"entries": {}}


@cache
def since(oldest: Release) -> tuple[Release, ...]:
    """The measured releases that speak for this one and for all later ones."""
    first = max((each for each in MEASURED if each <= oldest), default=MEASURED[0])
    return MEASURED[MEASURED.index(first) :]


def breaks_on(spared: Spared, release: Release) -> bool:
    above = min((each for each in MEASURED if each >= release), default=MEASURED[-1])
    return since(release)[0] not in spared and above not in spared


def breaks_from(spared: Spared, oldest: Release) -> bool:
    """Whether it breaks on this release or on a later one."""
    return any(breaks_on(spared, max(each, oldest)) for each in since(oldest))


def named_releases(spared: Spared) -> str:
    """The others, as in "torch 1.13 to 2.1"."""
    runs = [list(run) for safe, run in groupby(MEASURED, spared.__contains__) if not safe]
    return "torch " + ", and ".join(_range(run[0], run[-1]) for run in runs)


def _range(first: Release, last: Release) -> str:
    if first == MEASURED[0]:
        return f"{release_name(last)} and earlier"
    if last == MEASURED[-1]:
        return f"{release_name(first)} and later"
    return " to ".join(map(release_name, dict.fromkeys([first, last])))


def without_buffer_broadcast() -> Spared:
    """Where a forward pass of `DistributedDataParallel` leaves an earlier pass intact."""
    return tuple(each for each in MEASURED if not differences(each).get("broadcast_is_a_write"))


@cache
def operation_since(operation: Operation, oldest: Release) -> Operation:
    """With every save that this release or a later one makes."""
    if not any(differences(each)["entries"].get(operation.name) for each in since(oldest)):
        return operation
    forms = tuple(_form_since(operation.name, form, oldest) for form in operation.forms)
    return replace(operation, forms=forms)


def _form_since(name: str, form: Form, oldest: Release) -> Form:
    rates = {release: _rates(name, form, release) for release in MEASURED}
    saves, exceptions = [], []
    for pair in dict.fromkeys(pair for release in since(oldest) for pair in rates[release]):
        ranks = {
            r: WEAKEST_FIRST.index(rates[r][pair]) if pair in rates[r] else -1 for r in MEASURED
        }
        counted = [ranks[release] for release in since(oldest)]
        strongest = max(counted)
        saves.append((*pair, WEAKEST_FIRST[strongest]))
        dense, strided = (
            tuple(r for r in MEASURED if ranks[r] < needed) if min(counted) < needed else ()
            for needed in (min(strongest, WEAKEST_FIRST.index("contiguous")), strongest)
        )
        if dense or strided:
            exceptions.append((*pair, dense, strided))
    return replace(form, saves=tuple(saves), spared=tuple(exceptions))


def _rates(name: str, form: Form, release: Release) -> dict[tuple[str, str], HowOften]:
    saves = form.saves
    for other in (differences(release)["entries"].get(name) or {}).get("forms", ()):
        params, tensors, flags = (other.get(key, ()) for key in ("params", "tensors", "flags"))
        if (tuple(params), *map(frozenset, (tensors, flags))) == (
            form.params,
            form.tensors,
            form.flags,
        ):
            saves = other.get("saves", ())
    return {(what, by): often for what, by, often in saves}
