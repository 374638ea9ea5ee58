"""A write stays unless every caller was seen, and the report says what was left out."""

import json
from pathlib import Path

import pytest
import torch
from support import findings, run_program, write

import autofix
from autofix.analysis.driver import calling_files
from autofix.ownership.callgraph import extent

HALVE = "def halve(x):\n    x *= 0.5\n    return x\n"
TRAIN = "from utils import halve\nhalve(torch.ones(3, requires_grad=True).exp()).sum().backward()\n"
USES_THE_RESULT = "from utils import halve\nprint(halve(torch.ones(3)))\n"


@pytest.fixture(autouse=True)
def broken(project):
    write("utils.py", HALVE)
    write("train.py", TRAIN)


def strategy():
    (finding,) = findings("utils.py")
    return finding.fix.strategy


def notebook(*cells):
    code = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": each} for each in cells]
    Path("notes.ipynb").write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": code}))


@pytest.mark.parametrize(
    "other",
    [
        USES_THE_RESULT,
        "from utils import halve as decay\nprint(decay(torch.ones(3)))\n",
        "import utils\nprint(getattr(utils, 'halve')(torch.ones(3)))\n",
        "from utils import halve\n__all__ = ['halve']\n",
        "def halve(n):\n    return n // 2\nprint(list(map(halve, [2])))\n",
    ],
)
def test_the_write_stops_if_every_caller_uses_only_the_result(other):
    write("other.py", other)
    assert strategy() == "out-of-place"
    autofix.apply(verify=False, cache=False)
    run_program("train.py")


def test_a_caller_without_torch_keeps_the_write():
    write("other.py", "import numpy, utils\nv = numpy.ones(3)\nutils.halve(v)\n", prelude="")
    autofix.apply(verify=False, cache=False)
    run_program("train.py")
    assert run_program("other.py")["v"].sum() == 1.5


@pytest.mark.parametrize("cell", ["halve(v)\nprint(v)", "halve(v)\nprint 'halved'"])
def test_a_caller_in_a_notebook_keeps_the_write(cell):
    notebook("import torch\nfrom utils import halve\nv = torch.ones(3)", cell)
    assert strategy() == "clone-at-save"


def test_a_caller_that_does_not_parse_keeps_the_write_and_is_noted():
    write("old.py", USES_THE_RESULT + "print 'done'\n")
    assert strategy() == "clone-at-save"
    (omission,) = autofix.check("utils.py", cache=False).omissions
    assert (omission.path, omission.kind) == ("old.py", "caller")


def test_callers_past_the_cap_are_noted(monkeypatch):
    monkeypatch.setattr(calling_files, "MAX_CALLING_FILES", 2)
    for name in "abc":
        write(f"{name}.py", USES_THE_RESULT)
    assert autofix.check("utils.py", cache=False).notes == (
        "utils.py: 4 files use `halve`, and 2 were read",
    )


def test_callers_that_the_prover_does_not_read_keep_the_write(monkeypatch):
    monkeypatch.setattr(extent, "MAX_FILES", 3)
    for name in "abc":
        write(f"{name}.py", USES_THE_RESULT)
    assert strategy() == "clone-at-save"


@pytest.mark.parametrize(
    ("imported", "expected"),
    [("double", "out-of-place"), ("halve as decay", "clone-at-save"), ("*", "clone-at-save")],
)
def test_unread_users_of_a_file_reach_only_what_it_imports(imported, expected):
    write("utils.py", HALVE + "def double(x):\n    return 2 * x\n")
    write("front.py", f"from utils import {imported}\n")
    write("far.py", "from front import *\nprint 'Python 2'\n")
    assert strategy() == expected


def test_callers_too_many_files_away_are_noted(monkeypatch):
    write("middle.py", "from utils import halve\ndef shrink(x):\n    return halve(x)\n")
    write("further.py", "from middle import shrink\ndef cut(x):\n    return shrink(x)\n")
    write("far.py", "from further import cut\nprint(cut(torch.ones(3)))\n")
    assert strategy() == "out-of-place"
    monkeypatch.setattr(calling_files, "CALLER_ROUNDS", 1)
    assert [each.path for each in autofix.check("utils.py", cache=False).omissions] == ["far.py"]


def test_a_helper_with_annotated_tensors_is_judged_by_its_callers():
    write("shift.py", "def shift(x: torch.Tensor, by: int):\n    return x.add_(by)\n")
    path = write("head.py", "from shift import shift\ndef head(x):\n    return shift(x.exp(), 1)\n")
    assert len(findings("shift.py")) == 1
    with pytest.raises(RuntimeError, match="inplace"):
        run_program(path)["head"](torch.ones(3, requires_grad=True)).sum().backward()


def test_a_caller_that_looks_the_function_up_by_a_computed_name():
    write("steps.py", "def centre(x):\n    z = x.logsumexp(0)\n    x -= z\n    return z\n")
    write("config.json", '{"step": "centre"}', "")
    write("main.py", """
        import json, steps
        step = getattr(steps, json.load(open("config.json"))["step"])
        step(torch.ones(3, requires_grad=True) * 2).backward()
    """)  # fmt: skip
    with pytest.raises(RuntimeError, match="inplace"):
        run_program()
    assert [each.severity for each in findings("steps.py")] == ["error"]
