"""Repairs of loops that run on many ranks, held against two processes on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from gan_parts import FORGER, JUDGE, NETS, SEPARATE, SHARED, gan
from loop_runs import findings_in, repairs_of

import autofix

DDP = "from torch.nn.parallel import DistributedDataParallel as DDP\n"
WRAPPED = DDP + NETS + "G, D = DDP(G), DDP(D)\n"
BY_NAME = NETS + 'wrap = getattr(nn.parallel, "".join(["DistributedData", "Parallel"]))\n'
SHARDED = NETS + "from torch.distributed.fsdp import fully_shard\nfully_shard(G)\nfully_shard(D)\n"
ONE_WRAPPER = f"""{DDP}
class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.g, self.d = mlp(2, 3), mlp(3, 1)

    def forward(self, z, real):
        score = self.d(self.g(z))
        return score.exp().mean() + (-self.d(real)).exp().mean(), (-score).exp().mean()


pair = DDP(Pair())
G, D = pair.module.g, pair.module.d
"""
FORGER_FIRST = FORGER.replace("backward()", "backward(retain_graph=True)") + JUDGE
LOOPS = {
    "shared-score": gan(WRAPPED),
    "separate-passes": gan(WRAPPED, forward=SEPARATE),
    "generator-first": gan(WRAPPED).replace(JUDGE + FORGER, FORGER_FIRST),
    "one-wrapper": gan(ONE_WRAPPER, forward="    d_loss, g_loss = pair(z, real)\n"),
    "wrapped-by-name": gan(BY_NAME + "G, D = wrap(G), wrap(D)\n", forward=SEPARATE),
    "sharded": gan(SHARDED),
}
# What is right in one process.
AGAIN = "    g_loss = (-D(fake)).exp().mean()\n"
DRIFTING = {
    "swapped": LOOPS["separate-passes"].replace(JUDGE + FORGER, FORGER_FIRST),
    "half-recomputed": gan(WRAPPED, between=AGAIN),
}


def on_two_ranks(folder, programs):
    folder.mkdir()
    for name, text in programs.items():
        (folder / f"{name}.py").write_text(text)
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, Path(__file__).with_name("two_ranks.py")]
    ranks = [
        subprocess.Popen(
            [*command, rank, folder], env=os.environ | loopback, stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    first, _ = (each.communicate()[0] for each in ranks)
    return json.loads(first)


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface")
def test_every_repair_keeps_two_ranks_equal_and_learning(project, tmp_path):
    repaired = {}
    for name, text in LOOPS.items():
        repairs = repairs_of(project, text)
        assert list(repairs) == ["recompute"], name
        repaired[name] = repairs["recompute"]
    found = on_two_ranks(tmp_path / "ranks", repaired | DRIFTING)
    assert found == dict.fromkeys(repaired, "agrees") | dict.fromkeys(DRIFTING, "drifts")


@pytest.mark.parametrize(
    "setup",
    [
        "from accelerate import Accelerator\nG, D = Accelerator().prepare(G, D)\n",
        "from accelerate import Accelerator\nhf = Accelerator()\nG, opt_g = hf.prepare(G, opt_g)\n",
        "from lightning import Fabric\nrun = Fabric()\nG, opt_g = run.setup(G, opt_g)\n",
        "from cluster import launch\nG, D, opt_g, opt_d = launch(G, D, opt_g, opt_d)\n",
        "from cluster import spread\nspread(G)\nspread(D)\n",
    ],
    ids=["accelerate", "accelerate renamed", "fabric", "unknown launcher", "in place"],
)
def test_a_launcher_gets_the_repair_that_is_right_under_ddp(setup, project):
    right = repairs_of(project, LOOPS["shared-score"])["recompute"]
    ((strategy, after),) = repairs_of(project, gan(setup=setup)).items()
    assert strategy == "recompute"
    assert after.count("fake = G(z)") == right.count("fake = G(z)") == 2


def test_a_wrapper_in_another_file_counts_unless_that_is_another_program(project):
    def strategies():
        (finding,) = autofix.check(project / "train.py").findings
        return [each.strategy for each in (finding.fix, *finding.alternatives)]

    (project / "train.py").write_text("import helpers\n" + gan(forward=SEPARATE))
    (project / "helpers.py").write_text("# No DistributedDataParallel here.\n")
    (project / "other.py").write_text(DDP)
    assert strategies() == ["reorder", "recompute"]
    (project / "other.py").write_text(DDP + "import train\n")
    assert strategies() == ["recompute"]


def test_withheld_repairs_name_the_lines_in_their_way(project):
    text = gan(WRAPPED, setup="batches = iter(torch.randn(6, 5, 2))\n")
    text = text.replace("G(z)", "G(next(batches))")
    (finding,) = findings_in(project, text)
    lines = [each.strip() for each in text.splitlines()]
    wrapper, draw = (lines.index(each) + 1 for each in (DDP.strip(), "fake = G(next(batches))"))
    reorder, recompute, warning = finding.notes
    assert finding.fix is None
    assert reorder.startswith(f"`reorder` is not offered because of train.py:{wrapper}: ")
    assert recompute.startswith(f"`recompute` is not offered because of train.py:{draw}: ")
    assert warning.startswith("do not")


@pytest.mark.parametrize(
    ("after", "status"),
    [
        (DRIFTING["swapped"], "refuted"),
        (gan(WRAPPED, forward=SEPARATE, between=AGAIN), "verified"),
    ],
    ids=["swapped", "recomputed"],
)
def test_the_verifier_knows_which_pass_is_averaged(after, status, judged_loop):
    found = judged_loop(LOOPS["separate-passes"], after)
    assert found.status == status, found.reason
    assert ("not averaged" in found.reason) == (status == "refuted")


def test_the_verifier_does_not_vouch_for_drift_that_was_there_before(judged_loop):
    found = judged_loop(gan(WRAPPED, forward=SHARED), DRIFTING["half-recomputed"])
    assert (found.status, "not averaged" in found.reason) == ("unverified", True)


def test_the_verifier_does_not_vouch_for_inputs_on_shards(judged_loop):
    confined = "    g_loss.backward(inputs=list(G.parameters()))\n    opt_d.step()\n"
    after = LOOPS["sharded"].replace("    opt_d.step()\n", "")
    found = judged_loop(LOOPS["sharded"], after.replace("    g_loss.backward()\n", confined))
    assert (found.status, "sharded" in found.reason) == ("unverified", True)
