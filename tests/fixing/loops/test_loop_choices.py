"""The user chooses how a loop should train."""

import json
import shlex

import pytest
from loop_runs import PRELUDE, assert_sound, findings_in
from support import FIXTURES
from typer.testing import CliRunner

import autofix
from autofix.cli.main import app
from autofix.config import targets
from autofix.hazard import Call, Hazard, Save, Span, Write
from autofix.pipeline.inspection import inspect
from autofix.pipeline.traced.evidence import Evidence

BROKEN = (FIXTURES / "loops" / "three_networks.py").read_text()


@pytest.fixture
def script(project):
    path = project / "train.py"
    path.write_text(BROKEN)
    return path


def run(*arguments, answers=None):
    return CliRunner().invoke(app, arguments, input=answers)


def test_plain_apply_writes_nothing_and_judges_every_repair(script, shared_worker):
    first, second = autofix.apply(script).findings
    assert script.read_text() == BROKEN
    assert first.fix.edits == second.fix.edits
    verdicts = [(first.fix.strategy, first.verification.status)]
    verdicts += [(each.strategy, each.verification.status) for each in first.alternatives]
    assert verdicts == [("reorder", "verified"), ("recompute", "verified")]


def test_the_command_that_is_shown_applies_that_repair(script):
    shown = [line for line in run("check").output.splitlines() if "to apply it: " in line]
    command = shlex.split(shown[1].partition("autofix ")[2])
    assert run(*command, "--no-verify").exit_code == 0
    assert "inputs=" not in script.read_text()
    assert_sound("recompute", BROKEN, script.read_text())


@pytest.mark.parametrize(
    ("options", "strategy"),
    [
        ({"unsafe_fixes": True}, "reorder"),
        ({"prefer": "recompute"}, "recompute"),
        ({"prefer": "detach-state", "unsafe_fixes": True}, "reorder"),
        ({"prefer": "detach-state"}, None),
    ],
)
def test_a_repair_is_taken_only_if_asked_for(options, strategy, script):
    findings = autofix.apply(script, verify=False, **options).findings
    assert [each.fix.strategy if each.applied else None for each in findings] == [strategy] * 2
    if strategy:
        assert_sound(strategy, BROKEN, script.read_text())


@pytest.mark.parametrize(("answer", "strategy"), [("2", "recompute"), ("reorder", "reorder")])
def test_interactive_asks_once_for_a_loop(answer, strategy, script):
    result = run("apply", "-i", "--no-verify", "--output-format", "json", answers=f"7\n{answer}\n")
    findings = json.loads(result.stdout)["findings"]
    assert [(each["applied"], each["fix"]["strategy"]) for each in findings] == [
        (True, strategy)
    ] * 2
    assert_sound(strategy, BROKEN, script.read_text())


def test_the_cache_keeps_the_alternatives(script):
    fresh, cached = (autofix.check(script).findings for _ in range(2))
    assert fresh == cached
    assert [each.strategy for each in cached[0].alternatives] == ["recompute"]


def test_an_unknown_strategy_is_an_error(script):
    result = run("apply", "--prefer", "detach")
    assert result.exit_code == 2
    assert "detach-state" in result.output
    with pytest.raises(ValueError, match="no strategy 'detach'"):
        autofix.apply(script, prefer="detach")


def test_a_loop_that_only_a_run_showed_gets_the_same_repairs(project):
    text = f"""{PRELUDE}\
forger, judge = eval("mlp(2, 3), mlp(3, 1)")
one, two = eval("[torch.optim.SGD(each.parameters(), lr=0.1) for each in (forger, judge)]")
for real in torch.randn(3, 5, 3):
    fake = forger(torch.randn(5, 2))
    caught = judge(fake.detach()).mean() - judge(real).mean()
    fooled = -judge(fake).mean()
    two.zero_grad()
    caught.backward()
    two.step()
    one.zero_grad()
    fooled.backward()
    one.step()
"""
    assert not findings_in(project, text)
    path = str(project / "train.py")

    def call(code):
        line = [each.strip() for each in text.split("\n")].index(code) + 1
        return Span(path, line, 5, line, 5 + len(code)), (Call(path, "", line),)

    step, backward = call("two.step()"), call("fooled.backward()")
    saved, stack = call("fooled = -judge(fake).mean()")
    traced = Hazard(
        "saved",
        Write(step[0], "step", "step", "two.step()", stack=step[1], updates_weights=True),
        (Save(saved, "linear", "weight", stack=stack),),
        backward=backward[0],
        backward_stack=backward[1],
    )
    ((known, files, _),) = targets.on_disk([path], None).found
    evidence = Evidence(inspect(known, files), [traced], only_traced=False)
    ((hazard, rule),) = evidence.inspection.claimed
    repairs = [each for each in evidence.candidates(hazard, rule) if each.training]
    assert [each.strategy for each in repairs] == ["reorder", "recompute"]
    for each in repairs:
        assert_sound(each.strategy, text, evidence.read.finder.texts_after(each.edits)[path])
