"""Skipped work and unrelated files change no finding and no fix."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import FIXTURES, findings, write

from autofix.analysis.execution.modules import Modules

CASES = sorted(path.parent for path in (FIXTURES / "cases").glob("*/case.toml"))
HELPERS = """
def product(x, y):
    return x * y
def merge(x, y):
    z = x.exp()
    z += y
    return z
def squash(batch):
    return batch.tanh()
def first_row(x):
    return x[0]
def blank(x):
    x[:, 1] = 0
def bump(t):
    t += 1
    return t
def postprocess(x):
    return x.clamp_(max=1)
def fresh():
    return torch.ones(3, 3, requires_grad=True) * 1
class Gate(nn.Module):
    def forward(self, x):
        return x.sigmoid()
class Rectifier(nn.Sequential):
    def __init__(self):
        super().__init__(nn.ReLU(inplace=True), nn.Linear(3, 3))
"""
MODEL = """
from helpers import *
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.gate, self.rectifier = nn.Linear(3, 3), Gate(), Rectifier()
    def forward(self, x):
        a, b, c = self.fc(x), self.fc(x), torch.zeros(3, 3)
        %s
        return a + b + c
"""
STATEMENTS = [
    "{0} = product({1}, {2})", "{0} = merge({1}, {2})", "{0} = squash({1})", "{0} = bump({1})",
    "{0} = first_row({1})", "{0} = postprocess({1})", "{0} = fresh().exp()", "{0} = self.gate({1})",
    "{0} = self.rectifier({1})", "{0} = {1}.sin()", "blank({0})", "{0} += {1}", "{0}.mul_(2)",
]  # fmt: skip
NAMES = st.sampled_from("abc")
BODIES = st.lists(
    st.builds(str.format, st.sampled_from(STATEMENTS), NAMES, NAMES, NAMES), min_size=2, max_size=5
)


def outline():
    return [(f.path, f.line, f.code, f.severity, f.fix and f.fix.edits) for f in findings()]


def without_skipping():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Modules, "skips_work", False)
        return outline()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_whole_program_beside_empty_files(case, project):
    shutil.copytree(case / "input", project, dirs_exist_ok=True)
    expected = without_skipping()
    for number in range(45):
        (project / f"empty_{number}.py").touch()
    assert outline() == expected


@settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(BODIES)
def test_a_random_model_without_a_backward_in_sight(body):
    write("helpers.py", HELPERS)
    write("model.py", MODEL % "\n        ".join(body))
    assert outline() == without_skipping()
