"""A fix that rests on an assumption stands beside the safe one, until it is asked for."""

import pytest
import torch
from support import run_program, write
from typer.testing import CliRunner

import autofix
from autofix.cli.main import app

SHIFT = """
    def shift(x):
        y = x.sin()
        x += 1
        return x * y
"""


def argument_after_a_call(path):
    start = torch.zeros(2, requires_grad=True)
    x = start.clone()
    run_program(path)["shift"](x).sum().backward()
    assert start.grad.tolist() == [1, 1]
    return x.tolist()


def test_the_alternative_states_its_assumption():
    write("model.py", SHIFT)
    (finding,) = autofix.check().findings
    (alternative,) = finding.alternatives
    assert finding.fix.safe and finding.fix.assumption is None
    assert not alternative.safe and "no caller of `shift` reads" in alternative.assumption


@pytest.mark.parametrize(
    ("flags", "answer", "left"),
    [
        ([], "", [1, 1]),
        (["--prefer", "out-of-place"], "", [1, 1]),
        (["--interactive"], "y\n", [1, 1]),
        (["--interactive"], "u\n", [0, 0]),
        (["--unsafe-fixes"], "", [0, 0]),
    ],
)
def test_the_write_stays_unless_the_user_takes_the_assumption(flags, answer, left):
    path = write("model.py", SHIFT)
    CliRunner().invoke(app, ["apply", "--no-verify", *flags], answer, catch_exceptions=False)
    assert argument_after_a_call(path) == left


def test_saved_tensors_that_backward_scales_get_an_unsafe_fix():
    path = write("main.py", """
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(b.clone(), a.clone())
                return a * b

            @staticmethod
            def backward(ctx, grad):
                for_a, for_b = ctx.saved_tensors
                for_a *= grad
                for_b *= grad
                return for_a, for_b

        a, b = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        loss = (3 * Product.apply(a, b)).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    """)  # fmt: skip
    autofix.apply(verify=False, unsafe_fixes=True)
    assert run_program(path)["a"].grad.tolist() == [6, 6]
