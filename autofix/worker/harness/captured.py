"""Run one function again, on values drawn around those that a real run gave it."""

from __future__ import annotations

import copy
import inspect
from contextlib import nullcontext, suppress
from typing import Any

import torch

from autofix.portable import captured
from autofix.portable.comparing.values import ARGUMENT, RESULT
from autofix.portable.protocol import AFTER, Capture, Job, Scope
from autofix.worker.harness.base import Harness, make_loaders
from autofix.worker.runtime.plan import Plan
from autofix.worker.session.session import Session

# Each element is multiplied by e to this many standard deviations of noise.
SPREAD = 0.2


class CapturedHarness(Harness):
    def __init__(self, job: Job, capture: Capture) -> None:
        super().__init__(job, make_loaders(job))
        self.capture = capture
        self._stored: captured.Stored | None = None

    def scope(self, plan: Plan) -> Scope:
        return "run"

    def is_faithful(self, plan: Plan) -> bool:
        """The run showed the hazard, so a clean replay only means that the capture missed it."""
        return False

    def execute(self, version: int, plan: Plan, session: Session) -> None:
        loader, capture = self.loaders[version], self.capture
        stored = self._stored = self._stored or captured.read(capture.file)
        define = loader.member
        tensors = _drawn(stored)
        arguments, variables, layers = captured.rebuild(stored, tensors, define)
        self._switch_off(layers, version)
        vars(loader.module(capture.path)).update(variables)
        function = define(capture.path, capture.function)
        autocast = torch.autocast(*stored.autocast) if stored.autocast else nullcontext()
        with autocast:
            result = _call(inspect.unwrap(getattr(function, "__func__", function)), arguments)
        observed = loader.runtime.observed
        observed.append((RESULT, result))
        observed += [
            (name if name == "self" else f"{ARGUMENT} `{name}`", value)
            for name, value in arguments.items()
        ]
        observed += [(f"`{name}`", value) for name, value in variables.items()]

    def _switch_off(self, layers: list[tuple[Any, list[captured.CallEnd]]], version: int) -> None:
        """The line that builds a layer runs when the whole command does, which follows this."""
        own = set(self.capture.off_after if version == AFTER else ())
        for layer, built in layers:
            if not own.union(self.capture.off_before).isdisjoint(built):
                layer.inplace = False
            if not own.isdisjoint(built):
                self.loaders[version].runtime.ran.update(self.job.changed)


def import_what_it_needs(job: Job, capture: Capture) -> None:
    """Before the clock starts: a package such as transformers can take most of the budget."""
    with suppress(Exception):  # The harness meets the same error, and reports it.
        stored, loader = captured.read(capture.file), make_loaders(job)[0]
        captured.rebuild(stored, stored.tensors, loader.member)


def _call(function: Any, arguments: dict[str, Any]) -> Any:
    bound = inspect.signature(function).bind_partial()
    bound.arguments.update(arguments)
    return function(*bound.args, **bound.kwargs)


def _drawn(stored: captured.Stored) -> list[torch.Tensor]:
    tensors = copy.deepcopy(stored.tensors)  # Those that shared memory still do.
    pairs = list(zip(tensors, stored.kinds))
    # Inputs first: the first tensors are those whose elements Hypothesis draws and shrinks.
    for tensor, kind in sorted(pairs, key=lambda pair: pair[1] in ("parameter", "frozen")):
        if _is_continuous(tensor, kind):
            with suppress(RuntimeError):  # An expanded tensor cannot be written.
                _shake(tensor)
    return [_as_captured(tensor, kind) for tensor, kind in pairs]


def _is_continuous(tensor: torch.Tensor, kind: str) -> bool:
    """Masks, indices and labels stay as they are, whatever their dtype."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.numel() < 2:
        return False
    if not bool(tensor.isfinite().all()):
        return False
    is_whole = bool((tensor == tensor.round()).all())
    has_two_values = bool(((tensor == tensor.min()) | (tensor == tensor.max())).all())
    return kind not in ("constant", "frozen") or not (is_whole or has_two_values)


def _shake(tensor: torch.Tensor) -> None:
    """Zeros, signs and the range stay, so a probability or a variance is still one."""
    factors = torch.randn(tensor.shape).mul(SPREAD).exp()
    tensor.copy_((tensor * factors).clamp(tensor.min(), tensor.max()))


def _as_captured(tensor: torch.Tensor, kind: str) -> torch.Tensor:
    if kind in ("parameter", "frozen"):
        return torch.nn.Parameter(tensor, requires_grad=kind == "parameter")
    if kind == "constant":
        return tensor
    leaf = tensor.requires_grad_()
    return leaf if kind == "leaf" else leaf.clone()
