"""Code whose models, optimizers and callers are out of sight. Running it gives the label."""

import sys
import types

import pytest
import torch
from support import FIXTURES, findings, line_of, run_program, write
from torch import nn

PROGRAMS = sorted((FIXTURES / "unresolved").glob("*.py"))


@pytest.fixture(autouse=True)
def package_without_source(monkeypatch):
    hidden = types.ModuleType("hidden")
    hidden.mlp = lambda: nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    hidden.loader = lambda: [(torch.randn(3, 4), torch.randn(3, 4)) for _ in range(3)]
    hidden.make_optimizer = lambda model: torch.optim.SGD(model.parameters(), lr=0.1)
    monkeypatch.setitem(sys.modules, "hidden", hidden)


def raises(path):
    try:
        run_program(path)
    except RuntimeError as error:
        assert "inplace operation" in str(error)
        return True
    return False


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_the_write_is_named_exactly_if_the_program_raises(path):
    write("model.py", path.read_text().partition("# Out of sight:")[0], prelude="")
    named = [line_of(each).endswith("# the write") for each in findings()]
    assert named == [True] * raises(path)
