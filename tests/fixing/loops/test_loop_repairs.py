"""The repairs of loops as people write them. Each repaired program is run."""

import json
import re

import pytest
import torch
from loop_runs import PRELUDE, assert_sound, findings_in, is_broken, repairs_of, trained
from support import FIXTURES

import autofix
from autofix.analysis.interpreter import entry_points

LOOPS = sorted((FIXTURES / "loops").glob("*.py"))
GAN = """\
G, D = mlp(2, 3), mlp(3, 1)
opt_g = torch.optim.SGD(G.parameters(), lr=0.1)
opt_d = torch.optim.SGD(D.parameters(), lr=0.1)
"""
SEPARATE_PASSES = f"""{PRELUDE}{GAN}\
for real in torch.randn(3, 5, 3):
    fake = G(torch.randn(5, 2))
    d_loss = D(fake.detach()).mean() - D(real).mean()
    # Fool the judge.
    g_loss = -D(fake).mean()

    # The judge learns.
    opt_d.zero_grad()
    d_loss.backward(retain_graph=True)
    opt_d.step()

    # The forger learns.
    opt_g.zero_grad()
    g_loss.backward()  # through D
    opt_g.step()
"""


@pytest.mark.parametrize("path", LOOPS, ids=lambda path: path.stem)
def test_a_loop_gets_its_repairs_and_each_trains_as_it_says(path, project):
    text = path.read_text()
    wanted = re.findall(r"reorder|recompute|detach-state", text.partition("\n")[0])
    assert is_broken(text) == bool(wanted)
    if not wanted:
        assert not findings_in(project, text)
    repairs = repairs_of(project, text) if wanted else {}
    assert list(repairs) == wanted
    for strategy, after in repairs.items():
        assert_sound(strategy, text, after)
        assert not findings_in(project, after)


def test_comments_move_with_their_statements_and_the_flag_goes(project):
    repairs = repairs_of(project, SEPARATE_PASSES)
    assert repairs["reorder"].endswith(
        "    # The forger learns.\n    opt_g.zero_grad()\n    g_loss.backward()  # through D\n"
        "    opt_g.step()\n\n"
        "    # The judge learns.\n    opt_d.zero_grad()\n    d_loss.backward()\n    opt_d.step()\n"
    )
    moved = "    opt_d.step()\n\n    # Fool the judge.\n    g_loss = -D(fake).mean()\n"
    assert moved in repairs["recompute"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.rstrip("\n"),
    ],
    ids=["crlf", "tabs", "no last newline"],
)
def test_a_file_keeps_its_form(saved, project):
    clean, other = repairs_of(project, SEPARATE_PASSES), repairs_of(project, saved(SEPARATE_PASSES))
    assert list(other) == ["reorder", "recompute"]
    assert all(other[each].rstrip() == saved(clean[each]).rstrip() for each in clean)


def test_a_forward_pass_moves_from_its_cell_into_the_loop(project):
    sources = [
        PRELUDE + "net = mlp(3, 1)\nopt = torch.optim.SGD(net.parameters(), lr=0.1)",
        "x = torch.randn(5, 3)\nprediction = net(x)",
        "for _ in range(3):\n    opt.zero_grad()\n"
        "    prediction.pow(2).mean().backward(retain_graph=True)\n    opt.step()",
    ]
    cells = [{"cell_type": "code", "source": each.splitlines(True)} for each in sources]
    path = project / "train.ipynb"
    path.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=1))
    (finding,) = autofix.apply(path, prefer="recompute", verify=False, cache=False).findings
    after = ["".join(each["source"]) for each in json.loads(path.read_text())["cells"]]
    assert finding.applied
    assert after[1].strip() == "x = torch.randn(5, 3)"
    assert_sound("recompute", "\n".join(sources), "\n".join(after))


LIGHTNING = f"""import lightning as L
{PRELUDE}\
class Gan(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.forger, self.judge = mlp(2, 3), mlp(3, 1)

    def configure_optimizers(self):
        first = torch.optim.SGD(self.forger.parameters(), lr=0.1)
        return [first, torch.optim.SGD(self.judge.parameters(), lr=0.1)], []

    def training_step(self, batch, index):
        one, two = self.optimizers()
        score = self.judge(self.forger(torch.randn(5, 2))).mean()
        two.zero_grad()
        self.manual_backward(score - self.judge(batch).mean(), retain_graph=True)
        two.step()
        one.zero_grad()
        self.manual_backward(-score)
        one.step()
"""
# What the trainer does under manual optimization.
TRAINER = """
model = Gan()
held = model.configure_optimizers()[0]
model.optimizers = lambda: held
model.manual_backward = lambda loss, **options: loss.backward(**options)
for batch in torch.randn(3, 5, 3):
    model.training_step(batch, 0)
"""


def test_manual_optimization_in_lightning_is_repaired(project):
    def runnable(text):
        text = text.replace("import lightning as L", "").replace("L.LightningModule", "nn.Module")
        return text + TRAINER

    repairs = repairs_of(project, LIGHTNING)
    assert is_broken(runnable(LIGHTNING))
    # The trainer may run on many ranks, where the `inputs` of a reorder would be wrong.
    assert list(repairs) == ["recompute"]
    for strategy, after in repairs.items():
        assert_sound(strategy, runnable(LIGHTNING), runnable(after))


def test_layers_that_another_package_builds_belong_to_their_models_optimizer(project):
    wrapped = """\
from elsewhere import build


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = build(inputs, outputs)

    def forward(self, x):
        return self.body(x)


"""
    text = SEPARATE_PASSES.replace("G, D = mlp(2, 3), mlp", wrapped + "G, D = Net(2, 3), Net")
    (finding,) = findings_in(project, text)
    assert finding.severity == "warning"
    for strategy, after in repairs_of(project, text).items():
        pair = (
            each.replace("from elsewhere import build", "build = mlp") for each in (text, after)
        )
        assert_sound(strategy, *pair)


def test_a_gradient_that_already_leaks_is_kept_and_pointed_out(project):
    text = SEPARATE_PASSES.replace("    opt_d.zero_grad()\n", "")
    text = text.replace("    opt_d.step()\n", "    opt_d.step()\n    opt_d.zero_grad()\n")
    (finding,) = findings_in(project, text)
    assert "`g_loss.backward()` also leaves a gradient for `opt_d`" in finding.fix.training
    ((strategy, after),) = repairs_of(project, text).items()
    assert_sound(strategy, text, after)


@pytest.mark.parametrize(
    ("name", "stale", "says"),
    [
        ("generator_first", "`fake`", "weights of `opt_g`, and used after the update"),
        ("real_score_outside", "`real_score`", "once, outside the loop"),
        ("state_on_the_model", "`model.hidden`", "carried into the next iteration"),
        ("helper_takes_the_flag", "`actor_loss`", "weights of `critic_opt`"),
    ],
)
def test_the_stale_tensor_is_named_where_it_is_computed(name, stale, says, project):
    text = (FIXTURES / "loops" / f"{name}.py").read_text()
    (finding,) = findings_in(project, text)
    (related,) = (each for each in finding.related if each.role == "stale")
    assert related.message.startswith(stale)
    assert says in related.message
    assert stale.strip("`").rpartition(".")[2] + " = " in text.split("\n")[related.line - 1]


def test_a_meta_learner_gets_advice_and_no_patch(project):
    text = f"""{PRELUDE}\
net = mlp(3, 1)
inner = torch.optim.SGD(net.parameters(), lr=0.1)
outer = torch.optim.SGD(net.parameters(), lr=0.1)
for support, query in torch.randn(2, 2, 5, 3):
    start = {{name: each.clone() for name, each in net.state_dict().items()}}
    inner.zero_grad()
    net(support).pow(2).mean().backward()
    inner.step()
    held_out = net(query).pow(2).mean()
    net.load_state_dict(start)
    total = held_out + net(support).mean()
    outer.zero_grad()
    total.backward()
    outer.step()
"""
    (finding,) = findings_in(project, text)
    assert is_broken(text)
    assert finding.fix is None
    assert "train.py:18: the loop restores its weights" in "\n".join(finding.notes)
    assert "nor detach `held_out`" in finding.notes[-1]


GAUSSIAN = f"""{PRELUDE}\
G, D = nn.Linear(1, 1), nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 1))
opt_g = torch.optim.Adam(G.parameters(), lr=0.01, betas=(0.5, 0.9))
opt_d = torch.optim.Adam(D.parameters(), lr=0.03, betas=(0.5, 0.9))
softplus = nn.functional.softplus
for _ in range(500):
    score = D(G(torch.randn(256, 1)))
    d_loss = softplus(score).mean() + softplus(-D(2 + torch.randn(256, 1) / 2)).mean()
    g_loss = softplus(-score).mean()
    opt_d.zero_grad()
    d_loss.backward(retain_graph=True)
    opt_d.step()
    opt_g.zero_grad()
    g_loss.backward()
    opt_g.step()
"""


@pytest.mark.parametrize("strategy", ["reorder", "recompute"])
def test_a_repaired_gan_learns_a_gaussian(strategy, project):
    deviation, mean = trained(repairs_of(project, GAUSSIAN)[strategy])[:2]
    torch.testing.assert_close([mean.item(), abs(deviation.item())], [2.0, 0.5], atol=0.15, rtol=0)


def test_optimizers_are_found_through_the_module_of_a_data_parallel_model(project):
    holder = "pair = nn.DataParallel(Pair()).module\nopt_d = pair.optimizer\nfor real in"
    kind = (
        "class Pair(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.optimizer = torch.optim.SGD(D.parameters(), lr=0.1)\n\n\n"
    )
    text = SEPARATE_PASSES.replace("for real in", kind + holder)
    assert_sound("reorder", text, repairs_of(project, text)["reorder"])


def test_a_loop_that_is_too_long_to_follow_is_judged_by_the_rounds_that_ran(project, monkeypatch):
    monkeypatch.setattr(entry_points, "BUDGET_PER_STATEMENT", 0)
    monkeypatch.setattr(entry_points, "BUDGET", 120)
    loop = (FIXTURES / "loops/methods_share_attributes.py").read_text()
    assert_sound("reorder", loop, repairs_of(project, loop)["reorder"])
