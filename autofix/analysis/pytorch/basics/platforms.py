"""Saves that depend on the release of torch or on the device."""

from collections.abc import Mapping

from autofix.analysis import guesses
from autofix.analysis.domain.graph import SaveEvent
from autofix.analysis.execution.machine import Machine
from autofix.hazard import Release
from autofix.optable import releases
from autofix.optable.cuda import KERNELS
from autofix.optable.table import Form, Operation

ON_CUDA = "cuda"
"""Stands in place of how often a save is made."""
_SOFTMAXES = frozenset({"softmax", "log_softmax", "Softmax", "LogSoftmax"})
_LAST_TO_SAVE_SOFTMAX_INPUT = (1, 10)


def oldest_release(vm: Machine) -> Release:
    return vm.modules.project.oldest_torch or releases.TABLE_RELEASE


def on_these_releases(vm: Machine, operation: Operation) -> Operation:
    return releases.operation_since(operation, oldest_release(vm))


def add_cuda_saves(
    vm: Machine, operation: Operation, needed: dict[str, tuple[int, str]], grads: Mapping[str, int]
) -> None:
    kernel = KERNELS.get(operation.name)
    if kernel is None or not grads:
        return
    facts = vm.site[0].facts
    code = facts.around(vm.node)
    names = code.identifiers | code.keys | code.imported | facts.imported
    if "backward" in code.methods and not guesses.names_a_device(names):
        return  # It trains on the CPU.
    if kernel.is_optional and not any("cuda" in each for each in names):
        return
    for what in kernel.reads.values():
        if needed.get(what, (0, "sometimes"))[1] == "sometimes":
            needed[what] = max(grads.values()), ON_CUDA


def qualify(
    event: SaveEvent, form: Form, what: str, often: str, grads: Mapping[str, int], is_strided: bool
) -> None:
    """Note the device that a save needs, or the releases that do not make it."""
    if often == ON_CUDA:
        event.doubt = f"`{event.operation}` runs on CUDA"
    elif form.spared and what:
        spared = {row[:2]: row[3] if is_strided else row[2] for row in form.spared}
        reasons = [row[:2] for row in form.saves if row[0] == what and grads.get(row[1])]
        event.spared = tuple(
            each for each in releases.MEASURED if all(each in spared.get(r, ()) for r in reasons)
        )


def once_saved_its_input(vm: Machine, name: str) -> releases.Spared:
    """For a `softmax` in a loop, which is followed even where no old release counts (AF104)."""
    if name in _SOFTMAXES and vm.loop.running:
        if releases.since(oldest_release(vm))[0] > _LAST_TO_SAVE_SOFTMAX_INPUT:
            return tuple(each for each in releases.MEASURED if each > _LAST_TO_SAVE_SOFTMAX_INPUT)
    return ()


def is_older_only(vm: Machine, spared: releases.Spared) -> bool:
    return set(spared) >= set(releases.since(oldest_release(vm)))
