"""The user chooses how a loop should train."""

import json
import shlex

import pytest
from loop_runs import assert_sound
from support import FIXTURES
from typer.testing import CliRunner

import autofix
from autofix.cli.main import app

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
