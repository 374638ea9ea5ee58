"""Turn a finished run into results, with a backward pass of ours if the code had none."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from autofix.portable.state import ARGUMENT, GRADIENT, Walk
from autofix.portable.syntax.trees import Place
from autofix.worker.recording.results import MAYBE_KEPT, THROUGH_ARGUMENTS, Leaf, Results
from autofix.worker.recording.session import Session


def read_values(session: Session, roots: Sequence[tuple[str, Any]], results: Results) -> None:
    walk = Walk()
    for root, held in roots:
        for label, value in walk.within("`self`" if root == "self" else root, held):
            label = _unique(label, results.values) if label in results.values else label
            results.values[label] = current = session.refused.current(value)
            if current is not value:
                results.unwritten[label] = value
    if session.example.keeps_intermediates:
        named = [*results.values.values(), *results.unwritten.values()]
        session.intermediates.note_held([each for _, each in roots], named)
    if session.losses:
        # Their sum, as the number of `backward()` calls is an accident.
        results.values["the loss"] = torch.stack(session.losses).sum()


def collect_reads(session: Session, changed: set[Place], results: Results) -> None:
    for (place, name), seen in session.reads.items():
        for turn, parts in enumerate(seen if place not in changed else (), 1):
            when = f" (time {turn} of {len(seen)})" if len(seen) > 1 else ""
            where = f"that {os.path.basename(place[0])}:{place[1]} reads{when}"
            for part, value in parts:
                label = f"the `{name}{part}` {where}" if name else f"the value{part} {where}"
                results.reads[label] = value
    for place, name, held in session.may_be_kept:
        for label, value in Walk().within(f"{MAYBE_KEPT} line {place[1]}'s `{name}`", held):
            results.reads.setdefault(label, session.refused.current(value))
    for root, held in session.holders.unread(results.ran):
        if not isinstance(held, torch.nn.Module):
            for label, value in Walk().within(root, held):
                results.reads[label] = session.refused.current(value)


def outputs_of(results: Results) -> list[str]:
    values = results.values.items()
    found = [n for n, v in values if isinstance(v, torch.Tensor) and v.grad_fn is not None]
    return [label for label in found if not label.startswith(GRADIENT)]


def backpropagate(
    session: Session, results: Results, labels: list[str]
) -> dict[int, torch.Tensor | None]:
    """Returns the gradients through the arguments, which a function may stop writing to."""
    has_graph = set(outputs_of(results)).intersection(labels)
    arguments = [each for each in labels if each in has_graph and each.startswith(ARGUMENT)]
    others = [each for each in labels if each in has_graph and each not in arguments]
    leaves = [each for each in session.leaves.values() if not is_lazy(each) and each.requires_grad]
    session.facts.assumed_backward = True
    through: dict[int, torch.Tensor | None] = {}
    if arguments and leaves:
        outputs, cotangents = _with_cotangents(results, arguments, session.example.seed)
        found = torch.autograd.grad(outputs, leaves, cotangents, True, allow_unused=True)
        through = {
            id(leaf): torch.zeros_like(leaf) if each is None else each
            for leaf, each in zip(leaves, found)
        }
    if others:
        torch.autograd.backward(*_with_cotangents(results, others, session.example.seed))
    session.derivatives.clear()
    return through


def _with_cotangents(
    results: Results, labels: list[str], seed: int
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Random ones: a plain sum would hide errors behind `softmax` and the like."""
    outputs, cotangents = [], []
    for label in labels:
        value = results.values[label]
        outputs.append(value if value.layout == torch.strided else value.to_dense())
        generator = torch.Generator().manual_seed(seed + zlib.crc32(label.encode()))
        cotangents.append(torch.rand(value.shape, generator=generator).sub(0.4).to(value.dtype))
    return outputs, cotangents


def read_leaves(
    session: Session, through_arguments: Mapping[int, torch.Tensor | None], results: Results
) -> None:
    names: dict[int, str] = {}
    for label, value in [*results.unwritten.items(), *results.values.items()]:
        if isinstance(value, torch.Tensor) and not label.startswith(ARGUMENT):
            names.setdefault(id(value), label)
    steps = session.steps
    for position, (key, leaf) in enumerate(session.leaves.items(), 1):
        if is_lazy(leaf) or not leaf.is_leaf:
            continue
        label = names.get(key) or f"tensor {position} of shape {tuple(leaf.shape)}"
        stepped = enumerate(steps.gradients.get(key, ()), 1)
        gradients = {f" at step {number}": each for number, each in stepped}
        # Once a step has used it, it is an accident whether a gradient is cleared or left.
        gradients.update({} if key in steps.up_to_date else {"": leaf.grad})
        if key in through_arguments:
            gradients[THROUGH_ARGUMENTS] = through_arguments[key]
        if key in steps.settings and key in names:
            results.reads[f"the optimizer of {label}"] = steps.settings[key]
        is_scaffolding = key in session.refused.scaffolding
        ways = session.intermediates.ways[key]
        results.leaves.append(
            Leaf(label, leaf.detach(), gradients, key in names, is_scaffolding, ways)
        )
    results.derivatives = session.derivatives


def _unique(label: str, taken: Mapping[str, Any]) -> str:
    repeats = (f"{label} ({number})" for number in range(2, len(taken) + 3))
    return next(n for n in repeats if n not in taken)
