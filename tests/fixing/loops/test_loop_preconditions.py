"""Loops on which one repair would be wrong. Those that are offered are run."""

import pytest
import torch
from gan_parts import NETS, SEPARATE, SHARED, gan
from loop_runs import PRELUDE, assert_sound, findings_in, is_broken, repairs_of, snapshots

import autofix

COPY = "import copy\nimport os\nbest = copy.deepcopy(D)\n"
SYNC = "best.load_state_dict(D.state_dict())"
IS_FRESH = "    seen.append(best[0].weight.equal(D[0].weight))\n"
CALLBACK = f"class Sync:\n    def __call__(self):\n        {SYNC}\n"
CALLBACK += "logs = [globals()[each]() for each in os.getenv('UNSET', 'Sync').split()]\n"
CHECKPOINTED = """\
from torch.utils.checkpoint import checkpoint_sequential


class Forger(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.body = nn.Linear(2, 2), mlp(2, 3)

    def forward(self, z):
        return checkpoint_sequential(self.body, 2, self.first(z), use_reentrant=True)


G, D = Forger(), mlp(3, 1)
"""
COUNTING = """\
class Stream:
    def __init__(self):
        self.rows, self.at = torch.randn(40, 5, 3), [0]

    def take(self):
        self.at[0] += 1
        return self.rows[self.at[0]]


stream = Stream()
"""
PRETRAINED = "G = nn.Sequential(nn.Embedding.from_pretrained(torch.randn(2, 2)), mlp(2, 3))\n"
BOTH, REORDER, RECOMPUTE = ["reorder", "recompute"], ["reorder"], ["recompute"]
LOOPS = {
    "a callback that is picked by name": (
        gan(
            setup=COPY + CALLBACK,
            between="    for each in logs:\n        each()\n",
            after=IS_FRESH,
        ),
        RECOMPUTE,
    ),
    "a copy in an except block": (
        gan(
            setup=COPY,
            between=f"    try:\n        os.environ['-']\n    except KeyError:\n        {SYNC}\n",
            after=IS_FRESH,
        ),
        RECOMPUTE,
    ),
    "a hook on a step": (
        gan(setup="opt_d.register_step_post_hook(lambda *_: seen.append(G[0].bias.sum() > 9))\n"),
        RECOMPUTE,
    ),
    "a reentrant checkpoint": (gan(CHECKPOINTED), RECOMPUTE),
    "a frozen embedding": (
        gan(NETS + PRETRAINED, top="    z = (z[:, 0] > 0).long()\n"),
        RECOMPUTE,
    ),
    "a frozen layer": (gan(setup='getattr(G[0], "requires" + "_grad_")(False)\n'), BOTH),
    "a generator that is frozen while warming up": (
        gan(top="    G.requires_grad_(step >= 2)\n"),
        RECOMPUTE,
    ),
    "an input whose gradient is read": (
        gan(top="    z = z.clone().requires_grad_()\n", after="    z.grad.sum()\n"),
        RECOMPUTE,
    ),
    "an input that is overwritten under another name": (
        gan(forward=SHARED.replace("fake = G(z)\n    score = D(fake)", "score = D(G(z * 1))"))
        .replace("    opt_d.zero_grad()", "    nn.init.zeros_(z)\n    opt_d.zero_grad()"),
        REORDER,
    ),
    "a call that counts": (
        gan(
            setup=COUNTING,
            forward=SHARED.replace("D(fake)", "D(fake + stream.take())"),
            after="    seen.append(stream.at[0])\n",
        ),
        REORDER,
    ),
    "an unrelated freeze": (
        gan(setup="other = mlp(1, 1)\n", between="    other.eval()\n", after="    other.train()\n"),
        ["reorder", "recompute"],
    ),
}  # fmt: skip


def observed(text):
    scope = {}
    torch.manual_seed(0)
    with snapshots():
        exec(text, scope)
    return scope["seen"]


@pytest.mark.parametrize("name", LOOPS)
def test_only_the_right_repairs_are_offered(name, project):
    text, wanted = LOOPS[name]
    repairs = repairs_of(project, text)
    assert is_broken(text)
    assert list(repairs) == wanted
    for strategy, after in repairs.items():
        assert_sound(strategy, text, after)
        assert observed(after) == observed(text)


@pytest.mark.parametrize(("release", "strategy"), [("1.7", "recompute"), ("1.8", "reorder")])
def test_inputs_needs_a_torch_that_has_it(release, strategy, project):
    (project / "train.py").write_text(gan())
    (finding,) = autofix.check(settings={"target-torch": release}).findings
    assert finding.fix.strategy == strategy


UNSEEN = f"""{PRELUDE}\
def train(actor, critic, actor_opt, critic_opt, batches):
    for x in batches:
        action = actor(x)
        actor_loss = -critic(x * action).mean()
        critic_loss = (critic(x) - 1).pow(2).mean()
        critic_opt.zero_grad()
        critic_loss.backward()
        critic_opt.step()
        actor_opt.zero_grad()
        actor_loss.backward()
        actor_opt.step()
"""
SHARING_CALLER = """
trunk = mlp(3, 3)
nets = [nn.Sequential(trunk, mlp(3, 1)) for _ in range(2)]
train(*nets, *(torch.optim.SGD(each.parameters(), lr=0.1) for each in nets), torch.randn(3, 5, 3))
"""


def test_networks_from_out_of_sight_may_share_a_trunk(project):
    ((strategy, after),) = repairs_of(project, UNSEEN).items()
    assert is_broken(UNSEEN + SHARING_CALLER)
    assert_sound(strategy, UNSEEN + SHARING_CALLER, after + SHARING_CALLER)


def test_a_repair_that_assumes_says_so_and_is_the_last_resort(project):
    text = UNSEEN.replace("actor(x)", "actor(next(batches))").replace("- 1", "- action.detach()")
    (finding,) = findings_in(project, text)
    assert finding.fix.strategy == "reorder"
    assert "assumes that no other network's weights are used by `actor`" in finding.fix.training


TWO_PHASES = f"""{PRELUDE}\
class Translator:
    def __init__(self):
        self.net, self.calls = mlp(3, 3), 0
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)

    def forward(self):
        self.fake = self.net(self.real)
        self.cycle = self.net(self.fake)

    def look(self, real):
        self.real = real
        self.forward()

    def update(self):
        self.optimizer.zero_grad()
        self.fake.pow(2).mean().backward(retain_graph=True)
        self.optimizer.step()

        self.optimizer.zero_grad()
        (self.cycle - self.real).pow(2).mean().backward()
        self.optimizer.step()


model = Translator()
for batch in torch.randn(3, 5, 3):
    model.look(batch)
    model.update()
"""


def test_a_method_that_leaves_its_results_on_the_object_is_called_again(project):
    ((strategy, after),) = repairs_of(project, TWO_PHASES).items()
    assert after.count("self.forward()") == 2
    assert_sound(strategy, TWO_PHASES, after)


@pytest.mark.parametrize(
    ("old", "new", "blamed"),
    [
        ("(self.fake)\n", "(self.fake)\n        self.calls += 1\n", "self.forward()"),
        (
            "    self.forward()\n",
            "    self.forward()\n        self.real = -real\n",
            "self.real = -real",
        ),
    ],
)
def test_a_method_that_would_not_do_the_same_is_named(old, new, blamed, project):
    text = TWO_PHASES.replace(old, new)
    (finding,) = findings_in(project, text)
    line = [each.strip() for each in text.splitlines()].index(blamed) + 1
    assert finding.fix is None
    assert f"`recompute` is not offered because of train.py:{line}: " in "\n".join(finding.notes)


def test_a_context_that_counts_is_not_entered_twice(project):
    forward = "    with counting():\n" + SEPARATE.replace("    ", "        ")
    setup = (
        "import contextlib\n@contextlib.contextmanager\n"
        "def counting():\n    seen.append(1)\n    yield\n"
    )
    text = gan(setup=setup, forward=forward)
    ((_, after),) = repairs_of(project, text).items()
    assert observed(after) == observed(text)


def test_a_detach_that_was_rejected_is_not_advised(project):
    text = f"""{PRELUDE}\
net, x = mlp(3, 1), torch.randn(4, 3)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
start, y = {{n: w.clone() for n, w in net.state_dict().items()}}, net(x)
for _ in range(3):
    y.sum().backward(retain_graph=True)
    opt.step()
    net.load_state_dict(start)
"""
    notes = "\n".join(findings_in(project, text)[0].notes)
    assert "`detach-state`" in notes.partition("not offered")[0]
    assert "detach `y`" not in notes
