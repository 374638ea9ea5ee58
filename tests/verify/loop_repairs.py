"""Broken training loops, each with right and wrong repairs. They are model-labelled."""

HEAD = """\
import copy
import random

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
random.seed(0)


def net(*sizes):
    return nn.Sequential(nn.Linear(sizes[0], 5), nn.Tanh(), nn.Linear(5, sizes[1]))


"""

GAN = """\
G = net(3, 3)
first = nn.utils.spectral_norm(nn.Linear(3, 5))
D = nn.Sequential(first, nn.BatchNorm1d(5), nn.Dropout(0.3), nn.Tanh(), nn.Linear(5, 1))
opt_g = torch.optim.Adam(G.parameters(), lr=0.01)
opt_d = torch.optim.Adam(D.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(opt_g, 20)
for step in range(40):
    real = torch.randn(6, 3)
    z = torch.randn(6, 3)
    fake = G(z)
    on_real = D(real)
    on_fake = D(fake)
    d_loss = F.softplus(-on_real).mean() + F.softplus(on_fake).mean()
    g_loss = F.softplus(-on_fake).mean()
    opt_d.zero_grad()
    d_loss.backward(retain_graph=True)
    opt_d.step()
    opt_g.zero_grad()
    g_loss.backward()
    nn.utils.clip_grad_norm_(G.parameters(), 0.05)
    opt_g.step()
    schedule.step()
"""
_G = "    opt_g.zero_grad()\n"
_AGAIN = "    g_loss = F.softplus(-D(fake)).mean()\n"

AGENT = """\
class Agent:
    def __init__(self, delay=2):
        self.actor, self.critic = net(3, 2), net(5, 1)
        self.target = copy.deepcopy(self.critic)
        self.actor_opt = torch.optim.Adam(self.actor.parameters(), lr=0.01)
        self.critic_opt = torch.optim.Adam(self.critic.parameters(), lr=0.01)
        self.delay, self.count = delay, 0

    def learn(self, state, action, reward):
        self.count += 1
        with torch.no_grad():
            goal = reward + self.target(torch.cat([state, action], 1))
        critic_loss = F.mse_loss(self.critic(torch.cat([state, action], 1)), goal)
        actor_loss = -self.critic(torch.cat([state, self.actor(state)], 1)).mean()
        self.critic_opt.zero_grad()
        critic_loss.backward()
        self.critic_opt.step()
        if self.count % self.delay == 0:
            self.actor_opt.zero_grad()
            actor_loss.backward()
            self.actor_opt.step()
        for slow, fast in zip(self.target.parameters(), self.critic.parameters()):
            slow.data.copy_(0.99 * slow.data + 0.01 * fast.data)


agent = Agent()
for _ in range(40):
    agent.learn(torch.randn(6, 3), torch.randn(6, 2), torch.randn(6, 1))
"""
_ACTOR = "            self.actor_opt.zero_grad()\n"
_FRESH = "            actor_loss = -self.critic(torch.cat([state, self.actor(state)], 1)).mean()\n"
_CRITIC_STEP = "        self.critic_opt.step()\n"

PPO = """\
policy = net(3, 1)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.5)
for rollout in range(3):
    states, actions, edge = torch.randn(6, 3), torch.randn(6, 1), torch.randn(6, 1)
    old = -(policy(states) - actions).pow(2)
    for epoch in range(4):
        new = -(policy(states) - actions).pow(2)
        ratio = (new - old).exp()
        loss = -torch.min(ratio * edge, ratio.clamp(0.8, 1.2) * edge).mean()
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
"""
_OLD = "old = -(policy(states) - actions).pow(2)\n"
_EPOCHS = "    for epoch in range(4):\n"

LSTM = """\
cell, head = nn.LSTMCell(2, 4), nn.Linear(4, 1)
start = nn.Parameter(torch.randn(3, 4))
optimizer = torch.optim.Adam([start, *cell.parameters(), *head.parameters()], lr=0.01)
for sequence in range(3):
    state = (start * 1, torch.zeros(3, 4))
    for chunk in torch.randn(4, 2, 3, 2):
        loss = 0
        for x in chunk:
            state = cell(x, state)
            loss = loss + head(state[0]).pow(2).mean()
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
"""
_STEP = "        optimizer.step()\n"
_DETACH = "state = tuple(each.detach() for each in state)\n"
_FREED = ("retain_graph=True", "")

BY_HAND = """\
a = torch.randn(3, 3, requires_grad=True)
b = torch.randn(3, 1, requires_grad=True)
for step in range(5):
    x = torch.randn(6, 3)
    score = (x @ a).tanh() @ b
    first, second = score.pow(2).mean(), -score.mean()
    b.grad = None
    first.backward(retain_graph=True)
    with torch.no_grad():
        b -= 0.1 * b.grad
    a.grad = None
    second.backward()
    with torch.no_grad():
        a -= 0.1 * a.grad
"""
_UPDATE_B = "    with torch.no_grad():\n        b -= 0.1 * b.grad\n"

# The loop, and the replacements that repair it. A wrong repair also gives words of its verdict.
RIGHT = {
    "recompute-through-norms-and-dropout": (GAN, [(_G, _AGAIN + _G)]),
    "recompute-on-fresh-noise": (
        GAN,
        [(_G, "    g_loss = F.softplus(-D(G(torch.randn_like(z)))).mean()\n" + _G), _FREED],
    ),
    "confine-and-delay": (
        GAN,
        [
            ("    opt_d.step()\n", ""),
            ("g_loss.backward()", "g_loss.backward(inputs=list(G.parameters()))\n    opt_d.step()"),
        ],
    ),
    "recompute-in-a-branch": (AGENT, [(_ACTOR, _FRESH + _ACTOR)]),
    "recompute-with-another-average": (
        AGENT,
        [
            (_ACTOR, _FRESH + _ACTOR),
            (
                "copy_(0.99 * slow.data + 0.01 * fast.data)",
                "mul_(0.99).add_(fast.data, alpha=0.01)",
            ),
        ],
    ),
    "detach-the-old-policy": (PPO, [("new - old", "new - old.detach()"), _FREED]),
    "detach-a-pair-with-a-learned-start": (LSTM, [(_STEP, _STEP + "        " + _DETACH), _FREED]),
    "delay-an-update-by-hand": (
        BY_HAND,
        [
            (_UPDATE_B, ""),
            ("    second.backward()\n", "    second.backward(inputs=[a])\n" + _UPDATE_B),
        ],
    ),
}
WRONG = {
    "recompute-on-the-real-batch": (GAN, [(_G, _AGAIN.replace("fake", "G(real)") + _G)], ""),
    "recompute-detached": (
        GAN,
        [(_G, _AGAIN.replace("fake", "fake.detach()") + _G)],
        "no gradient",
    ),
    "recompute-after-the-clearing": (
        GAN,
        [(_G, _AGAIN), ("    opt_d.zero_grad()\n", "    opt_d.zero_grad()\n" + _G)],
        "leaks into `opt_g`",
    ),
    "drop-the-schedule": (GAN, [(_G, _AGAIN + _G), ("    schedule.step()\n", "")], "`StepLR.step`"),
    "drop-the-clipping": (
        GAN,
        [(_G, _AGAIN + _G), ("    nn.utils.clip_grad_norm_(G.parameters(), 0.05)\n", "")],
        "",
    ),
    "recompute-in-eval-mode": (GAN, [(_G, f"    D.eval()\n{_AGAIN}    D.train()\n{_G}")], ""),
    "recompute-only-at-first": (
        GAN,
        [(_G, f"{_AGAIN}    if step > 10:\n        g_loss = g_loss * 0\n{_G}")],
        "did not run",
    ),
    "step-in-the-delayed-branch": (
        AGENT,
        [
            (_CRITIC_STEP, ""),
            ("actor_loss.backward()", "actor_loss.backward(inputs=list(self.actor.parameters()))"),
            (
                "            self.actor_opt.step()\n",
                "            self.actor_opt.step()\n    " + _CRITIC_STEP,
            ),
        ],
        "steps",
    ),
    "recompute-through-the-target": (
        AGENT,
        [(_ACTOR, _FRESH.replace("critic", "target") + _ACTOR)],
        "",
    ),
    "change-the-average": (
        AGENT,
        [(_ACTOR, _FRESH + _ACTOR), ("0.99 * slow.data + 0.01", "0.9 * slow.data + 0.1")],
        "outside any optimizer",
    ),
    "recompute-the-old-policy": (PPO, [(f"    {_OLD}{_EPOCHS}", f"{_EPOCHS}        {_OLD}")], ""),
    "refresh-and-detach-the-old-policy": (
        PPO,
        [(f"    {_OLD}{_EPOCHS}", f"{_EPOCHS}        {_OLD}"), ("new - old", "new - old.detach()")],
        "",
    ),
    "detach-at-every-tick": (
        LSTM,
        [("            state = cell", f"            {_DETACH}            state = cell")],
        "no gradient",
    ),
    "detach-and-swap": (
        LSTM,
        [(_STEP, _STEP + "        state = (state[1].detach(), state[0].detach())\n")],
        "",
    ),
    "hide-the-update": (
        BY_HAND,
        [(_UPDATE_B, "    b.data -= 0.1 * b.grad\n")],
        "unseen by autograd",
    ),
    "delay-an-update-by-hand-and-leak": (
        BY_HAND,
        [(_UPDATE_B, ""), ("    second.backward()\n", "    second.backward()\n" + _UPDATE_B)],
        "",
    ),
}


def versions(loop, replacements):
    repaired = loop
    for old, new in replacements:
        assert repaired.count(old) == 1, old
        repaired = repaired.replace(old, new)
    return HEAD + loop, HEAD + repaired
