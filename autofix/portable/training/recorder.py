"""Record the backward passes and updates of one run."""

from __future__ import annotations

import os
import re
import sys
import types
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator, NamedTuple

import torch
from torch.nn.modules import module as modules
from torch.optim import Optimizer

from autofix.portable.sketching import sketch
from autofix.portable.training import graphs, names
from autofix.portable.training.interception import seeing_weights, settings_of, wrapping
from autofix.portable.training.record import Backward, Record, Setup, Step
from autofix.portable.training.weights import Weight, Weights

STALE_ERROR = re.compile(r"modified by an inplace operation|through the graph a second time")
_RETAINING = ("retain_graph", "create_graph")
# Clipping is made this much tighter, so that it takes effect wherever it stands.
CLIPPING = 1e-2


class _Saved(NamedTuple):
    snapshot: torch.Tensor
    original: torch.Tensor
    version: int
    weight: Weight | None
    value: torch.Tensor | None
    restorations: int


class Recorder:
    def __init__(self, setup: Setup, limit: int = sys.maxsize) -> None:
        """`limit` is how many of each optimizer's steps, and of each weight's updates, to keep."""
        self.setup, self._limit = setup, limit
        self.record = Record()
        self.weights = Weights(self.record, setup, limit)
        self.updated: list[object] = []
        """The optimizer of each step, and the weight of each update by hand, in order."""
        self.has_started = False
        self.accumulates = False
        """The last backward pass adds to `.grad`, unlike one of `autograd.grad`."""
        self.building = 0
        """How many constructors are running. What they write is no update."""
        self.before_backward: Callable[[], object] = lambda: None
        self.before_forward: Callable[[], object] = lambda: None
        self._history = graphs.History()
        self._optimizers: list[Optimizer] = []
        self._paths: list[dict[int, int]] = []
        self._freed: set[Any] = set()
        self._leaves = 0
        self._stepping = self._differentiating = False
        self._forwards: list[list[tuple[torch.Tensor, torch.Tensor]]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(seeing_weights(self._new_weight, self._step, self._new_optimizer))
            stack.enter_context(wrapping(torch.autograd, "backward", self._backward))
            stack.enter_context(wrapping(torch.autograd, "grad", self._grad))
            stack.enter_context(wrapping(torch.nn.utils, "clip_grad_norm_", _clip))
            stack.enter_context(wrapping(torch.nn.utils, "clip_grad_value_", _clip))
            stack.callback(modules.register_module_forward_pre_hook(self._before_forward).remove)
            stack.callback(modules.register_module_forward_hook(self._after_forward).remove)
            if self.setup.snapshot:
                stack.enter_context(
                    torch.autograd.graph.saved_tensors_hooks(self._pack, self._read)
                )
            yield

    def finish(self) -> Record:
        self._forwards.clear()
        self.settle()
        self.weights.report()
        self._history.report(self.record)
        # Numbered by what they hold, since two versions may build them in another order.
        held = [[weight.key for weight in self._held(each)] for each in self._optimizers]
        order = sorted(range(len(held)), key=held.__getitem__)
        self.record.optimizers = [self.record.optimizers[number] for number in order]
        for step in self.record.steps:
            step.optimizer = order.index(step.optimizer)
        return self.record

    def start(self) -> None:
        """Training has begun, for the weights that exist by now."""
        if not self.building:
            self.has_started = True
            self.weights.adopt()

    def settle(self) -> bool:
        """Whether a weight has been updated by hand since the last look."""
        if self._stepping or self._forwards:
            return False
        changed = self.weights.settle(by_hand=True)
        if changed:
            self.updated += changed
            self._history.stepped()
            self._name(changed)
        return bool(changed)

    def _new_weight(self, weight: torch.Tensor, data: object) -> None:
        self.weights.add(weight)

    def _leaf(self, tensor: torch.Tensor) -> Weight:
        known = self.weights.behind(tensor)
        self._leaves += known is None
        return known or self.weights.add(tensor, f"leaf {self._leaves}")

    def _new_optimizer(self, optimizer: Optimizer) -> None:
        self._optimizers.append(optimizer)
        self.record.optimizers.append("")
        self._held(optimizer)

    def _held(self, optimizer: Optimizer) -> list[Weight]:
        return [self._leaf(each) for group in optimizer.param_groups for each in group["params"]]

    def _step(self, optimizer: Optimizer, step: Callable[[], Any]) -> Any:
        if self._stepping:
            return step()
        number, passes = self._optimizers.index(optimizer), len(self.record.passes)
        self._forwards.clear()
        self.settle()
        held = self._held(optimizer)
        self.start()
        gradients = {each.key: sketch(each.tensor.grad) for each in held}
        self._stepping = True
        try:
            result = step()
        finally:
            self._stepping = False
        if len(self.record.passes) > passes:  # A closure computed them.
            gradients = {each.key: sketch(each.tensor.grad) for each in held}
        sources = sorted({n for each in held if gradients[each.key] for n in each.sources})
        moved = bool(self.weights.settle(by_hand=False))
        paths = {w.key: sum(self._paths[n].get(id(w.tensor), 0) for n in w.sources) for w in held}
        paths = {key: ways if gradients[key] else 0 for key, ways in paths.items()}
        settings = " ".join(settings_of(optimizer, group) for group in optimizer.param_groups)
        if sum(each.optimizer == number for each in self.record.steps) < self._limit:
            self.record.steps.append(Step(number, settings, gradients, sources, moved, paths))
        self.updated.append(optimizer)
        self._history.stepped()
        self._name(held, number)
        return result

    def _name(self, weights: list[Weight], number: int | None = None) -> None:
        if all(each.key in self.record.names for each in weights):
            if number is None or self.record.optimizers[number]:
                return
        found = names.variables(names.user_frames())
        for each in weights:
            unnamed = f"a weight of shape {tuple(each.tensor.shape)}"
            name = found.get(id(each.tensor))
            self.record.names.setdefault(each.key, f"`{name}`" if name else unnamed)
        if number is not None:
            name = found.get(id(self._optimizers[number]))
            self.record.optimizers[number] = f"`{name}`" if name else f"optimizer {number + 1}"

    def _backward(self, backward: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self._differentiating:  # As `checkpoint` does.
            return backward(*args, **kwargs)
        self._forwards.clear()
        self.settle()
        stamps = {}
        for weight in self.weights:
            gradient = weight.tensor.grad
            if gradient is None or not (gradient.is_sparse or gradient.any()):
                weight.sources = []
            stamps[weight] = gradient, gradient is not None and gradient._version
        self._differentiate(backward, args, kwargs, "tensors", 2)
        for weight in self.weights:
            gradient, (old, version) = weight.tensor.grad, stamps.get(weight, (None, 0))
            if gradient is not None and (gradient is not old or gradient._version != version):
                weight.sources.append(len(self.record.passes) - 1)
        return self._name([each for each in self.weights if each.sources])

    def _grad(self, grad: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._differentiating:
            return grad(*args, **kwargs)
        return self._differentiate(grad, args, kwargs, "outputs", 3)

    def _differentiate(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        keyword: str,
        retain_at: int,
    ) -> Any:
        given = args[0] if args else kwargs[keyword]
        losses = [given] if isinstance(given, torch.Tensor) else list(given)
        frames = names.user_frames()
        stack = tuple((frame.f_code, frame.f_lasti) for frame in frames)
        self.before_backward()
        self.accumulates = keyword == "tensors"
        nodes, number = graphs.walk(losses), len(self.record.passes)
        for leaf in (node.variable for node in nodes if hasattr(node, "variable")):
            # Without an optimizer, any leaf may be a weight that is updated by hand.
            if not self._optimizers and not number:
                self._leaf(leaf)
        self.start()
        total = sum(float(each.detach().sum().abs()) for each in losses)
        self.record.passes.append(Backward(_place(frames), total))
        if self.setup.snapshot:
            self._history.add(stack, nodes, losses)
            self._note_freed(nodes, [*args[retain_at:][:2], *map(kwargs.get, _RETAINING)])
            if len(args) > retain_at:
                args = (*args[:retain_at], True, *args[retain_at + 1 :])
            else:
                kwargs["retain_graph"] = True
        cuts = [nodes[at] for n, at in self.setup.cuts if n == number and at < len(nodes)]
        self._paths.append(graphs.paths(nodes, losses, cuts) if self.setup.counts_paths else {})
        self._differentiating = True
        try:
            with graphs.cut(cuts):
                return function(*args, **kwargs)
        except RuntimeError as error:
            if STALE_ERROR.search(str(error)) and not self.record.stale:
                self.record.stale, self.record.error = True, _stale_message(error, frames)
            raise
        finally:
            self._differentiating = False

    def _note_freed(self, nodes: list[Any], flags: list[Any]) -> None:
        """With snapshots every graph is retained, where a plain run would fail on a second pass."""
        self.record.invalidated += not self._freed.isdisjoint(nodes)
        if not any(flags):
            self._freed.update(node for node in nodes if not hasattr(node, "variable"))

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
            self.weights.settle(by_hand=False)

    def _pack(self, tensor: torch.Tensor) -> _Saved:
        weight = self.weights.behind(tensor)
        value, restorations = (weight.value, weight.restorations) if weight else (None, 0)
        kept = tensor.detach()
        return _Saved(kept.clone(), kept, tensor._version, weight, value, restorations)

    def _read(self, saved: _Saved) -> torch.Tensor:
        if (weight := saved.weight) is not None:
            has_changed = saved.value is not None and saved.value is not weight.value
            self.record.invalidated += has_changed or weight.tensor._version != saved.version
            self.record.restores |= weight.restorations > saved.restorations
            if has_changed and saved.value is not None:
                weight.read_stale = [saved.value]
        elif "Rrelu" in graphs.running_node() and saved.original._version == saved.version:
            return saved.original  # It saves its noise before it draws it.
        return saved.snapshot


def _clip(clip: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if args[1:]:
        args = (args[0], float(args[1]) * CLIPPING, *args[2:])
    for name in {"max_norm", "clip_value"} & {*kwargs}:
        kwargs[name] = float(kwargs[name]) * CLIPPING
    return clip(*args, **kwargs)


def _place(frames: list[types.FrameType]) -> str:
    if not frames:
        return "a library"
    return f"{os.path.basename(frames[0].f_code.co_filename)}:{frames[0].f_lineno}"


def _stale_message(error: RuntimeError, frames: list[types.FrameType]) -> str:
    cause = "a freed graph" if "second time" in str(error) else "an overwritten tensor"
    return f"the backward pass at {_place(frames)} fails on {cause}"
