"""One run of the user's code: kept on the CPU, fed an example, and recorded."""

from __future__ import annotations

import itertools
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, ClassVar
from unittest import mock

import torch

from autofix.portable.protocol import InvalidatedSave, Text
from autofix.portable.recording import names
from autofix.portable.recording.interception import BackwardCall, seeing_passes
from autofix.portable.recording.state import Walk
from autofix.portable.syntax.trees import Place
from autofix.worker.budget import budget
from autofix.worker.session import oracle
from autofix.worker.session.devices import Devices
from autofix.worker.session.exact import copy_of
from autofix.worker.session.examples import Example
from autofix.worker.session.holders import Holders, WatchedScope
from autofix.worker.session.interception import Mode, install, seeing_indexing, unseen
from autofix.worker.session.intermediates import Intermediates
from autofix.worker.session.leaves import REFUSALS, RefusedWrites
from autofix.worker.session.recorder import WriteRecorder
from autofix.worker.session.results import RunFacts
from autofix.worker.session.stubbed import Stubbed
from autofix.worker.session.writes import memory_of, rectifies_twice, target_of, tensors_in
from autofix.worker.stubs import marks
from autofix.worker.stubs.objects import LayerStub

_RANDOM = re.compile(r"rand|normal_?$|uniform_$|bernoulli|dropout|multinomial|exponential_|gumbel")
# By these a value leaves torch, to be printed, logged or stored.
_EXITS = frozenset(
    "item tolist numpy storage untyped_storage __array__ __float__ __int__ __format__ "
    "__repr__".split()
)
# A view or a copy of memory that is about to be overwritten need not agree.
_MAKE_NO_VALUE = frozenset("__getitem__ clone detach view to".split())
_MAX_READS = 8
_FILLER = 0.37


class Session(Mode):  # type: ignore[misc]
    current: ClassVar[Session]

    def __init__(
        self,
        example: Example,
        with_copies: bool,
        texts: Mapping[str, Text],
        scopes: Mapping[Place, WatchedScope],
    ) -> None:
        super().__init__()
        self.example, self.with_copies = example, with_copies
        self.facts = RunFacts()
        self.snapshots = oracle.Snapshots(self.facts, example.excused, self._locate)
        self.snapshots.is_strict = not with_copies
        self.refused = RefusedWrites(self.facts, example.other_reading)
        self.holders = Holders(scopes, self.facts)
        self.recorder = WriteRecorder(counts_paths=example.keeps_intermediates)
        self.intermediates = Intermediates()
        self.passes = 0
        """The backward passes that ended a computation."""
        self.reads: dict[tuple[Place, str], list[list[tuple[str, Any]]]] = {}
        self.may_be_kept: list[tuple[Place, str, Any]] = []
        """What an assignment that was left out would have read, and may have made an alias of."""
        self.stubbed = Stubbed(self.facts, self._places)
        self._texts = texts
        self._operands: tuple[Any, ...] = ()
        self._changes = ExitStack()
        self._devices = Devices(self.facts, example.moves_copy)
        self._jitter = torch.Generator().manual_seed(1) if example.jitter else None
        self._drawn = self._passes_within = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        def is_training(module: torch.nn.Module) -> bool:
            self.facts.read_training_flag = True
            return not self.example.evaluating and vars(module).get("training", True)

        install()
        Session.current = self
        training = property(is_training, lambda module, value: vars(module).update(training=value))
        with self._changes as stack:
            stack.enter_context(self.example.started())
            for owner, name, value in (
                (torch.nn.Module, "training", training),
                (torch, "manual_seed", _seed_beside_the_example),
                (LayerStub, "watch", self.stubbed.note_layer),
            ):
                stack.enter_context(mock.patch.object(owner, name, value, create=True))
            if self.example.autocast:
                stack.enter_context(torch.autocast("cpu"))
            stack.enter_context(self._devices.watching_autocast())
            stack.enter_context(seeing_passes(self._differentiate))
            stack.enter_context(self.recorder.recording())
            if self.with_copies or self.example.excused:
                stack.enter_context(self.snapshots.taken())
                stack.enter_context(self.refused.in_custom_functions())
            stack.enter_context(self)
            yield

    def reached(self, place: Place) -> None:
        for frame in itertools.islice(self._frames(), 1):
            self.holders.reached(place, frame)

    def note_read(self, place: Place, name: str, value: Any) -> None:
        """Keep what a line reads, as it is now. Weights are compared at the end."""
        seen = self.reads.setdefault((place, name), [])
        with unseen():
            parts = Walk().within("", value) if len(seen) < _MAX_READS else ()
            own = ((n, v) for n, v in parts if not isinstance(v, torch.nn.Parameter))
            seen.append([(n, copy_of(self.refused.current(v))) for n, v in own])

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        given = args
        if self.refused.concerns(func, name):
            args, kwargs = self.refused.current(args), self.refused.current(kwargs)
        if name == "__get__" and not self.facts.used_accelerator:
            return func(*args)  # Many calls only ask for a shape or the like.
        if name in ("backward", "grad"):
            return func(*args, **kwargs)
        self._operands = (*args, *kwargs.values()) if self.example.locates_saves else ()
        target = target_of(func, name, args, kwargs)
        if target is None:
            result = self._compute(func, name, args, kwargs)
        else:
            result = self._write(func, name, target, args, kwargs)
            result = given[0] if args and result is args[0] else result
        budget.spend_on(result)
        if _RANDOM.search(name) and isinstance(result, torch.Tensor):
            self.facts.draws.append((name, result.numel()))
        # Within a backward pass, asking about a view's graph can wait for a lock that is held.
        if not self._passes_within and name != "__get__":
            self._note_leaf(args[0] if name == "__set__" else result, name)
            if self.example.keeps_intermediates and name not in _MAKE_NO_VALUE:
                self.intermediates.note_result(self._here(), name, self.refused.current(result))
        return result

    def _note_leaf(self, made: Any, name: str) -> None:
        if isinstance(made, torch.Tensor) and made.requires_grad:
            # Views are ruled out first: `is_leaf` raises for one that was written under `no_grad`.
            if (made._base is None or name in ("requires_grad_", "__set__")) and made.is_leaf:
                self.recorder.weights.add(made)

    def _compute(
        self, func: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if name in _EXITS:
            self.note_read(self._here(), "", args[0])
        elif name == "clone" and args:
            self.stubbed.note_copy(args[0])
            for frame in itertools.islice(self._frames(), marks.is_marked(args[0])):
                site = self._here(), frame.f_lasti
                self.facts.marked_copies.add(site)
                if self.example.retyped and self.example.retyped[0] == site:
                    return self.example.retyped[1](args[0])
        result = self._devices.call(func, name, args, kwargs)
        marks.pass_on(name, args, result)
        if name in ("numpy", "__array__"):
            self.holders.note_array(result, args[0], self._here())
        elif name in ("randn", "randn_like"):
            result.data.copy_(self.example.shaped(result, self._drawn))
            self._drawn += 1
        elif name in ("empty", "empty_like", "new_empty") and result.layout == torch.strided:
            initialised(result)
        elif name in oracle.MULTI_VIEW and args and args[0].requires_grad and self._emulates():
            return oracle.single_views(args[0], result)
        elif self._jitter and isinstance(result, torch.Tensor) and not self._passes_within:
            _shake(result, args, self._jitter)
        return result

    def _write(
        self,
        func: Callable[..., Any],
        name: str,
        target: torch.Tensor,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        place = self._here()
        if (place, name) in self.example.deleted:
            return None if name == "__setitem__" else target
        self.facts.writes.setdefault(place, set()).add(name)
        if self._passes_within or not rectifies_twice(name, target):
            self.facts.effective.add((place, name))
        self.holders.note_write(target)
        self.stubbed.note_write(target, place)
        self.snapshots.note_write(target, place, name)
        write = partial(self._devices.call, func, name)
        try:
            return write(args, kwargs)
        except RuntimeError as error:
            refusal = REFUSALS.search(str(error))
            if refusal is None or not self._emulates():
                raise
        self.snapshots.note_refusal(place, name)
        had_stubs = self.refused.had_stubs
        result = self.refused.carry_out(refusal[0], write, target, args, kwargs)
        if self.refused.had_stubs and not had_stubs:
            self._changes.enter_context(seeing_indexing())
        return result

    def _differentiate(self, call: BackwardCall) -> Any:
        self.refused.is_second_order |= call.create_graph
        self._passes_within += 1
        try:
            with self:  # Hooks and a custom `backward` are the user's code too.
                result = call.run()
        finally:
            self._passes_within -= 1
        if not self._passes_within and not call.is_inner:
            self.passes += 1
            self.refused.end_pass()
            self.stubbed.end_pass()
        return result

    def _emulates(self) -> bool:
        """Whether the running line may do what autograd refuses."""
        return self.with_copies or self._here() in self.example.excused

    def _locate(self, saved: torch.Tensor) -> InvalidatedSave | None:
        frame = next(self._frames(), None) if self.example.locates_saves else None
        if frame is None:
            return None
        end = None
        if sys.version_info >= (3, 11):
            positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
            _, line, _, column = next(positions)
            end = (line, column) if line and column else None
        is_input = memory_of(saved) in map(memory_of, tensors_in(*self._operands))
        role: Any = "input" if is_input else "output"
        return InvalidatedSave(frame.f_code.co_filename, frame.f_lineno, end, role)

    def _frames(self) -> Iterator[types.FrameType]:
        """The user's, innermost first."""
        return (each for each in names.stack() if each.f_code.co_filename in self._texts)

    def _places(self) -> Iterator[Place]:
        for frame in self._frames():
            lines = self._texts[frame.f_code.co_filename].lines
            yield frame.f_code.co_filename, lines[min(frame.f_lineno, len(lines)) - 1]

    def _here(self) -> Place:
        return next(self._places(), ("", 0))


def initialised(tensor: torch.Tensor) -> torch.Tensor:
    """For memory that the code leaves as it finds it, which would differ from run to run."""
    with unseen():
        tensor.data.fill_(_FILLER if tensor.is_floating_point() else 0)
    return tensor


def _seed_beside_the_example(seed: int) -> torch.Generator:
    """Or else a script that sets its seed would make all examples alike."""
    return torch.default_generator.manual_seed((int(seed) + Session.current.example.seed) % 2**63)


def _shake(result: torch.Tensor, args: tuple[Any, ...], generator: torch.Generator) -> None:
    """Add a rounding error to a new, computed tensor."""
    is_new = result._base is None and not any(result is each for each in args)
    if is_new and result.grad_fn and result.is_floating_point() and result.layout == torch.strided:
        errors = torch.randn(result.shape, generator=generator, dtype=torch.float64)
        result.data.copy_(result.data * (1 + errors * torch.finfo(result.dtype).eps))
