"""What the text formats show for one crash, and the commands that they suggest."""

import contextlib
import os
import pty
import re
import shlex
import subprocess
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import pytest
from support import run_program, write
from typer.testing import CliRunner

import autofix
from autofix.cli import output
from autofix.cli.main import app
from autofix.findings import FileError, Report
from autofix.report import agent, concise

THREE_NETWORKS = """
    E, G, D = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
    opt_e, opt_g, opt_d = (torch.optim.SGD(each.parameters(), lr=0.1) for each in (E, G, D))
    for _ in range(3):
        score = D(G(E(torch.ones(2, 4))))
        opt_d.zero_grad()
        score.mean().backward(retain_graph=True)
        opt_d.step()
        opt_g.zero_grad()
        (-score).mean().backward(retain_graph=True)
        opt_g.step()
        opt_e.zero_grad()
        score.pow(2).mean().backward()
        opt_e.step()
"""
WRITE = "y = torch.ones(3, requires_grad=True).sigmoid()\ny += 1\ny.sum().backward()\n"


def cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def crash(code):
    write("main.py", code)
    with pytest.raises(RuntimeError) as raised:
        run_program()
    frames = traceback.extract_tb(raised.tb)
    own = frames[next(n for n, each in enumerate(frames) if each.filename == "main.py") :]
    lines = ["Traceback (most recent call last):\n", *traceback.format_list(own)]
    Path("job.log").write_text("".join([*lines, f"RuntimeError: {raised.value}\n"]))


@pytest.mark.parametrize("form", ["full", "agent"])
def test_a_patch_that_two_findings_share_is_printed_once(form):
    write("main.py", THREE_NETWORKS)
    printed = cli("check", "--output-format", form).stdout
    assert printed.count("AF301") == 2 and printed.count("repair 1 (reorder)") == 1
    assert "the patch shown for main.py:11:5" in printed


@pytest.mark.parametrize("form", ["full", "concise", "agent"])
def test_with_a_traceback_the_other_findings_are_only_counted(form):
    crash(WRITE)
    write("other.py", WRITE.replace("sigmoid", "tanh"))
    printed = cli("check", "job.log", "--output-format", form).stdout
    assert "main.py:5" in printed and "other.py" not in printed
    assert "`autofix check` lists 1 other finding." in printed
    command = re.search(r"fixed with `autofix (.*?)`", printed)[1]
    cli(*shlex.split(command), "--no-verify")
    run_program()
    assert "+=" in Path("other.py").read_text()


def test_the_command_of_a_repair_keeps_the_traceback():
    crash(THREE_NETWORKS)
    printed = cli("check", "--traceback", "job.log", "--output-format", "agent").stdout
    assert len(printed.encode()) < 2000
    command = re.findall(r"to apply it: autofix (.*)", printed)[1]
    assert command == "apply --prefer recompute --traceback job.log"
    cli(*shlex.split(command), "--no-verify")
    run_program()


def test_an_unexplained_error_fails_and_says_what_to_do():
    write("main.py", WRITE)
    (finding,) = autofix.check().findings
    suspect = replace(finding, severity="warning", suspect=True)
    for findings in (), (suspect,):
        report = Report(findings=findings, explained=False)
        assert output.status(report, strict=False) == output.FINDINGS
        assert "autofix apply --run" in concise.render(report)
    assert "--run" not in concise.render(replace(report, traceable=False))
    assert "[suspect]" in concise.render(report)


def test_the_agent_format_is_bounded_and_keeps_what_matters():
    write("main.py", THREE_NETWORKS)
    report = autofix.check()
    flooded = replace(
        report,
        findings=tuple(replace(each, message="\u00e9" * 5000) for each in report.findings) * 50,
        notes=("a note",) * 500,
        errors=(FileError(path="old.py", message="does not parse"),) * 500,
    )
    for each in report, flooded:
        printed = agent.render(each)
        assert len(printed.encode()) < 2000 and concise.summary(each) in printed
        assert printed.startswith("main.py:11:5: error AF301")
    assert printed.endswith("has the rest.\n")
    assert agent.render(report).count("to apply it") == 2


def test_piped_output_stays_on_the_terminal():
    code = "from autofix.cli.echo import standard_input; print(len(standard_input().read()))"
    ours, theirs = pty.openpty()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        options = {"input": b"epoch 1", "stdout": subprocess.PIPE, "stderr": theirs}
        assert subprocess.run([sys.executable, "-c", code], **options).stdout == b"7\n"
        assert os.read(ours, 100) == b"epoch 1"


def test_a_run_that_does_not_hit_the_error_leaves_it_to_the_traceback():
    crash(WRITE)
    other = write("other.py", "w = torch.ones(2, requires_grad=True)\nw -= 1\n")
    arguments = "apply", "--no-verify", "--traceback", "job.log", "--run"
    assert cli(*arguments, "no-such-program").exit_code == 2
    assert "+=" in Path("main.py").read_text()
    result = cli(*arguments, f"{sys.executable} other.py")
    assert "did not hit this error" in result.stderr and "-=" in other.read_text()
    assert "no_grad" not in other.read_text()
    run_program()
