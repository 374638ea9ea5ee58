"""Random programs hold the analysis and the fixes against real autograd."""

import os
from pathlib import Path
from unittest import mock

import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support import findings, run_program, run_with_snapshots, write

import autofix

NAMES = ("a", "b", "c", "d")
OPERATIONS = [
    "torch.sigmoid({1})", "{1}.tanh()", "F.relu({1})", "{1}.sin()", "F.softmax({1}, dim=1)",
    "F.leaky_relu({1})", "{1} * 2", "{1} + 1", "-{1}", "{1}.clone()", "{1} + {2}", "{1} * {2}",
    "{1} / ({2} ** 2 + 1)", "torch.mm({1}, {2})", "{1}[[1, 0, 2]]",
    "scale({1}, {2})", "squash({1})",
]  # fmt: skip
VIEWS = ["{1}", "{1}.t()", "{1}[:]", "{1}.unsqueeze(0)[0]", "{1}.detach()"]
WRITES = [
    "{0}[0] = 1", "{0}[:, 1] += {1}[:, 0] * 1", "{0} += {1} * 1", "{0} *= 2", "{0} *= {1} + 0",
    "{0}.mul_(0.5)", "{0}.sigmoid_()", "{0} = {1}.add_(1)", "{0}[{0} > 0.5] = 0.25",
    "{0} = F.relu({1}, inplace=True)", "torch.clamp_({0}, max=0.5)",
    "blank({0})", "{0} = bump({1})",
]  # fmt: skip
HEADER = """
import os

def scale(x, y):
    return x * y

def squash(x):
    return torch.tanh(x)

def blank(x):
    x[1] = 0

def bump(x):
    x += 1
    return x

FLAG = {flag}
weights = [torch.randn(3, 3, requires_grad=True), torch.randn(3, 3, requires_grad=True)]
a, b = weights[0] * 1, weights[1] * 1
c, d = torch.randn(3, 3), torch.randn(3, 3)
"""


def statements(templates):
    names = st.sampled_from(NAMES)
    return st.builds(str.format, st.sampled_from(templates), names, names, names)


def block(header, body):
    return "\n    ".join([header, *body])


SIMPLE = st.one_of(
    statements([f"{{0}} = {each}" for each in OPERATIONS]),
    statements([f"{{0}} = {each}" for each in OPERATIONS[:5] + VIEWS]),
    statements(WRITES),
)
BODY = st.lists(SIMPLE, min_size=1, max_size=3)
LOOP = st.builds(block, st.just("for _ in range(2):"), BODY)
BRANCH = st.builds(lambda a, b: f"{block('if FLAG:', a)}\n{block('else:', b)}", BODY, BODY)
PROGRAMS = st.tuples(
    st.lists(st.one_of(SIMPLE, SIMPLE, SIMPLE, LOOP, BRANCH), min_size=3, max_size=7),
    st.sets(st.sampled_from(NAMES), min_size=2).map(sorted),
)
SEEDED = settings(
    max_examples=int(os.environ.get("RANDOM_PROGRAMS", "150")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def save(program, flag):
    body, used = program
    loss = " + ".join(f"({name} * {n + 2}).sum()" for n, name in enumerate(used))
    footer = f"loss = {loss}\nloss.backward()\nresult = [loss, *weights, {', '.join(used)}]\n"
    write("main.py", HEADER.format(flag=flag) + "\n".join(body) + "\n" + footer)


def outcome(run):
    """The values and gradients, or None if autograd raises its in-place error."""
    try:
        variables = run()
    except RuntimeError as error:
        assume("modified by an inplace operation" in str(error))
        return None
    return variables["result"], [weight.grad for weight in variables["weights"]]


def apply_and_compare(flags):
    def results(run):
        found = []
        for flag in flags:
            with mock.patch.dict(os.environ, FLAG=flag):
                found.append(outcome(run))
        return found

    expected, broken = results(run_with_snapshots), None in results(run_program)
    report = autofix.apply(verify=False, cache=False)
    assert not report.errors
    if all(each.applied for each in report.findings):
        torch.testing.assert_close(results(run_program), expected)
        assert not findings()
    return broken, [each for each in report.findings if each.code != "AF104"]


@SEEDED
@given(PROGRAMS, st.booleans())
def test_an_error_exactly_where_pytorch_raises(program, flag):
    save(program, flag)
    broken, reported = apply_and_compare([""])
    assert {each.severity for each in reported} == ({"error"} if broken else set())
    assert all(each.applied for each in reported), Path("main.py").read_text()


@SEEDED
@given(PROGRAMS)
def test_a_branch_that_cannot_be_decided_is_followed_both_ways(program):
    save(program, "os.environ['FLAG']")
    broken, reported = apply_and_compare(["", "on"])
    assert reported or not broken
