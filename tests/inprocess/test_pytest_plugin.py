"""`pytest --autofix`, in a pytest process of its own."""

import os
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

from support import REPOSITORY, write

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
TESTS = """
import pytest

def gate(x):
    y = x.sigmoid()
    y[0] = 1
    return y

@pytest.fixture
def x():
    return torch.ones(3, requires_grad=True)

@pytest.fixture
def y(x):
    return x.exp()

@pytest.mark.parametrize("again", [0, 1])
def test_raises(x, again):
    gate(x).sum().backward()

def test_silent(y):
    y.data.mul_(2)
    y.sum().backward()

def test_refused(x):
    x += 1

def test_twice(y):
    y.sum().backward()
    y.mean().backward()

def test_right(y):
    y.sum().backward()

def test_wrong():
    assert 1 + 1 == 3

@pytest.mark.no_autofix
def test_expected(x):
    with pytest.raises(RuntimeError):
        gate(x).sum().backward()

def test_silenced(y):
    y += 1  # noqa
    y.sum().backward()

@pytest.fixture(scope="module")
def trained():
    gate(torch.ones(3, requires_grad=True)).sum().backward()

@pytest.fixture
def gpu():
    pytest.skip("no GPU")

def test_first_user_skips(trained, gpu): ...
def test_second_user(trained): ...

@pytest.mark.xfail(strict=True)
def test_passes_unexpectedly(y):
    y.data.mul_(2)
    y.sum().backward()

def test_fails_only_compiled(x):
    torch.compile(nn.Sequential(nn.Tanh()), backend=lambda *args: 1 / 0)(x)
"""


def failures(*flags):
    plugin = PROJECT["entry-points"]["pytest11"]["autofix"]
    arguments = ["-p", plugin, "--strict-markers", "--junit-xml=out.xml", *flags]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *arguments],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    cases = ElementTree.parse("out.xml").iter("testcase")
    return {c.get("name"): "".join(c.itertext()) for c in cases}, done.stdout


def test_each_test_that_meets_a_hazard_fails_with_its_finding():
    write("test_model.py", TESTS)
    failed, printed = failures("--autofix")
    for name in ("test_raises[0]", "test_raises[1]"):
        assert "error[AF101]" in failed[name] and "y = y.clone()" in failed[name]
    assert "nothing is raised, and the gradient is wrong" in failed["test_silent"]
    assert "error[AF201]" in failed["test_refused"]
    assert "error[AF304]" in failed["test_twice"] and "frees the graph" in failed["test_twice"]
    assert "assert 1 + 1 == 3" in failed["test_wrong"]
    assert failed["test_right"] == failed["test_expected"] == ""
    assert "modified by an inplace operation" in failed["test_silenced"]
    assert "error[AF101]" in failed["test_first_user_skips"] and failed["test_second_user"]
    assert "XPASS" in failed["test_passes_unexpectedly"]
    assert "division by zero" in failed["test_fails_only_compiled"]
    assert "autofix watched 9 backward passes" in printed


def test_a_projects_own_flag_of_that_name_wins():
    option = "def pytest_addoption(parser):\n    parser.addoption('--autofix', action='store_true')"
    write("conftest.py", option, prelude="")
    write("test_own.py", "def test_own(pytestconfig):\n    assert pytestconfig.option.autofix", "")
    failed, printed = failures("--autofix")
    assert failed == {"test_own": ""} and "autofix watched" not in printed


def test_without_the_flag_nothing_but_the_plugin_is_imported():
    test = """
    import sys
    def test_modules():
        tops = ("autofix", "torch", "rich", "libcst")
        print("LOADED", *sorted(name for name in sys.modules if name.startswith(tops)), end="!")
    """
    write("test_modules.py", test, prelude="")
    failed, printed = failures("-s")
    assert failed == {"test_modules": ""}
    assert (
        "LOADED autofix autofix.inprocess autofix.inprocess.pytest_plugin autofix.version!"
        in printed
    )
