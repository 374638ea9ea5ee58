"""Telling whether two runs computed the same."""

import pytest
import torch

from autofix.probe.recorder import CommandRecorder
from autofix.tracing.comparison import agreement
from autofix.tracing.launcher import Run


def run_of(loss_of):
    torch.manual_seed(0)
    a, b = (torch.nn.Parameter(torch.randn(5)) for _ in range(2))
    sent = []
    with CommandRecorder(sent.append).recording():
        loss_of(a, b).backward()
    return Run(records={"": sent[0]})


def plain(a, b):
    return a.sum() + (1e-30 * b * b).sum()


@pytest.mark.parametrize(
    ("loss_of", "change"),
    [
        (lambda a, b: (1e-30 * b * b).sum() + a.clone().sum(), None),
        (lambda a, b: -plain(a, b), "the loss of backward pass 1"),
        (lambda a, b: plain(a, b).double(), "the loss of backward pass 1"),
        (lambda a, b: plain(a, b.detach()), "the gradient of `b` in backward pass 1"),
        (lambda a, b: plain(a, b * 0), "the gradient of `b` in backward pass 1"),
        (lambda a, b: plain(2 * a.detach() - a, b), "the gradient of `a` in backward pass 1"),
    ],
)
def test_a_change_is_named(loss_of, change):
    assert agreement(run_of(plain), run_of(loss_of), lambda: run_of(plain)).change == change


def test_a_weight_that_the_original_does_not_train_is_a_change():
    frozen = run_of(lambda a, b: plain(a, b.detach()))
    found = agreement(frozen, run_of(plain), lambda: frozen)
    assert found.change == "the gradient of `b` in backward pass 1"


def test_what_differs_between_two_runs_of_the_same_code_is_not_held_against_a_fix():
    first, second, third = (run_of(lambda a, b, n=n: plain(a, b) * n) for n in (1, 2, 3))
    found = agreement(first, second, lambda: third)
    assert (found.change, found.repeatable) == (None, False)
