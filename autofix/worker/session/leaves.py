"""What a write means, where PyTorch refuses it. The real tensors decide.

A value without a graph updates a leaf. A value with one is part of the computation: from then on
a copy stands in for the leaf and takes the write, as if the code had been written out of place.
An expanded tensor gets memory of its own, a view from `no_grad` is detached, and an overlapping
source is read before the write.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from autofix.portable.recording.graphs import leaves_of
from autofix.portable.recording.names import stack
from autofix.worker.session.interception import unseen
from autofix.worker.session.results import RunFacts
from autofix.worker.session.writes import memory_of, tensors_in

# These concern the leaf itself, and not its value.
_OF_THE_LEAF = frozenset("is_leaf requires_grad requires_grad_ register_hook".split())
_LEAF, _EXPANDED, _OVERLAP = "leaf Variable", "more than one element", "some elements of the input"
REFUSALS = re.compile(f"{_LEAF}|{_EXPANDED}|{_OVERLAP}|created in no_grad mode and is being")


class RefusedWrites:
    def __init__(self, facts: RunFacts, other_reading: bool) -> None:
        self._facts, self._other_reading = facts, other_reading
        self._stubs: dict[int | None, tuple[torch.Tensor, torch.Tensor]] = {}
        self._views: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """By its id, each view that may not be written, with what stands in for it."""
        self.scaffolding: set[int] = set()
        """The ids of the leaves that only collect values with a graph."""
        self.had_stubs = False
        self.is_second_order = False
        """Some gradients have a graph."""

    def carry_out(
        self,
        refusal: str,
        write: Callable[[Any, Any], Any],
        target: torch.Tensor,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if refusal == _LEAF:
            return self._to_a_leaf(write, target, args, kwargs)
        if refusal == _OVERLAP:
            self._facts.had_overlap = True
            sources = (each.clone() if torch.is_tensor(each) else each for each in args[1:])
            return write((args[0], *sources), kwargs)
        view = target.clone() if refusal == _EXPANDED else target.detach()
        self._views[id(target)], self.had_stubs = (target, view), True
        return write(self.current(args), self.current(kwargs))

    def _to_a_leaf(
        self,
        write: Callable[[Any, Any], Any],
        target: torch.Tensor,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        leaf = leaves_of([target])[0]
        operands = [n for n in tensors_in(*args[1:], *kwargs.values()) if n.requires_grad]
        updates, other = self._reading(leaf, operands)
        self._facts.other_reading = min(
            filter(None, (self._facts.other_reading, other)), default=""
        )
        if updates != bool(other and self._other_reading):
            self._facts.updated_leaf = True
            with torch.no_grad():
                return write(args, kwargs)
        copy = leaf.clone()
        if leaf.layout == torch.strided and copy.stride() != leaf.stride():
            copy = torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype).copy_(leaf)
        self._stubs[memory_of(leaf)], self.had_stubs = (leaf, copy), True
        is_built = "__init__" in _callers()
        if operands and (is_built or not isinstance(leaf, torch.nn.Parameter)):
            self.scaffolding.add(id(leaf))
        result = write(self.current(args), self.current(kwargs))
        return None if result is None else target

    def _reading(self, leaf: torch.Tensor, operands: list[torch.Tensor]) -> tuple[bool, str]:
        """Whether the write is an update, and what it is worth to read it the other way."""
        is_weight = isinstance(leaf, torch.nn.Parameter) or leaf.grad is not None
        callers = _callers()
        if not operands:
            # Scaling a fresh input can be meant either way, and both keep every value.
            return True, "" if is_weight or "__init__" in callers else "sound"
        if self.is_second_order or "forward" in callers or not is_weight:
            return False, ""
        is_its_own = all(each is leaf for each in leaves_of(operands))
        is_copy = all((each if each._base is None else each._base).is_leaf for each in operands)
        if "__init__" in callers and (is_its_own or is_copy):
            return True, ""  # An initialisation from weights.
        if is_its_own and leaf.grad is not None:
            return True, ""  # A step with weight decay.
        return False, "doubtful"  # A hypernetwork's output, or else a moving average.

    def concerns(self, function: Callable[..., Any], name: str) -> bool:
        """Whether this call of torch is to get the stubs."""
        if not self._stubs and not self._views:
            return False
        attribute = getattr(getattr(function, "__self__", None), "__name__", None)
        is_access = name in ("__get__", "__set__")
        return attribute not in ("grad", *_OF_THE_LEAF) if is_access else name not in _OF_THE_LEAF

    @contextmanager
    def in_custom_functions(self) -> Iterator[None]:
        """Autograd takes their arguments without a call that the session sees."""
        base = torch.autograd.Function
        own = next(vars(each)["apply"] for each in base.__mro__ if "apply" in vars(each))

        def apply(kind: type, *args: Any, **kwargs: Any) -> Any:
            with unseen():
                args = self.current(args)
            return own.__get__(None, kind)(*args, **kwargs)

        with mock.patch.object(base, "apply", classmethod(apply)):
            yield

    def current(self, value: Any) -> Any:
        """With the stub in the place of each leaf that has one, and of its views."""
        if not self._stubs and not self._views:
            return value
        if type(value) in (list, tuple):
            return type(value)(map(self.current, value))
        if type(value) is dict:
            return {name: self.current(each) for name, each in value.items()}
        if id(value) in self._views:
            return self._views[id(value)][1]
        if not isinstance(value, torch.Tensor) or memory_of(value) not in self._stubs:
            return value
        leaf, copy = self._stubs[memory_of(value)]
        if value is leaf:
            return copy
        offset = value.storage_offset() - leaf.storage_offset()
        if offset < 0:
            return value
        view = copy.as_strided(value.shape, value.stride(), offset)
        return view if value.requires_grad else view.detach()

    def end_pass(self) -> None:
        """A parameter's new value was for one forward pass, unless its constructor gave it."""
        for leaf, copy in self._stubs.values():
            if isinstance(leaf, torch.nn.Parameter) and id(leaf) in self.scaffolding:
                with unseen():
                    leaf.data.copy_(copy.detach())
        kept = self._stubs.items()
        self._stubs = {n: v for n, v in kept if not isinstance(v[0], torch.nn.Parameter)}


def _callers() -> set[str]:
    frames = (n for n in stack() if not n.f_globals.get("__name__", "").startswith("autofix."))
    return {each.f_code.co_name for each in frames}
