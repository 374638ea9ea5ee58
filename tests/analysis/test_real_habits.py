"""Habits of real training code. Each program is run before and after its fix."""

import sys
import types
from pathlib import Path

import pytest
import torch
from support import findings, line_of, run_program, run_with_snapshots, write
from torch import nn

import autofix


@pytest.fixture(autouse=True)
def package_without_source(monkeypatch):
    class Launcher:
        def prepare(self, *given):
            return given

        def backward(self, loss):
            loss.backward()

        setup = prepare

    hidden = types.ModuleType("hidden")
    hidden.Launcher, hidden.Namespace = Launcher, types.SimpleNamespace
    hidden.linear = lambda trains=True: nn.Linear(4, 4).requires_grad_(trains)
    hidden.deep = lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    monkeypatch.setitem(sys.modules, "hidden", hidden)


def repaired(code, **options):
    """The findings. The program has to raise before, and to run afterwards."""
    write("main.py", code)
    with pytest.raises(RuntimeError, match=r"in-?place"):
        run_program()
    found = autofix.apply(**{"verify": False} | options).findings
    assert found and all(each.applied for each in found)
    run_program()
    return found


def repaired_text(code, **options):
    """The fixed program, which has to give the `result` that the broken one means."""
    expected = run_with_snapshots(write("main.py", code))["result"]
    repaired(code, **options)
    torch.testing.assert_close(run_program()["result"], expected)
    return Path("main.py").read_text()


def test_evaluation_under_no_grad_leaves_the_plain_fix():
    code = """
        def block(layer, x):
            y = layer(x).relu()
            y += x
            return y
        layer, x = nn.Linear(4, 4), torch.randn(2, 4)
        block(layer, x).sum().backward()
        with torch.no_grad():
            result = [block(layer, x), layer.weight.grad]
    """
    assert "y = y + x" in repaired_text(code)


@pytest.mark.parametrize("first", ["pass", "y = y.contiguous()", "y = F.dropout(y, 0.0).float()"])
def test_a_write_under_no_grad_to_a_tensor_with_a_graph_stays(first):
    code = f"""
        def shift(y):
            {first}
            y += 1
            return y
        layer, x = nn.Linear(4, 4), torch.randn(2, 4)
        p, q = shift(layer(x).sigmoid()), layer(x) * 2
        with torch.no_grad():
            q = shift(q)
        (p.sum() + q.pow(2).sum()).backward()
        result = [p, q, layer.weight.grad]
    """
    assert "y += 1" in repaired_text(code)


@pytest.mark.parametrize(("name", "method"), [("accelerator", "prepare"), ("fabric", "setup")])
def test_a_launcher_hands_the_model_back(name, method):
    code = f"""
        import hidden
        {name} = getattr(hidden, "Launcher")()
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        net, step = {name}.{method}(net, torch.optim.SGD(net.parameters(), 0.1))
        y = net(torch.randn(2, 4))
        y /= 2
        {name}.backward(y.sum())
        result = [y, net[0].weight.grad]
    """
    assert "y /= 2" not in repaired_text(code, unsafe_fixes=True)


def test_a_write_to_the_weight_of_a_layer_out_of_sight_is_a_warning():
    code = """
        import hidden
        head = hidden.linear()
        head.weight[:, 0] = 0
        head.bias.view(2, -1)[:, 1] += 3
    """
    assert [(each.code, each.severity) for each in repaired(code)] == [("AF201", "warning")] * 2
    assert not run_program()["head"].weight[:, 0].any()


SHARED_OPTIMIZER = """
    one, other = nn.Linear(4, 1), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    optimizer = torch.optim.SGD([*one.parameters(), *other.parameters()], 0.1)
    for step in range(3):
        first = one(torch.randn(2, 4)).sum()
        second = other(torch.ones(2, 4)).sum()
        optimizer.zero_grad({0})
        first.backward()
        optimizer.step()
        optimizer.zero_grad({0})
        second.backward()
        optimizer.step()
"""


@pytest.mark.parametrize(
    "code",
    [
        "import hidden\nhead = hidden.linear()\nwith torch.no_grad():\n    head.weight[:, 0] = 0",
        "import hidden\nhead = hidden.linear()\nhead.weight.data[:, 0] = 0",
        "import hidden\nhead = hidden.linear(False)\nhead.weight[:, 0] = nn.Linear(4, 4).bias * 2",
        "import hidden\nstats = hidden.Namespace(weight=torch.ones(2, 2))\nstats.weight[:, 0] = 0",
        SHARED_OPTIMIZER.format(""),
    ],
    ids=["no_grad", "data", "frozen", "no layer", "a step passes over weights without a gradient"],
)
def test_correct_code_is_left_alone(code):
    run_program(write("main.py", code))
    assert findings() == ()


def test_gradients_that_are_zeroed_and_kept_are_stepped():
    (finding,) = repaired(SHARED_OPTIMIZER.format("set_to_none=False"), unsafe_fixes=True)
    assert finding.code == "AF301"


def test_an_optimizer_is_tied_to_the_hidden_model_that_it_is_built_on():
    code = """
        import hidden
        a, b = hidden.deep(), hidden.deep()
        first = torch.optim.SGD(a.parameters(), 0.1)
        second = torch.optim.SGD(b.parameters(), 0.1)
        def update(optimizer, loss):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        for step in range(3):
            own = a(torch.randn(2, 4)).pow(2).mean()
            other = -a(b(torch.randn(2, 4))).mean()
            update(first, own)
            update(second, other)
    """
    assert [each.code for each in repaired(code, unsafe_fixes=True)] == ["AF301"]


def test_an_option_that_only_shortens_the_graph_is_no_condition():
    code = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--raw", action="store_true")
        args = parser.parse_args([])
        g, d = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        step_g, step_d = (torch.optim.SGD(each.parameters(), 0.1) for each in (g, d))
        for step in range(100):
            score = d(g(torch.randn(2, 4)))
            if not args.raw:
                score = score.sigmoid()
            if step % 2 == 0:
                step_d.zero_grad()
                score.mean().backward(retain_graph=True)
                step_d.step()
            step_g.zero_grad()
            (-score).mean().backward()
            step_g.step()
    """
    assert [each.severity for each in repaired(code, unsafe_fixes=True)] == ["error"]


def test_what_two_kinds_of_update_make_stale_is_computed_again_together():
    code = """
        def deep():
            return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        actors, targets, critic = [deep(), deep()], [deep(), deep()], nn.Linear(8, 1)
        steps = [torch.optim.SGD(each.parameters(), 0.1) for each in actors]
        judge = torch.optim.SGD(critic.parameters(), 0.1)
        def learn(x):
            now, later = [], []
            for actor, target in zip(actors, targets):
                later.append(target(x))
                now.append(actor(x))
            planned = torch.cat(later, 1)
            chosen = torch.cat(now, 1)
            for actor, target, step in zip(actors, targets, steps):
                judge.zero_grad()
                critic(planned).pow(2).mean().backward(retain_graph=True)
                judge.step()
                step.zero_grad()
                critic(chosen).mean().backward(retain_graph=True)
                step.step()
                target.load_state_dict(actor.state_dict())
        learn(torch.randn(2, 4))
    """
    assert {each.fix.strategy for each in repaired(code, unsafe_fixes=True)} == {"recompute"}


def test_a_caller_in_another_file_outranks_a_name_that_says_inference():
    code = """
        def rescale(image):
            for channel in image.clone():
                channel.mul_(2)
        def visualize(image):
            rescale(image)
    """
    write("pictures.py", code)
    write("main.py", "from pictures import visualize\nvisualize(torch.ones(2, 2).requires_grad_())")
    with pytest.raises(RuntimeError, match="inplace"):
        run_program()
    assert [line_of(each) for each in findings("pictures.py")] == ["channel.mul_(2)"]


@pytest.mark.parametrize(
    "use",
    ["getattr(self, name)(x)", "layer = getattr(self, name); layer(x)", "self._modules[name](x)"],
)
def test_a_flag_stays_on_a_layer_that_may_be_called_for_its_effect(use):
    code = f"""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.act = nn.Linear(4, 4), nn.ReLU(inplace=True)
            def forward(self, x):
                return self.act(self.fc(x).tanh())
            def clean(self, x, name):
                {use}
        net, x = Net(), torch.randn(2, 4)
        net.clean(x, "tca"[::-1])
        net(x).sum().backward()
        result = [x, net.fc.weight.grad]
    """
    assert "inplace=True" in repaired_text(code)
