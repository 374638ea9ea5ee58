"""Record a training loop: the updates by hand too, and the graphs that outlive their step."""

from __future__ import annotations

import functools
import re
import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, Sequence

import torch
from torch.nn.modules import module as modules
from torch.optim import Optimizer

from autofix.portable.comparing.record import LoopRecord, Setup, Step
from autofix.portable.comparing.sketches import Sketch
from autofix.portable.recording import graphs, names
from autofix.portable.recording.interception import BackwardCall, wrapping
from autofix.portable.recording.recorder import Recorder
from autofix.portable.recording.sketching import sketch
from autofix.portable.recording.snapshots import Save, copying_saves
from autofix.portable.recording.updates import Updates

STALE_ERROR = re.compile(r"modified by an inplace operation|through the graph a second time")
# Clipping is made this much tighter, so that it takes effect wherever it stands.
CLIPPING = 1e-2


class LoopRecorder(Recorder[Sketch]):
    def __init__(self, setup: Setup, limit: int = sys.maxsize) -> None:
        """`limit` also counts each weight's updates by hand."""
        super().__init__(sketch, setup.counts_paths, limit)
        self.setup = setup
        self.updated: list[object] = []
        """The optimizer of each step, and the weight of each update by hand, in order."""
        self.has_started = False
        self.building = 0
        """How many constructors are running. What they write is no update."""
        self.before_backward: Callable[[], object] = lambda: None
        self.before_forward: Callable[[], object] = lambda: None
        self._updates = Updates(self.weights, self.record, setup, limit)
        self._history = graphs.History()
        self._freed: set[Any] = set()
        self._forwards: list[list[tuple[torch.Tensor, torch.Tensor]]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(super().recording())
            stack.enter_context(wrapping(torch.nn.utils, "clip_grad_norm_", _clip))
            stack.enter_context(wrapping(torch.nn.utils, "clip_grad_value_", _clip))
            stack.callback(modules.register_module_forward_pre_hook(self._before_forward).remove)
            stack.callback(modules.register_module_forward_hook(self._after_forward).remove)
            if self.setup.snapshot:
                stack.enter_context(copying_saves(self._note_save, self._read_save))
            yield

    def finish(self) -> LoopRecord:
        self._forwards.clear()
        self.settle()
        record = super().finish()
        record.updates = {w.key: sketch(w.by_hand) for w in self.weights if w.by_hand is not None}
        # Only where nothing steps are the gradients that are left the result.
        record.spent = [*(record.weights if record.steps else record.updates)]
        self._history.report(record)
        return record

    def start(self) -> None:
        """Training has begun, for the weights that exist by now."""
        if not self.building:
            self.has_started = True
            self._updates.adopt()

    def settle(self) -> bool:
        """Whether a weight has been updated by hand since the last look."""
        if self._is_stepping or self._forwards:
            return False
        changed = self._updates.settle(by_hand=True)
        if changed:
            self.updated += changed
            self._history.stepped()
            self._name(changed)
        return bool(changed)

    def _step(self, optimizer: Optimizer, call: functools.partial[Any]) -> tuple[Any, Step[Sketch]]:
        self._forwards.clear()
        self.settle()
        held = self._held(optimizer)
        self.start()
        result, step = super()._step(optimizer, call)
        learning = [each for each in held if step.gradients.get(each.key)]
        step.sources = sorted({number for each in learning for number in each.sources})
        step.moved = bool(self._updates.settle(by_hand=False))
        step.paths = dict.fromkeys((each.key for each in held), 0)
        for each in learning:
            passes = (self.record.passes[number] for number in each.sources)
            step.paths[each.key] = sum(backward.paths.get(each.key, 0) for backward in passes)
        self.updated.append(optimizer)
        self._history.stepped()
        return result, step

    def _differentiate(self, call: BackwardCall, cuts: Sequence[Any] = ()) -> Any:
        if not call.accumulate_grad:
            return self._run_pass(call)
        self._forwards.clear()
        self.settle()
        stamps = {}
        for weight in self.weights:
            gradient = weight.tensor.grad
            if gradient is None or not (gradient.is_sparse or gradient.any()):
                weight.sources = []
            stamps[weight] = gradient, gradient is not None and gradient._version
        returned = self._run_pass(call)
        for weight in self.weights:
            gradient, (old, version) = weight.tensor.grad, stamps.get(weight, (None, 0))
            if gradient is not None and (gradient is not old or gradient._version != version):
                weight.sources.append(len(self.record.passes) - 1)
        self._name(each for each in self.weights if each.sources)
        return returned

    def _run_pass(self, call: BackwardCall) -> Any:
        self.before_backward()
        nodes, number = graphs.walk(call.losses), len(self.record.passes)
        # Without an optimizer, any leaf may be a weight that is updated by hand.
        for node in nodes if not self._optimizers and not number else ():
            if hasattr(node, "variable") and not self.weights.behind(node.variable):
                self.weights.add(node.variable)
        self.start()
        if self.setup.snapshot:
            stack = tuple((frame.f_code, frame.f_lasti) for frame in names.user_frames())
            self._history.add(stack, nodes, call.losses)
            # Here every graph is retained, where a plain run would fail on a second pass.
            self.record.invalidated += not self._freed.isdisjoint(nodes)
            if not (call.keep_graph or call.create_graph):
                self._freed.update(node for node in nodes if not hasattr(node, "variable"))
            call.keep_graph = True
        cuts = [nodes[at] for n, at in self.setup.cuts if n == number and at < len(nodes)]
        try:
            return super()._differentiate(call, cuts)
        except RuntimeError as error:
            if STALE_ERROR.search(str(error)) and not self.record.stale:
                cause = "a freed graph" if "second time" in str(error) else "an overwritten tensor"
                self.record.stale = True
                self.record.error = f"the backward pass at {names.place()} fails on {cause}"
            raise

    def _before_forward(self, module: torch.nn.Module, inputs: object) -> None:
        self.before_forward()
        if not self._forwards and torch.is_grad_enabled():
            self.start()
        own = module._buffers.values() if self.setup.frozen else ()
        kept = (each for each in own if each is not None and each.grad_fn is None)
        self._forwards.append([(each, each.clone()) for each in kept])

    def _after_forward(self, module: torch.nn.Module, inputs: object, output: object) -> None:
        """Spectral and batch norms keep state, which a repeated pass must not advance."""
        for buffer, value in self._forwards.pop() if self._forwards else ():
            buffer.data.copy_(value)
        own = module._parameters.values()
        if self.setup.frozen and any(each is not None and not each.requires_grad for each in own):
            self._updates.settle(by_hand=False)

    def _note_save(self, tensor: torch.Tensor) -> object:
        weight = self.weights.behind(tensor)
        return weight and (weight, weight.value, weight.restorations)

    def _read_save(self, save: Save) -> None:
        if save.note is not None:
            weight, value, restorations = save.note
            has_changed = value is not None and value is not weight.value
            self.record.invalidated += has_changed or weight.tensor._version != save.version
            self.record.restores |= weight.restorations > restorations
            if has_changed:
                weight.read_stale = [value]


def _clip(clip: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if args[1:]:
        args = (args[0], float(args[1]) * CLIPPING, *args[2:])
    for name in {"max_norm", "clip_value"} & {*kwargs}:
        kwargs[name] = float(kwargs[name]) * CLIPPING
    return clip(*args, **kwargs)
