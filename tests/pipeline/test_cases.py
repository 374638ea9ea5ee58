"""Whole programs with known right gradients. See fixtures/README.md."""

import shutil
import tomllib

import pytest
import torch
from support import FIXTURES, findings, run_program

import autofix

CASES = sorted(path.parent for path in (FIXTURES / "cases").glob("*/case.toml"))
NEED_HOOKS = {"hooked-feature-distillation"}


def sources(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.py")}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, project):
    facts = tomllib.loads((case / "case.toml").read_text())
    lines = {*facts["lines"], *facts.get("alt_lines", [])}
    shutil.copytree(case / "input", project, dirs_exist_ok=True)

    report = autofix.apply(verify=False, unsafe_fixes=case.name in NEED_HOOKS)

    assert not report.errors
    assert {f"{each.path}:{each.line}" for each in report.findings} <= lines
    assert bool(report.findings) == (facts["expect"] != "silent")
    if facts["expect"] != "fix":
        assert sources(project) == sources(case / "input")
        return
    expected = run_program(case / "reference" / "main.py")["result"]
    torch.testing.assert_close(run_program()["result"], expected, rtol=1e-4, atol=1e-6)
    assert not findings()
