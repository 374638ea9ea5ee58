"""Each rule's page is true: its example is wrong, and its advice and its fix are right."""

import re

import pytest
import torch
from manual_pages import blocks, page
from support import run_program, run_with_snapshots
from usage_support import found, report, save

from autofix.config.registry import all_rules
from autofix.report import rule_pages

# The example of AF108 needs a process group and an old torch; tests/releases runs it.
# That of AF401 needs its traceback; tests/tracebacks runs it.
RUNNABLE = [rule for rule in all_rules() if rule.name not in ("buffer-broadcast", "lost-graph")]
each_rule = pytest.mark.parametrize("rule", RUNNABLE, ids=lambda rule: rule.code)


def gradients(variables):
    modules = [each for each in variables.values() if isinstance(each, torch.nn.Module)]
    tensors = [*variables.values(), *(each for module in modules for each in module.parameters())]
    return [each.grad for each in tensors if isinstance(each, torch.Tensor) and each.is_leaf]


def is_wrong(path):
    try:
        actual = gradients(run_program(path))
    except RuntimeError as error:
        assert re.search("(?i)in-?place|written-to|Inference tensors|a second time", str(error))
        return True
    pairs = zip(actual, gradients(run_with_snapshots(path)), strict=True)
    return any(one is not None and not torch.allclose(one, other) for one, other in pairs)


def test_the_page_of_rules_is_up_to_date():
    assert page("rules") == rule_pages.render()


@each_rule
def test_a_rules_example_is_wrong_and_its_advice_is_right(rule):
    example, advice = blocks(rule.page, "python")
    save("example.py", example)
    save("advice.py", advice)
    assert found() == [f"example.py {rule.code}"]
    assert is_wrong("example.py") == (rule.name != "old-release")
    assert not is_wrong("advice.py")


@each_rule
def test_a_rules_example_is_repaired_if_the_rule_has_a_safe_fix(rule):
    path = save("example.py", blocks(rule.page, "python")[0])
    awaits_a_run = rule.name == "overlapping-source"
    (finding,) = report("apply", *["--no-verify"] * (not awaits_a_run))["findings"]
    assert finding["applied"] == bool(rule.fixes)
    assert is_wrong(path) != bool(rule.fixes)
