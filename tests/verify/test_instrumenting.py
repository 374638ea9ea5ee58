"""Code that Python runs must not break the instrumenter."""

import textwrap

import pytest
from loop_repairs import RIGHT, versions
from test_verdicts import FIXED, SCRIPT, judged

CHAIN = "if len(x) == 100:\n    x = x * 0\n" + "".join(
    f"elif len(x) == {n}:\n    x = x * {n}\n" for n in range(101, 123)
)
UNUSUAL = {
    "a long chain of elif": "x = torch.ones(2)\n" + CHAIN,
    "such a chain in a function": "def scaled(x):\n" + textwrap.indent(CHAIN, "    "),
    "async as a keyword argument": "def moved(x):\n    return x.cuda(async=True)\n",
    "a while that binds, with an else": (
        "todo = [0, 1]\nwhile left := len(todo):\n    todo.pop()\nelse:\n    assert left == 0\n"
    ),
}


@pytest.mark.parametrize("code", UNUSUAL.values(), ids=UNUSUAL)
def test_beside_a_write(code, shared_worker):
    found = judged(shared_worker, code + SCRIPT, code + FIXED)
    assert found.status == "verified", found.reason


@pytest.mark.parametrize("code", UNUSUAL.values(), ids=UNUSUAL)
def test_beside_a_training_loop(code, judged_loop):
    before, after = versions(*RIGHT["delay-an-update-by-hand"])
    found = judged_loop(f"import torch\n{code}{before}", f"import torch\n{code}{after}")
    assert (found.status, found.scope) == ("verified", "function"), found.reason


def test_a_long_chain_of_elif_before_the_write_of_a_function(shared_worker):
    body = f"{CHAIN}y = x.sigmoid()\ny += 1\nreturn y\n"
    before = "def forward(x):\n" + textwrap.indent(body, "    ")
    found = judged(shared_worker, before, before.replace("y += 1", "y = y + 1"))
    assert found.status == "verified", found.reason
