"""Fixing with a command: captured arguments, guessed fixes, and the run that confirms them."""

import shlex
import sys
from pathlib import Path

import pytest
import torch
from support import run_program, run_with_snapshots, write

from autofix.config import targets
from autofix.config.budget import Budget
from autofix.pipeline.apply import Choices
from autofix.pipeline.inspection import inspect
from autofix.pipeline.traced.apply import fix_with_run
from autofix.tracing.command import split

RUN = shlex.join([sys.executable, "main.py"])


def apply(worker, command=RUN, **choices):
    [(project, files, _)] = targets.on_disk(["."]).found
    chosen = Choices(budget=Budget(examples=3), **choices)
    return fix_with_run(inspect(project, files), command, worker, chosen, lambda *_: None)


def outcomes(report):
    return [
        (f.fix.strategy, f.applied, f.verification.status, f.verification.scope)
        for f in report.findings
    ]


def test_fixes_what_reading_cannot_see_on_the_runs_own_arguments(shared_worker):
    write(
        "model.py",
        """
        import threading

        class Tagger(nn.Module):
            def __init__(self, config):
                super().__init__()
                self.lock = threading.Lock()
                self.table = nn.Embedding(config["words"], 5)
                self.squash = getattr(nn, config["squash"])()
                self.head = nn.Sequential(
                    getattr(nn, config["squash"])(), nn.Dropout(0.3, inplace=True)
                )

            def forward(self, tokens, keep, scratch):
                hidden = self.squash(self.table(tokens))
                row = hidden[0]
                row *= 3
                scratch.append(hidden[keep.bool()].sum())
                return self.head(hidden)
        """,
    )
    write(
        "main.py",
        """
        import json
        from model import Tagger
        torch.manual_seed(0)
        net = Tagger(json.loads('{"words": 7, "squash": "Tanh"}'))
        extra = []
        out = net(torch.tensor([6, 0, 3]), torch.tensor([1.0, 0.0, 1.0]), extra)
        (out.square().sum() + extra[0]).backward()
        """,
    )
    meant = run_with_snapshots()

    report = apply(shared_worker)

    # `row = row * 3` is tried first, and would lose the write that `hidden` needs.
    assert outcomes(report) == [
        ("clone-at-save", True, "verified", "run"),
        ("drop-inplace", True, "verified", "run"),
    ]
    fixed = run_program()
    assert torch.equal(fixed["out"], meant["out"])
    torch.testing.assert_close(fixed["net"].table.weight.grad, meant["net"].table.weight.grad)
    assert not report.errors


def test_a_hazard_behind_a_refused_write_is_met_by_the_second_run(shared_worker):
    path = write(
        "main.py",
        """
        w = torch.ones(3, requires_grad=True)
        w.sum().backward()
        w -= 0.1 * w.grad
        y = getattr(torch, str.join("", ["e", "xp"]))(w)
        y[0] = 0
        y.sum().backward()
        """,
    )
    before = path.read_bytes()

    report = apply(shared_worker, write=False)

    assert [f.code for f in report.findings] == ["AF201", "AF101"]
    assert "no_grad" in report.patch and "clone" in report.patch
    assert path.read_bytes() == before


def test_a_fix_that_the_run_still_trips_over_gives_way_to_one_that_cures():
    write(
        "main.py",
        """
        x = torch.randn(3, requires_grad=True)
        h = x + 1
        known = h.sin()
        hidden = getattr(torch, str.join("", ["c", "os"]))(h)
        part = h[:2]
        part *= 2
        (known + hidden + h).sum().backward()
        """,
    )
    meant = run_with_snapshots()["x"].grad

    report = apply(None)

    assert outcomes(report) == [("clone-at-save", True, "unverified", None)]
    assert torch.equal(run_program()["x"].grad, meant)


@pytest.mark.parametrize("command", ["no-such-command", "", "python 'main.py", "exit 3 && true"])
def test_a_command_that_fails_is_an_error_and_nothing_is_written(command):
    path = write(
        "main.py", "y = torch.ones(2, requires_grad=True).exp()\ny += 1\ny.sum().backward()"
    )
    before = path.read_bytes()

    report = apply(None, command)

    assert report.errors and [f.applied for f in report.findings] == [False]
    assert Path("main.py").read_bytes() == before


def test_only_shell_syntax_needs_a_shell():
    assert split("python 'a b.py' --x=1") == ["python", "a b.py", "--x=1"]
    windows = split(r'"C:\My Envs\python.exe" src\a.py --name="o\'b c"', windows=True)
    assert windows == [r"C:\My Envs\python.exe", r"src\a.py", r"--name=o\'b c"]
    assert split("RANK=0 python a.py")[:2] == split("cd a && python b.py")[:2] == ["sh", "-c"]


def test_a_fix_that_changes_the_runs_results_is_refuted_though_reading_allowed_it():
    write(
        "main.py",
        """
        import sys
        def scaled(w):
            y = w.exp()
            exec("kept.append(y)", {"kept": kept}, sys._getframe().f_locals)
            y *= 3
            return y
        kept, w = [], torch.ones(3, requires_grad=True)
        scaled(w).sum().backward()
        """,
    )

    report = apply(None)

    assert [(f.fix.strategy, f.applied) for f in report.findings] == [("clone-at-save", True)]
    assert torch.allclose(run_program()["kept"][0], 3 * torch.ones(3).exp())


def test_like_layers_of_one_container_are_told_apart(shared_worker):
    write(
        "main.py",
        """
        class Critic(nn.Module):
            def __init__(self):
                super().__init__()
                self.main = nn.Sequential(
                    nn.Linear(4, 4), nn.Tanh(), nn.Dropout(inplace=True),
                    nn.Linear(4, 4), nn.Tanh(), nn.Dropout(inplace=True),
                )

            def forward(self, x):
                return self.main(x)

        Critic()(torch.randn(3, 4)).sum().backward()
        """,
    )
    assert outcomes(apply(shared_worker)) == [("drop-inplace", True, "verified", "run")] * 2
    run_program()
