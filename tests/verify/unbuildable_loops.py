"""Broken training loops whose networks, data or imports are missing. They are model-labelled.

Each comes with the replacements for a right repair, and for a wrong one.
"""

LIGHTNING = """\
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from zoo import Critic, Painter


class Gan(pl.LightningModule):
    def __init__(self, width, lr):
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.generator, self.discriminator = Painter(width), Critic(width)

    def configure_optimizers(self):
        opt_g = torch.optim.Adam(self.generator.parameters(), lr=self.hparams.lr)
        return [opt_g, torch.optim.Adam(self.discriminator.parameters(), lr=self.hparams.lr)], []

    def training_step(self, batch, batch_idx):
        opt_g, opt_d = self.optimizers()
        images, _ = batch
        fake = self.generator(torch.randn(images.shape[0], 100).type_as(images))
        d_loss = F.softplus(-self.discriminator(images)).mean()
        d_loss = d_loss + F.softplus(self.discriminator(fake.detach())).mean()
        g_loss = F.softplus(-self.discriminator(fake)).mean()
        opt_d.zero_grad()
        self.manual_backward(d_loss)
        opt_d.step()
        opt_g.zero_grad()
        self.manual_backward(g_loss)
        opt_g.step()
        self.log_dict({"g": g_loss, "d": d_loss})
"""

SCALED = """\
import torch
import wandb
from tqdm import tqdm


def train(netG, netD, loader, optimizer_G, optimizer_D, criterion, cfg):
    scaler = torch.cuda.amp.GradScaler()
    for epoch in range(cfg.start, cfg.epochs):
        bar = tqdm(enumerate(loader), total=len(loader))
        for i, (source, target) in bar:
            source, target = source.cuda(), target.cuda()
            with torch.cuda.amp.autocast():
                fake = netG(source)
                on_fake = netD(torch.cat([source, fake], 1))
                on_real = netD(torch.cat([source, target], 1))
                loss_D = criterion(on_fake, False) + criterion(on_real, True)
                loss_G = criterion(on_fake, True) + cfg.l1 * (fake - target).abs().mean()
            optimizer_D.zero_grad()
            scaler.scale(loss_D).backward(retain_graph=True)
            scaler.step(optimizer_D)
            optimizer_G.zero_grad()
            scaler.scale(loss_G).backward()
            scaler.step(optimizer_G)
            scaler.update()
            bar.set_description(f"{loss_G.item():.3f}")
            wandb.log({"G": loss_G})
"""

AGENTS = """\
import gym
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from replay import Memory


class Agent:
    def __init__(self, seen, acts, agents):
        self.actor = nn.Sequential(nn.Linear(seen, 64), nn.ReLU(), nn.Linear(64, acts))
        joint = (seen + acts) * agents
        self.critic = nn.Sequential(nn.Linear(joint, 64), nn.ReLU(), nn.Linear(64, 1))
        self.actor_opt = torch.optim.Adam(self.actor.parameters())
        self.critic_opt = torch.optim.Adam(self.critic.parameters())


def learn(agents, memory):
    if len(memory) < 1024:
        return
    states, actions, rewards = (torch.tensor(each).float() for each in memory.sample(1024))
    for number, agent in enumerate(agents):
        value = agent.critic(torch.cat([states, actions], 1))
        critic_loss = F.mse_loss(value, rewards[:, number])
        actor_loss = -agent.critic(torch.cat([states, agent.actor(states)], 1)).mean()
        agent.critic_opt.zero_grad()
        critic_loss.backward()
        agent.critic_opt.step()
        agent.actor_opt.zero_grad()
        actor_loss.backward()
        agent.actor_opt.step()


if __name__ == "__main__":
    env, memory = gym.make("spread"), Memory(10**6)
    agents = [Agent(env.observation_space.shape[0], env.action_space.n, 2) for _ in range(2)]
    steps = 0
    for episode in range(50000):
        state, done = env.reset(), False
        while not done:
            action = np.stack([a.actor(torch.tensor(state)).detach().numpy() for a in agents])
            after, reward, done, _ = env.step(action)
            memory.add(state, action, reward)
            state, steps = after, steps + 1
            if steps % 100 == 0:
                learn(agents, memory)
"""

LANGUAGE = """\
import json

import torch
from torch import nn

import corpus


class Speller(nn.Module):
    def __init__(self, letters, width):
        super().__init__()
        self.embed, self.out = nn.Embedding(letters, width), nn.Linear(width, letters)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True)

    def forward(self, text, hidden):
        features, hidden = self.lstm(self.embed(text), hidden)
        return self.out(features.reshape(-1, features.size(2))), hidden


settings = json.load(open("settings.json"))
text = corpus.load(settings["path"])
model = Speller(len(text.letters), settings["width"]).to("cuda")
optimizer = torch.optim.Adam(model.parameters(), lr=settings["lr"])
for epoch in range(settings["epochs"]):
    hidden = None
    for letters, following in text.batches(64, 100):
        scores, hidden = model(letters, hidden)
        loss = nn.functional.cross_entropy(scores, following.view(-1))
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
"""

UNSEEN_STATE = """\
def fit(model, optimizer, criterion, batches):
    hidden = model.init_hidden(32)
    for x, y in batches:
        output, hidden = model(x, hidden)
        loss = criterion(output, y)
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
"""

BY_KEY = """\
import torch


class Trainer:
    def __init__(self, nets, optimizers):
        self.nets, self.optimizers = nets, optimizers

    def train_step(self, batch):
        fake = self.nets["generator"](batch["noise"])
        score = self.nets["discriminator"](fake)
        d_loss = score.mean() - self.nets["discriminator"](batch["image"]).mean()
        g_loss = -score.mean()
        self.optimizers["discriminator"].zero_grad()
        d_loss.backward(retain_graph=True)
        self.optimizers["discriminator"].step()
        self.optimizers["generator"].zero_grad()
        g_loss.backward()
        self.optimizers["generator"].step()
"""

BORROWED_LAYERS = """\
import torch
from blocks import mlp
from torch import nn


class Net(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.body = mlp(sizes)

    def forward(self, x):
        return self.body(x)


actor, critic = Net([3, 2]), Net([2, 1])
first, second = (torch.optim.Adam(each.parameters()) for each in (critic, actor))
for state in torch.randn(5, 4, 3):
    value = critic(actor(state))
    first.zero_grad()
    value.pow(2).mean().backward(retain_graph=True)
    first.step()
    second.zero_grad()
    value.mean().backward()
    second.step()
"""


def _before(anchor, statement):
    indent = anchor[: len(anchor) - len(anchor.lstrip())]
    return [(anchor, f"{indent}{statement}\n{anchor}")]


def _steps_last(step, last):
    return [(step, ""), (last, step + last)]


LOOPS = {
    "lightning": (
        LIGHTNING,
        _before(
            "        opt_g.zero_grad()", "g_loss = F.softplus(-self.discriminator(fake)).mean()"
        ),
        _steps_last("        opt_d.step()\n", "        opt_g.step()\n"),
    ),
    "scaler": (
        SCALED,
        [
            *_steps_last("            scaler.step(optimizer_D)\n", "            scaler.update()\n"),
            ("(loss_G).backward()", "(loss_G).backward(inputs=list(netG.parameters()))"),
        ],
        _steps_last("            scaler.step(optimizer_D)\n", "            scaler.update()\n"),
    ),
    "agents": (
        AGENTS,
        _before(
            "        agent.actor_opt.zero_grad()",
            "actor_loss = -agent.critic(torch.cat([states, agent.actor(states)], 1)).mean()",
        ),
        _steps_last("        agent.critic_opt.step()\n", "        agent.actor_opt.step()\n"),
    ),
    "language": (
        LANGUAGE,
        _before("        optimizer.step()", "hidden = (hidden[0].detach(), hidden[1].detach())"),
        _before("        optimizer.step()", "hidden = (hidden[1].detach(), hidden[0].detach())"),
    ),
    "unseen-state": (
        UNSEEN_STATE,
        _before("        optimizer.step()", "hidden = tuple(each.detach() for each in hidden)"),
        _before("        loss = criterion", "output = output.detach().requires_grad_()"),
    ),
    "borrowed-layers": (
        BORROWED_LAYERS,
        _before("    second.zero_grad()", "value = critic(actor(state))"),
        _steps_last("    first.step()\n", "    second.step()\n"),
    ),
    "by-key": (
        BY_KEY,
        _before("        g_loss.backward()", 'g_loss = -self.nets["discriminator"](fake).mean()'),
        _before("        g_loss.backward()", "g_loss = -score.detach().requires_grad_().mean()"),
    ),
}
