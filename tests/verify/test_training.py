"""Repairs of training loops, judged_loop by the worker."""

import pytest
from loop_repairs import AGENT, GAN, HEAD, RIGHT, WRONG, versions
from test_verdicts import judged
from unbuildable_loops import LOOPS

import autofix
from autofix.config.settings import load_settings
from autofix.pipeline.compare import compare
from autofix.portable.protocol import Allowance, Frame, Job, Text
from autofix.verify.job_builder import as_loop_job

EXACT, FROZEN, CUT = "copy of every saved tensor", "weights frozen", "carried graph cut"
COMPARISONS = {"confine": EXACT, "delay": EXACT, "recompute": FROZEN, "detach": CUT}
# What the record of a few steps cannot show to be wrong, but gives reason to doubt.
DOUBTED = {
    "detach-and-swap",
    "drop-the-schedule",
    "recompute-only-at-first",
    "refresh-and-detach-the-old-policy",
}

RESTORING = """\
model = net(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    x = torch.randn(4, 3)
    first, second = model(x).pow(2).mean(), model(x).pow(2).mean()
    first.backward()
    shifts = [0.05 * weight.grad for weight in model.parameters()]
    with torch.no_grad():
        for weight, shift in zip(model.parameters(), shifts):
            weight.add_(shift)
    optimizer.zero_grad()
    second.backward()
    with torch.no_grad():
        for weight, shift in zip(model.parameters(), shifts):
            weight.sub_(shift)
    optimizer.step()
    optimizer.zero_grad()
"""


def replaced(code, replacements):
    for old, new in replacements:
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    return code


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_repair_is_verified_on_the_users_networks(name, judged_loop):
    found = judged_loop(*versions(*RIGHT[name]))
    assert (found.status, found.scope, found.reproduced) == ("verified", "function", True)
    assert COMPARISONS[name.partition("-")[0]] in found.reason


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_repair_is_never_verified(name, judged_loop):
    loop, replacements, words = WRONG[name]
    found = judged_loop(*versions(loop, replacements))
    assert found.status == ("unverified" if name in DOUBTED else "refuted")
    assert words in found.reason


@pytest.mark.parametrize("name", LOOPS)
def test_stubs_tell_a_right_repair_from_a_wrong_one(name, judged_loop):
    loop, right, wrong = LOOPS[name]
    found = judged_loop(loop, replaced(loop, right))
    assert (found.status, found.scope) == ("verified", "slice"), found.reason
    assert "stubs" in found.reason
    found = judged_loop(loop, replaced(loop, wrong))
    assert found.status == ("unverified" if name == "language" else "refuted"), found.reason


def test_stubs_do_not_vouch_for_what_they_ignore(shared_worker):
    loop, right, _ = LOOPS["language"]
    after = replaced(loop, [*right, ("width, 2, batch", "width, 1, batch")])
    found = judged(shared_worker, loop, after)
    assert (found.status, "a constant" in found.reason) == ("unverified", True), found.reason


def test_a_few_steps_do_not_vouch_for_a_new_condition(shared_worker):
    again = "    g_loss = F.softplus(-D(fake)).mean()\n    opt_g.zero_grad()\n"
    guarded = "    if step < 10:\n        opt_d.step()"
    before, after = versions(
        GAN, [("    opt_g.zero_grad()\n", again), ("    opt_d.step()", guarded)]
    )
    found = judged(shared_worker, before, after)
    assert (found.status, "adds the test" in found.reason) == ("unverified", True), found.reason


def test_a_change_after_training_is_not_vouched_for(judged_loop):
    before, after = versions(*RIGHT["delay-an-update-by-hand"])
    found = judged_loop(before + "kept = a * 2\n", after + "kept = a * 3\n")
    assert found.status == "unverified"
    assert "after training" in found.reason


def test_a_recompute_does_not_pass_for_a_reorder(judged_loop):
    before, after = versions(*RIGHT["recompute-in-a-branch"])
    assert judged_loop(before, after, "recompute").status == "verified"
    assert judged_loop(before, after, "reorder").status == "refuted"


def test_a_repair_that_still_fails_is_refuted(judged_loop):
    found = judged_loop(
        *versions(GAN, [("g_loss.backward()", "g_loss.backward(retain_graph=True)")])
    )
    assert found.status == "refuted"
    assert "overwritten tensor" in found.reason


@pytest.mark.parametrize("lead", ["", "import elsewhere\nelsewhere.model.step()\n"])
def test_a_repair_that_only_moves_the_error_is_refuted(lead, judged_loop):
    rounds = "    if step:\n        g_loss = F.softplus(-on_fake).mean()\n"
    again = "    g_loss = F.softplus(-D(fake)).mean()\n"
    before, after = versions(
        GAN, [("    opt_g.zero_grad()\n", again + rounds + "    opt_g.zero_grad()\n")]
    )
    found = judged_loop(lead + before, lead + after, "recompute")
    assert (found.status, found.scope) == ("refuted", "slice" if lead else "function")


def test_another_broken_loop_does_not_refute_a_repair(judged_loop):
    before, after = versions(*RIGHT["recompute-in-a-branch"])
    found = judged_loop(before + GAN, after + GAN, "recompute")
    assert (found.status, "a later one fails" in found.reason) == ("unverified", True), found.reason


def test_a_write_that_fails_before_any_update_does_not_refute_a_repair(judged_loop):
    before, after = versions(*RIGHT["recompute-in-a-branch"])
    other = "import torch\ntorch.ones(2, requires_grad=True).exp().add_(1).sum().backward()\n"
    found = judged_loop(other + before, other + after, "recompute")
    assert (found.status, "another write" in found.reason) == ("unverified", True), found.reason


def test_stubs_keep_the_class_of_a_layer(judged_loop):
    before = """if True:
        import torch, absent
        from torch import nn

        trunk, head = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
        weights = [each.weight for each in head if type(each) == nn.Linear]
        biases = [each.bias for each in head if isinstance(each, nn.Linear)]
        first = torch.optim.SGD(weights + biases, lr=0.1)
        second = torch.optim.SGD(trunk.parameters(), lr=0.1)
        for x in absent.batches():
            score = head(trunk(x))
            score.pow(2).mean().backward(retain_graph=True)
            first.step()
            score.mean().backward(inputs=list(trunk.parameters()))
            second.step()
    """
    after = before.replace("    first.step()\n        ", "") + "        first.step()\n"
    assert judged_loop(before, after, "reorder").status == "verified"


def test_the_slopes_that_rrelu_draws_reach_the_reference(judged_loop):
    before, after = versions(*RIGHT["delay-an-update-by-hand"])
    found = judged_loop(
        *(
            each.replace("(x @ a).tanh()", "F.rrelu(x @ a, training=True)")
            for each in (before, after)
        )
    )
    assert (found.status, found.scope) == ("verified", "function"), found.reason


def test_a_read_of_a_weight_may_not_change_sides_with_its_update(judged_loop):
    update, average = "        b -= 0.1 * b.grad\n", "    mean += b.detach()\n"
    before, after = ("mean = 0\n" + each for each in versions(*RIGHT["delay-an-update-by-hand"]))
    before = before.replace(update, update + average)
    assert judged_loop(before, after.replace(update, update + average)).status == "verified"
    found = judged_loop(
        before, after.replace("    a.grad = None\n", average + "    a.grad = None\n")
    )
    assert (found.status, "now reads `b`" in found.reason) == ("unverified", True), found.reason


def test_a_repair_may_not_change_what_the_loop_adds_up(shared_worker):
    before, after = ("total = 0\n" + each for each in versions(*RIGHT["delay-an-update-by-hand"]))
    adding = "    total += {}.item()\n".format
    assert (
        judged(shared_worker, before + adding("first"), after + adding("first")).status
        == "verified"
    )
    found = judged(shared_worker, before + adding("first"), after + adding("second"))
    assert (found.status, "collects" in found.reason) == ("unverified", True), found.reason


def test_only_what_a_loop_uses_of_another_file_is_run(judged_loop, tmp_path):
    (tmp_path / "options.py").write_text(
        "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--steps', default=5)\nargs = parser.parse_args()\n1 / 0\n"
    )
    pair = versions(*RIGHT["delay-an-update-by-hand"])
    found = judged_loop(
        *(
            "from options import args\n" + each.replace("range(5)", "range(args.steps)")
            for each in pair
        )
    )
    assert (found.status, found.scope) == ("verified", "function"), found.reason


def test_the_original_must_fail(judged_loop):
    _, repaired = versions(*RIGHT["recompute-in-a-branch"])
    found = judged_loop(repaired, repaired.replace("range(40)", "range(41)"))
    assert (found.status, found.reproduced) == ("unverified", False)


def test_a_loop_that_restores_its_weights_is_left_unverified(judged_loop):
    again = [("    second.backward()", "    model(x).pow(2).mean().backward()")]
    found = judged_loop(*versions(RESTORING, again))
    assert found.status == "unverified"
    assert "restores its weights" in found.reason


def test_a_hazard_behind_a_setting_is_steered_to(tmp_path, shared_worker):
    loop, replacements = RIGHT["recompute-in-a-branch"]
    before, after = versions(loop.replace("delay=2", "delay=1000"), replacements)
    path = str(tmp_path / "main.py")
    line = before.splitlines().index("            actor_loss.backward()") + 1
    old, new = ({path: Text(code, list(range(1, 200)))} for code in (before, after))
    job = Job(str(tmp_path), old, new, [], (Frame(path, "", line),), budget=Allowance(examples=1))
    found = shared_worker.verify(as_loop_job(job)).verification
    assert (found.status, found.scope) == ("verified", "slice")


def test_verify_judges_a_persons_repair(tmp_path, shared_worker):
    paths = [tmp_path / name / "main.py" for name in ("before", "after")]
    for path, code in zip(paths, versions(*RIGHT["recompute-in-a-branch"]), strict=True):
        path.parent.mkdir()
        path.write_text(code)
    settings = load_settings(str(tmp_path), {"examples": 1})
    found = compare(*(str(path.parent) for path in paths), shared_worker, settings)
    assert found.status == "verified"
    assert FROZEN in found.reason


def test_apply_verifies_the_repair_that_it_writes(tmp_path, shared_worker):
    path = tmp_path / "main.py"
    path.write_text(HEAD + AGENT)
    (finding,) = autofix.apply([path], unsafe_fixes=True).findings
    assert finding.applied
    assert finding.verification.status == "verified"
    exec(path.read_text(), {})
