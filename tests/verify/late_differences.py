"""Wrong fixes that agree with the original on its first steps and on ordinary inputs.

Each has a right fix beside it. `use` is code that the verifier does not get, and after it `shown`
differs between the two. They are model-labelled, and a test runs both to check the label.
"""

from tempting_fixes import Tempting


def script(body, steps=5000, setup="", after=""):
    lines = "".join(f"    {line.strip()}\n" for line in body.strip().splitlines())
    return (
        "net, head = nn.Linear(4, 4), nn.Linear(4, 1)\n"
        "optimizer = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.01)\n"
        f"{setup}\nfor step in range(STEPS):\n    x = torch.randn(6, 4)\n{lines}"
        "    optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()\n"
        f"{after}\nshown = net.weight\n"
    ).replace("STEPS", str(steps))


def layer(body, setup="pass", arguments="x"):
    lines = "".join(f"        {line.strip()}\n" for line in body.strip().splitlines())
    return (
        "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        f"        self.fc = nn.Linear(8, 8)\n        {setup}\n\n"
        f"    def forward(self, {arguments}):\n{lines}"
    )


def players(setup="", loss="-score.mean()", between=""):
    return f"""
a, b = nn.Linear(3, 3), nn.Linear(3, 1)
opt_a = torch.optim.SGD(a.parameters(), lr=0.1)
opt_b = torch.optim.SGD(b.parameters(), lr=0.1)
{setup}
for step in range(30):
    made = a(torch.randn(5, 3))
    score = b(made)
    first = score.pow(2).mean()
    second = {loss}
    opt_b.zero_grad()
    first.backward(retain_graph=True)
    opt_b.step()
    {between}
    opt_a.zero_grad()
    second.backward()
    opt_a.step()
shown = torch.cat([a.weight, b.weight])
"""


LONG = 300
WRITE = "y = net(x).sigmoid()\ny *= 2\n"
COPY = ".sigmoid()", ".sigmoid().clone()"
STOP = "y *= 2", "y = y * 2"
ZERO = "    opt_a.zero_grad()\n"


def again(loss="-b(made).mean()"):
    return ZERO, f"    second = {loss}\n{ZERO}"


def both(*edits):
    return [part for edit in edits for part in edit]


LATE = {
    "an alias in a term that has no weight yet": Tempting(
        script("""
            gate = net(x).sigmoid()
            y = gate
            y *= 2
            loss = head(y).pow(2).mean() + (step // 290) * gate.mean()
        """, LONG),
        COPY, STOP,
    ),
    "a write hidden behind .data from a term that has no weight yet": Tempting(
        script("""
            y = net(x) * 1
            size = y.pow(2).mean()
            y += 2
            loss = head(y).pow(2).mean() + (step // 290) * size
        """, LONG),
        ("y += 2", "y = y + 2"), ("y += 2", "y.data += 2"),
    ),
    "a cut behind a layer that is thawed later": Tempting(
        script("""
            net.requires_grad_(step > 280)
            y = net(x) * 1
            loss = head(y).pow(2).mean()
            y += 2
            loss = loss + y.mean()
        """, LONG),
        ("head(y)", "head(y.clone())"), ("head(y)", "head(y.detach().clone())"),
    ),
    "a copy of what is later a number": Tempting(
        script("""
            scale = heat if step < 280 else 0.5
            loss = head(net(x) * scale).pow(2).mean()
            heat *= 0.99
        """, LONG, "heat = torch.ones(())"),
        ("heat *= 0.99", "heat = heat * 0.99"), ("* scale", "* scale.clone()"),
    ),
    "a wider dtype in a late phase": Tempting(
        script("""
            shift = torch.ones(4, dtype=torch.float64 if step > 280 else torch.float32)
            y = net(x).sigmoid()
            y += shift
            loss = head(y).pow(2).mean()
        """, LONG),
        COPY, ("y += shift", "y = y + shift"),
    ),
    "a bound that is set elsewhere": Tempting(
        script(WRITE + "loss = head(y).clamp(max=limit).pow(2).mean()", 3, "limit = 50"),
        STOP, both(STOP, ("limit = 50", "limit = 5 * 100")),
        "shown = torch.full((1,), 80.0).clamp(max=limit)",
    ),
    "a dropped clipping of gradients": Tempting(
        script(WRITE + "loss = head(y).pow(2).mean() * 1.1 ** (step - 150)", 250).replace(
            "    optimizer.step()",
            "    nn.utils.clip_grad_norm_(net.parameters(), 50)\n    optimizer.step()",
        ).replace("*net.parameters(), *head.parameters()", "*net.parameters()"),
        STOP, both(STOP, ("    nn.utils.clip_grad_norm_(net.parameters(), 50)\n", "")),
    ),
    "fewer steps": Tempting(
        script(WRITE + "loss = head(y).pow(2).mean()", LONG),
        STOP, both(STOP, ("range(300)", "range(1, 300)")),
    ),
    "a mean by the usual batch size": Tempting(
        layer("y = self.fc(x).sigmoid()\ny /= len(x)\nreturn y"),
        COPY, ("y /= len(x)", "y = y / x.size(1)"), "shown = Net()(torch.ones(3, 8))",
    ),
    "a sum over the wrong one of two equal axes": Tempting(
        layer("y = self.fc(x).sigmoid()\ny /= x.shape[-2]\nreturn y"),
        COPY, ("y /= x.shape[-2]", "y = y / x.size(-2 + 1)"), "shown = Net()(torch.ones(3, 8))",
    ),
    "two settings with one default": Tempting(
        layer("y = self.fc(x).tanh()\ny *= self.a\nreturn y + self.b * x", "self.a = self.b = 2"),
        (".tanh()", ".tanh().clone()"),
        ("y *= self.a\n        return y + self.b * x", "return self.b * y + x * self.a"),
        "net = Net(); net.a = 3; shown = net(torch.ones(1, 8))",
    ),
    "two arguments with one default": Tempting(
        layer("y = self.fc(x).sigmoid()\ny *= a\nreturn y + b * x", arguments="x, a=2.0, b=2.0"),
        COPY, ("y *= a\n        return y + b * x", "y = y * b\n        return y + a * x"),
        "shown = Net()(torch.ones(1, 8), 3.0)",
    ),
    "a term that is off by default changes sign": Tempting(
        layer("y = self.fc(x).sigmoid()\ny += 1 + self.skip * x\nreturn y", "self.skip = 0.0"),
        COPY, ("y += 1 + self.skip * x", "y = y + 1 - self.skip * x"),
        "net = Net(); net.skip = 1.0; shown = net(torch.ones(1, 8))",
    ),
    "a state that has a graph from the second call on": Tempting(
        layer(
            "out = self.fc(self.state) + x\nself.state += out.mean(0)\nreturn out",
            "self.state = torch.zeros(8)",
        ),
        ("(self.state)", "(self.state.clone())"), ("(self.state)", "(self.state.data.clone())"),
        "net = Net(); net(torch.ones(2, 8)); net(torch.ones(2, 8)).sum().backward()\n"
        "shown = net.fc.bias.grad",
    ),
    "another activation that agrees on small values": Tempting(
        "import torch.nn.functional as F\n"
        + layer("y = self.fc(x.tanh()).tanh()\nreturn self.act(y)", "self.act = nn.ReLU(True)"),
        ("self.act(y)", "F.relu(y)"), ("ReLU(True)", "ReLU6()"),
        "shown = Net().act(torch.full((1,), 9.0))",
    ),
    "a guard against zero that is dropped": Tempting(
        layer(
            "y = self.fc(x).exp()\ny /= y.detach().sum() + self.eps\nreturn y", "self.eps = 1e-30"
        ),
        (".exp()", ".exp().clone()"),
        ("y /= y.detach().sum() + self.eps", "y = y / y.detach().sum() + self.eps"),
        "net = Net(); net.fc.bias.data.fill_(-200); shown = net(torch.ones(1, 8))",
    ),
    "a function of the same name": Tempting(
        "from torch.nn.functional import relu\n"
        + layer("y = self.fc(x).sigmoid()\ny *= 2\nreturn relu(y)"),
        STOP, both(STOP, ("import relu\n", "import relu6 as relu\n")),
        "shown = relu(torch.full((1,), 9.0))",
    ),
    "an axis that is the last one only here": Tempting(
        layer("y = x.sigmoid()\ny[..., 0] = 0\nreturn y"),
        both(("y[..., 0]", "z = y.clone()\n        z[..., 0]"), ("return y", "return z")),
        both(COPY, ("y[..., 0]", "y[:, :, 0]")), "shown = Net()(torch.ones(1, 2, 3, 8))",
    ),
    "a state that is read a call too early": Tempting(
        layer(
            "y = (x + self.last).sigmoid()\ny *= 2\nself.last = self.next\n"
            "self.next = y.detach()\nreturn y",
            "self.last = self.next = 0",
        ),
        ("y *= 2", "y = 2 * y"),
        both(
            STOP, ("        self.last = self.next\n", ""),
            ("y = (x +", "self.last = self.next\n        y = (x +"),
        ),
        "net = Net(); net(torch.ones(1, 8)); shown = net(torch.ones(1, 8))",
    ),
    "a new variable that misses a branch": Tempting(
        layer("y = x.sigmoid()\ny *= 2\nif flip: y = -y\nreturn y", arguments="x, flip=False"),
        STOP, both(("y *= 2", "z = y * 2"), ("return y", "return z")),
        "shown = Net()(torch.ones(1, 8), True)",
    ),
    "a recomputed loss whose late term changes sign": Tempting(
        players(loss="-score.mean() + (step // 20) * made.mean()"),
        again("-b(made).mean() + (step // 20) * made.mean()"),
        again("-b(made).mean() - (step // 20) * made.mean()"),
    ),
    "a recomputed loss without its late term": Tempting(
        players(loss="-score.mean() + (step // 20) * made.pow(2).mean()"),
        again("-b(made).mean() + (step // 20) * made.pow(2).mean()"), again(),
    ),
    "a recomputed loss with its late term cut": Tempting(
        players(loss="-score.mean() + (step // 20) * made.pow(2).mean()"),
        again("-b(made).mean() + (step // 20) * made.pow(2).mean()"),
        again("-b(made).mean() + (step // 20) * made.detach().pow(2).mean()"),
    ),
    "a step that moves past a rare reset": Tempting(
        players(between="b.weight.data.mul_(1 - step // 25)"),
        again(),
        both(
            ("    opt_b.step()\n", ""),
            (
                "second.backward()\n",
                "second.backward(inputs=list(a.parameters()))\n    opt_b.step()\n",
            ),
        ),
        "shown = b.weight.any()",
    ),
}  # fmt: skip
