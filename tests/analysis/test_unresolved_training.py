"""Code whose models, optimizers and callers are out of sight. Running it gives the label."""

import sys
import types

import pytest
import torch
from support import FIXTURES, findings, line_of, run_program, write
from torch import nn

import autofix
from autofix.analysis.training import clashes

PROGRAMS = sorted([*FIXTURES.glob("unresolved/*.py"), *FIXTURES.glob("python/*.py")])


@pytest.fixture(autouse=True)
def package_without_source(monkeypatch):
    hidden = types.ModuleType("hidden")
    hidden.mlp = lambda: nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    hidden.settings = lambda: types.SimpleNamespace(chunk=2, render_only=False)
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


def test_a_setting_that_a_base_class_stores_may_pick_an_activation():
    write("base.py", """
        class Head(nn.Module):
            def __init__(self, act_cfg=dict(type="ReLU")):
                super().__init__()
                self.act_cfg = act_cfg
    """)  # fmt: skip
    write("model.py", """
        import hidden
        from base import Head
        class Pyramid(Head):
            def __init__(self):
                super().__init__()
                self.lateral = hidden.Block(act_cfg=self.act_cfg)
            def forward(self, x):
                y = self.lateral(x)
                y += x
                return y
    """)  # fmt: skip
    assert [line_of(each) for each in findings()] == ["y += x"]
    sys.modules["hidden"].Block = lambda act_cfg: getattr(nn, act_cfg["type"])()
    code = "from model import *\nPyramid()(torch.ones(2, requires_grad=True)).sum().backward()"
    assert raises(write("main.py", code))


def test_a_method_that_only_an_option_selects_gives_a_warning():
    write("model.py", """
        class Partial(nn.Module):
            def __init__(self, kind="split"):
                super().__init__()
                self.fc = nn.Linear(2, 2)
                self.forward = self.forward_slicing if kind == "slicing" else self.fc.forward
            def forward_slicing(self, x):
                x = x.clone()
                x[:, :2] = self.fc(x[:, :2])
                return x
        class Block(nn.Module):
            def __init__(self, kind="split"):
                super().__init__()
                self.mix = Partial(kind)
            def forward(self, x):
                return self.mix(x)
    """)  # fmt: skip
    assert [each.severity for each in findings()] == ["warning"]
    code = "from model import *\nBlock(%r)(torch.ones(1, 2)).sum().backward()"
    assert raises(write("main.py", code % "slicing"))
    assert not raises(write("main.py", code % "split"))


def test_a_failure_to_describe_a_loop_costs_only_its_file(monkeypatch):
    monkeypatch.setattr(clashes, "record", lambda *args: 1 / 0)
    write("loop.py", (FIXTURES / "unresolved/base_trainer.py").read_text(), prelude="")
    write("other.py", "y = torch.ones(2, requires_grad=True).exp()\ny += 1\ny.sum().backward()")
    report = autofix.check(cache=False)
    assert [each.path for each in report.errors] == ["loop.py"]
    assert "other.py" in [each.path for each in report.findings]
