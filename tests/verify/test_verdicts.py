"""Where the verifier must withhold `verified`, and where it must not refute."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import run_program, write

import autofix
from autofix.config.budget import Budget
from autofix.config.settings import Settings
from autofix.pipeline.compare import compare

SCRIPT = """
first, second = nn.Linear(4, 4), nn.Linear(4, 4)
x = torch.randn(3, 4)
y = first(x).sigmoid()
y += 1
one, two = second(y).pow(2).mean(), y.mean()
(one + two).backward()
"""
FIXED = SCRIPT.replace("y += 1", "y = y + 1")
BLOCK = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        x += self.fc(x)
        return x
"""


def judged(worker, before, after):
    write("old.py", before)
    write("new.py", after)
    return compare("old.py", "new.py", worker, Settings(budget=Budget(examples=2)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(one + two).backward()", "one.backward(retain_graph=True)\ntwo.backward()"),
        ("y = y + 1", "y = (y * 3 + 3) / 3"),
        ("x = torch.randn(3, 4)", "x = torch.empty(3, 4).normal_()"),
    ],
    ids=["two passes", "other rounding", "other spelling of a draw"],
)
def test_a_fix_is_not_refuted_for_its_structure(old, new, shared_worker):
    assert judged(shared_worker, SCRIPT, FIXED.replace(old, new)).status == "verified"


def test_the_rounding_in_a_gradient_of_zero_is_no_difference(shared_worker):
    # The loss is small, so that the bias's noise stays within tolerance on every processor.
    before = """
        net = nn.Linear(4, 1)
        optimizer = torch.optim.Adam(net.parameters())
        for _ in range(2):
            y = net(torch.randn(5, 4)).softmax(0)
            y *= 3
            (y.pow(2).sum() / 32).backward()
            optimizer.step()
    """
    after = before.replace("y *= 3", "y = y / 7 * 21")
    assert judged(shared_worker, before, after).status == "verified"


@pytest.mark.parametrize(
    ("old", "new", "fix", "reason"),
    [
        ("y += 1", "y.clamp_(max=2)", "y = y.clamp(max=2)", "deleting the write"),
        (
            "y += 1",
            "with torch.autocast('cuda'): y += 1",
            "with torch.autocast('cuda'): y = y + 1",
            "autocast of a GPU",
        ),
        (
            "y += 1",
            "a, b = torch.rand(4), torch.rand(1); y += a * b",
            "b, a = torch.rand(1), torch.rand(4); y = y + a * b",
            "random numbers in another order",
        ),
    ],
)
def test_what_cannot_be_compared_is_unverified(old, new, fix, reason, shared_worker):
    found = judged(shared_worker, SCRIPT.replace(old, new), SCRIPT.replace(old, fix))
    assert found.status == "unverified"
    assert reason in found.reason


@pytest.mark.parametrize(
    ("lead", "line", "tail", "status"),
    [
        ("", "y = y + shift", "shift = 1\n", "refuted"),
        ("", "y = raised(y)", "def raised(t):\n    return t + 1\n", "refuted"),
        ("from torch import raised\n", "y = y + 1", "", "unverified"),
        ("def raised(t: Tensor):\n    return t + 1\n", "y = raised(y)", "", "unverified"),
    ],
    ids=["a later variable", "a later function", "an import", "an annotation"],
)
def test_a_fix_that_python_cannot_load_is_not_verified(lead, line, tail, status, shared_worker):
    found = judged(shared_worker, SCRIPT, lead + SCRIPT.replace("y += 1", line) + tail)
    with pytest.raises((NameError, ImportError)):
        run_program("new.py")
    assert found.status == status


def test_a_new_variable_may_not_hide_what_other_code_reads(shared_worker):
    before = SCRIPT + "def report():\n    return abs(-1)\n"
    found = judged(shared_worker, before, before.replace("y += 1", "abs = 1\ny = y + abs"))
    with pytest.raises(TypeError):
        run_program("new.py")["report"]()
    assert (found.status, "`abs` another meaning" in found.reason) == ("unverified", True)


def test_the_slopes_that_rrelu_draws_reach_the_reference(shared_worker):
    before = SCRIPT.replace("first(x).sigmoid()", "nn.RReLU()(first(x)).sigmoid()")
    assert judged(shared_worker, before, before.replace("y += 1", "y = y + 1")).status == "verified"


def test_a_relu_of_a_relu_needs_no_control(shared_worker):
    before = SCRIPT.replace("sigmoid", "relu").replace("y += 1", "y = y.relu_()")
    assert judged(shared_worker, before, before.replace("relu_", "relu")).status == "verified"


@pytest.mark.parametrize(("target", "status"), [("cuda", "verified"), ("cpu", "refuted")])
def test_a_move_copies_only_to_another_device(target, status, shared_worker):
    before = f"""
        kept = torch.ones(3)
        scale = kept.to("{target}")
        y = torch.randn(3, requires_grad=True).to(scale.device) * scale
        scale += 1
        (y * scale).sum().backward()
        total = kept.sum()
    """
    after = before.replace("scale += 1", "scale = scale + 1")
    assert judged(shared_worker, before, after).status == status


@pytest.mark.parametrize(
    ("caller", "status"),
    [
        ("", "unverified"),
        ("def build():\n    return Block()\n", "unverified"),
        ("Block()(torch.randn(2, 4, requires_grad=True) * 2).sum().backward()\n", "verified"),
    ],
)
def test_a_write_to_an_argument_may_stop_only_if_its_callers_are_known(
    caller, status, shared_worker
):
    after = BLOCK.replace("x += self.fc(x)", "x = x + self.fc(x)")
    assert judged(shared_worker, BLOCK + caller, after + caller).status == status


def test_a_write_that_is_only_for_the_caller_must_stay(shared_worker):
    before = "def forward(x):\n    size = x.pow(2).sum()\n    x /= 2\n    return size\n"
    assert judged(shared_worker, before, before.replace("x /= 2", "x = x / 2")).status == "refuted"


def test_the_name_of_a_function_decides_the_severity_and_not_the_verdict(shared_worker):
    write("metrics.py", "def overlap(a, b):\n    p = a.sigmoid()\n    p *= b\n    return p.sum()\n")
    (finding,) = autofix.apply().findings
    assert (finding.severity, finding.verification.status) == ("warning", "verified")


COUPLING = """
class Coupling(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, z):
        a, b = z[:, :4], z[:, 4:]
        z[:, 4:] = b * self.net(a).exp()
        return z
"""
UNRESOLVED_RESULT = """
import absent

def forward(x):
    y = absent.activation(x)
    size = y.sin()
    y += 1
    return y * size
"""
UNRESOLVED_OPERAND = UNRESOLVED_RESULT.replace("absent.activation(x)", "x * 2").replace(
    "+= 1", "+= absent.project(y)"
)
COPIED_SINE = {"y.sin": "y.clone().sin"}


@pytest.mark.parametrize(
    ("before", "replacements", "status"),
    [
        (COUPLING, {"b * ": "b.clone() * "}, "unverified"),
        (COUPLING, {"b * ": "b.clone() * ", "net(a)": "net(a.clone())"}, "verified"),
        (UNRESOLVED_RESULT, COPIED_SINE, "unverified"),
        (UNRESOLVED_RESULT.replace("activation(x)", "tanh(x).t()"), COPIED_SINE, "unverified"),
        (UNRESOLVED_OPERAND, COPIED_SINE, "unverified"),
        (UNRESOLVED_RESULT, {"n(x)": "n(x).clone()", **COPIED_SINE}, "verified"),
    ],
    ids=["input", "copied input", "result", "view", "operand", "copied result"],
)
def test_what_a_stub_stands_for_may_save_a_tensor(before, replacements, status, shared_worker):
    after = before
    for old, new in replacements.items():
        after = after.replace(old, new)
    found = judged(shared_worker, before, after)
    assert found.status == status, found.reason
    assert status == "verified" or "may save the tensor" in found.reason


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_nothing_outlives_a_run_that_is_killed(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    write("main.py", SCRIPT.replace("y += 1", "y += __import__('time').sleep(600)"))
    tool = subprocess.Popen(
        [sys.executable, "-m", "autofix", "apply"], env=os.environ | {"TMPDIR": str(scratch)}
    )
    workers = []
    while not workers and tool.poll() is None:
        time.sleep(0.1)
        children = psutil.Process(tool.pid).children()
        workers = [each for each in children if "bootstrap" in " ".join(each.cmdline())]
    assert workers
    assert any(scratch.iterdir())
    tool.send_signal(signal.SIGKILL)
    tool.wait()
    _, alive = psutil.wait_procs(workers, timeout=120)
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
    assert not any(scratch.iterdir())
