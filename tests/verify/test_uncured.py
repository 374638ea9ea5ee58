"""A patch that was seen to fail is extended until it cures, or else not written."""

import sys
from pathlib import Path

import pytest
import torch
from support import run_program, run_with_snapshots, write
from typer.testing import CliRunner

import autofix
from autofix.cli.main import app
from autofix.config.budget import Budget
from autofix.fixing.candidate import Candidate
from autofix.pipeline.apply import Choices, fix
from autofix.pipeline.inspection import inspect
from autofix.pipeline.plan import Policy, plan
from autofix.portable.protocol import Answer
from autofix.source.edits import TextEdit
from autofix.source.project import Project
from autofix.verify.verdict import verdict_of

# Reading cannot tell what `hidden` calls.
SCRIPT = """
def hidden(name):
    return getattr(torch, name[::-1])

w = torch.randn(3, 4, requires_grad=True)
y = w.sigmoid()
y += 1
{}
(y * z).sum().backward()
result = w.grad
"""
UNSEEN_INPUT = "z = w * 2\nsize = hidden('nis')(z)\nz += size"
UNSEEN_REFUSAL = "z = w * 2\nhidden('_nis')(w)"


def applied(worker, **choices):
    path = str(write("main.py", choices.pop("code")))
    inspection = inspect(Project(path.rpartition("/")[0], named=[path]), [path])
    return fix(inspection, worker, Choices(budget=Budget(examples=2), **choices), lambda *_: None)


@pytest.mark.parametrize(
    "rest",
    [
        UNSEEN_INPUT,
        "z = hidden('pxe')(w)\nz *= 2",
        "z = w * 2\né = hidden('lum')(w[0], z[0]) + hidden('lum')(z[1], z[2])\nz += é",
    ],
    ids=["input", "output", "three operands"],
)
def test_a_fix_is_extended_to_the_saves_that_only_its_run_shows(rest, shared_worker):
    write("meant.py", SCRIPT.format(rest))
    (finding,) = applied(shared_worker, code=SCRIPT.format(rest)).findings
    assert (finding.applied, finding.verification.status) == (True, "verified")
    torch.testing.assert_close(run_program()["result"], run_with_snapshots("meant.py")["result"])
    assert "w[0].clone()" not in Path("main.py").read_text("utf-8")


def test_what_nothing_cures_is_left_alone_and_named(shared_worker):
    path = write("main.py", SCRIPT.format(UNSEEN_REFUSAL))
    before = path.read_text()
    done = CliRunner().invoke(app, ["apply", "--examples", "2", "--strict"])
    assert (done.exit_code, path.read_text()) == (1, before)
    assert "the write at main.py:12 still breaks it" in done.stdout


@pytest.mark.parametrize(
    "rest",
    [
        "z = w.exp()\nz *= 2  # noqa",
        "z = torch.ones(4, requires_grad=True)\nz += w[0]  # noqa",
        "z, _ = (w * 2).chunk(2, 0)[::-1]\nz += 1  # noqa",
        "v = w * 2\nz = v.sin()\nv.data.mul_(3)  # noqa",
    ],
    ids=["saved", "leaf", "views", "silent"],
)
def test_another_finding_does_not_cost_a_right_fix(rest, shared_worker):
    (finding,) = applied(shared_worker, code=SCRIPT.format(rest)).findings
    assert "has a finding of its own" in finding.verification.reason
    assert (finding.applied, finding.verification.status) == (True, "verified")
    assert [each.text for each in finding.fix.edits if "clone" in each.text] == []


def test_another_finding_does_not_hide_that_a_fix_leaves_an_error(shared_worker):
    code = SCRIPT.format(f"v = w.exp()\nv *= 2  # noqa\n{UNSEEN_INPUT}\nz = z + v")
    (finding,) = applied(shared_worker, code=code).findings
    assert finding.applied
    assert "(z.clone())" in Path("main.py").read_text()


def test_a_write_to_a_stand_in_does_not_cost_a_right_fix(shared_worker):
    code = """
        import absent

        class Net(nn.Module):
            def forward(self, x):
                y = x.sigmoid()
                y += 1
                noise = absent.noise(x)
                size = getattr(torch, "nis"[::-1])(noise)
                noise += 1
                return y * noise * size
    """
    (finding,) = applied(shared_worker, code=code).findings
    assert (finding.applied, finding.verification.status) == (True, "verified")
    assert "writes to a stub" in finding.verification.reason
    assert "clone" not in Path("main.py").read_text()


def test_a_shared_patch_that_one_finding_refutes_is_written_for_none():
    path = str(write("main.py", SCRIPT.format("z = w.exp()\nz *= 2")))
    claims = inspect(Project(path.rpartition("/")[0], named=[path]), [path]).claimed
    shared = Candidate("clone", "", (TextEdit(path, 0, 0, "#"),))

    class SecondRefutes:
        def __call__(self, hazard, candidate, others):
            return verdict_of(Answer("refuted" if hazard is claims[1][0] else "unverified"))

        def extensions(self, *details):
            return iter(())

    repairs = plan(claims, lambda *_: iter([shared]), Policy(frozenset([path])), SecondRefutes())
    assert [each.chosen for each in repairs] == [False, False]


def test_a_loop_repair_that_fails_on_stubs_gives_way_to_the_next(shared_worker):
    write("coach.py", """
        class Coach:
            def __init__(self, parts):
                self.parts, self.trunk, self.head = parts, parts["trunk"], parts["head"]
                groups = [{"params": self.parts["trunk"].low.parameters()}]
                self.optimizer_trunk = torch.optim.SGD(groups, lr=0.1)
                self.optimizer_head = torch.optim.SGD(self.parts["head"].parameters(), lr=0.1)

            def update(self, rows):
                scores = self.head(self.trunk(rows))
                head_loss, trunk_loss = scores.pow(2).mean(), -scores.mean()
                self.optimizer_head.zero_grad()
                head_loss.backward(retain_graph=True)
                self.optimizer_head.step()
                self.optimizer_trunk.zero_grad()
                trunk_loss.backward()
                self.optimizer_trunk.step()
    """)  # fmt: skip
    assert autofix.apply(unsafe_fixes=True).findings[0].applied
    write("main.py", """
        from coach import Coach

        trunk = nn.Sequential()
        trunk.low = nn.Linear(3, 3)
        Coach({"trunk": trunk, "head": nn.Linear(3, 1)}).update(torch.randn(2, 3))
    """)  # fmt: skip
    run_program()


def test_a_second_broken_loop_does_not_refute_the_repairs_of_the_first(shared_worker):
    loop = """
def {}():
    a, b = nn.Linear(3, 3), nn.Linear(3, 1)
    opt_a, opt_b = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (a, b))
    for _ in range(3):
        score = b(a(torch.randn(4, 3)))
        first, second = score.pow(2).mean(), -score.mean()
        opt_b.zero_grad()
        first.backward(retain_graph=True)
        opt_b.step()
        opt_a.zero_grad()
        second.backward()
        opt_a.step()
"""
    code = loop.format("warm_up") + loop.format("train") + "warm_up()\ntrain()\n"
    findings = applied(shared_worker, code=code).findings
    assert [each.verification.status for each in findings] == ["verified", "verified"]


def test_a_run_writes_no_fix_that_leaves_an_error_unreported(shared_worker):
    write("meant.py", SCRIPT.format(UNSEEN_INPUT))
    write("main.py", SCRIPT.format(UNSEEN_INPUT))
    report = autofix.apply("main.py", run=f"{sys.executable} main.py", settings={"examples": 2})
    assert all(each.applied for each in report.findings) and not report.errors
    torch.testing.assert_close(run_program()["result"], run_with_snapshots("meant.py")["result"])
