"""Turn a finished run into results, with a backward pass of ours if the code had none."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from autofix.portable.comparing.record import Record
from autofix.portable.comparing.values import ARGUMENT, GRADIENT
from autofix.portable.recording.state import Walk
from autofix.portable.syntax.trees import Place
from autofix.worker.session.exact import Exact
from autofix.worker.session.results import MAYBE_KEPT
from autofix.worker.session.session import Session


def read_results(session: Session, roots: Sequence[tuple[str, Any]]) -> None:
    record, walk = session.recorder.record, Walk()
    names: dict[str, str] = {}
    named = []
    for root, held in roots:
        for label, value in walk.within("`self`" if root == "self" else root, held):
            label = _unique(label, record.results) if label in record.results else label
            current = session.refused.current(value)
            unwritten = None if current is value else Exact(value)
            record.results[label] = None if value is None else Exact(current, unwritten)
            named += [value, current]
            if not label.startswith(ARGUMENT) and (weight := session.recorder.weights.get(value)):
                names.setdefault(weight.key, label)
    record.names.update(names)
    if session.example.keeps_intermediates:
        session.intermediates.note_held([each for _, each in roots], named)
    if session.passes:
        record.results["the loss"] = Exact(_total_loss(record))


def _total_loss(record: Record[Exact]) -> torch.Tensor:
    """The number of `backward()` calls is an accident. What is given a cotangent is no loss."""
    given = (each for backward in record.passes if backward.accumulates for each in backward.losses)
    losses = [each for each in given if len(each.projections) == 1]
    is_wide = any(each.dtype == str(torch.float64) for each in losses)
    total = sum(each.projections[0] for each in losses)
    return torch.tensor(total, dtype=torch.float64 if is_wide else torch.float32)


def collect_reads(session: Session, changed: set[Place], ran: set[Place]) -> None:
    reads = session.recorder.record.reads
    for label, value in _reads(session, changed, ran):
        reads.setdefault(label, None if value is None else Exact(value))


def _reads(session: Session, changed: set[Place], ran: set[Place]) -> Iterator[tuple[str, Any]]:
    for (place, name), seen in session.reads.items():
        for turn, parts in enumerate(seen if place not in changed else (), 1):
            when = f" (time {turn} of {len(seen)})" if len(seen) > 1 else ""
            where = f"that {os.path.basename(place[0])}:{place[1]} reads{when}"
            for part, value in parts:
                yield f"the `{name}{part}` {where}" if name else f"the value{part} {where}", value
    roots = [
        (f"{MAYBE_KEPT} line {at[1]}'s `{name}`", held) for at, name, held in session.may_be_kept
    ]
    roots += [
        each for each in session.holders.unread(ran) if not isinstance(each[1], torch.nn.Module)
    ]
    for root, held in roots:
        for label, value in Walk().within(root, held):
            yield label, session.refused.current(value)


def outputs_of(record: Record[Exact]) -> dict[str, torch.Tensor]:
    """The results that have a graph."""
    values = ((label, each.value) for label, each in record.results.items() if each is not None)
    found = ((n, v) for n, v in values if isinstance(v, torch.Tensor) and v.grad_fn is not None)
    return {label: value for label, value in found if not label.startswith(GRADIENT)}


def backpropagate(session: Session, labels: list[str]) -> None:
    """From the arguments apart, since a function may stop writing to them."""
    record, seed = session.recorder.record, session.example.seed
    found = outputs_of(record)
    arguments = {n: found[n] for n in labels if n in found and n.startswith(ARGUMENT)}
    others = {n: found[n] for n in labels if n in found and n not in arguments}
    weights = [each for each in session.recorder.weights if each.tensor.requires_grad]
    session.facts.assumed_backward = True
    if arguments and weights:
        outputs, cotangents = _with_cotangents(arguments, seed)
        leaves = [each.tensor for each in weights]
        gradients = torch.autograd.grad(outputs, leaves, cotangents, True, allow_unused=True)
        record.through_arguments = {
            weight.key: Exact(torch.zeros_like(weight.tensor) if each is None else each)
            for weight, each in zip(weights, gradients)
        }
    if others:
        torch.autograd.backward(*_with_cotangents(others, seed))


def _with_cotangents(
    results: Mapping[str, torch.Tensor], seed: int
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Random ones: a plain sum would hide errors behind `softmax` and the like."""
    outputs, cotangents = [], []
    for label, value in results.items():
        outputs.append(value if value.layout == torch.strided else value.to_dense())
        generator = torch.Generator().manual_seed(seed + zlib.crc32(label.encode()))
        cotangents.append(torch.rand(value.shape, generator=generator).sub(0.4).to(value.dtype))
    return outputs, cotangents


def read_weights(session: Session) -> None:
    record = session.recorder.finish()
    weights = session.recorder.weights
    record.scaffolding = [w.key for w in weights if id(w.tensor) in session.refused.scaffolding]


def _unique(label: str, taken: Mapping[str, Any]) -> str:
    repeats = (f"{label} ({number})" for number in range(2, len(taken) + 3))
    return next(n for n in repeats if n not in taken)
