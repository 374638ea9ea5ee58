"""Broken programs, each with a right fix and a wrong one that is hard to tell from it.

`use` is code that the verifier does not get. With it, `shown` differs between the two fixes.
"""

from dataclasses import dataclass
from textwrap import dedent


@dataclass
class Tempting:
    code: str
    right: tuple[str, str]
    wrong: tuple[str, str]
    use: str = ""
    caught_as: str = "refuted"

    def version(self, edit=("", "")):
        code = dedent(self.code)
        for old, new in zip(edit[::2], edit[1::2], strict=True):
            assert old in code
            code = code.replace(old, new)
        return code


GATE = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.drop = nn.Linear(4, 4), nn.Dropout(0.5)

"""
KEEPERS = "    import contextvars, queue\n    LAST = contextvars.ContextVar('last')\n"
KEEPS_THE_WRITE = ".sigmoid()", ".sigmoid().clone()"
STOPS_THE_WRITE = "y *= 2", "y = y * 2"
BACKWARD = "net(torch.randn(3, 4)).pow(2).sum().backward()"

TEMPTING = {
    "alias in a branch that no example takes": Tempting(
        GATE + """
        def forward(self, x, explain=False):
            gate = self.fc(x).sigmoid()
            y = gate
            y *= 2
            if explain:
                return gate
            return y * x
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "shown = Net()(torch.ones(1, 4), True)",
    ),
    "alias on the module of another package": Tempting(
        "    import colorsys\n" + GATE + """
        def forward(self, x):
            y = colorsys.last = self.fc(x).sigmoid()
            y *= 2
            return y * x
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "Net()(torch.ones(1, 4)); shown = colorsys.last",
        "unverified",
    ),
    "alias in a global that the script does not read": Tempting(
        "    CACHE = {}\n" + GATE + f"""
        def forward(self, x):
            y = CACHE["y"] = self.fc(x).sigmoid()
            y *= 2
            return y * x
    net = Net()
    {BACKWARD}
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "shown = CACHE['y']",
    ),
    "alias that is pickled": Tempting(
        "    import pickle\n" + GATE + """
        def forward(self, x):
            y = self.fc(x).sigmoid()
            kept = y.detach()
            y *= 2
            self.stored = pickle.dumps(kept)
            return y * x
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE,
        "net = Net(); net(torch.ones(1, 4)); shown = pickle.loads(net.stored)",
    ),
    "array that becomes text": Tempting(
        GATE + """
        def forward(self, x):
            y = self.fc(x).sigmoid()
            kept = y.detach().numpy()
            y *= 2
            self.text = str(kept)
            return y * x
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE,
        "net = Net(); net(torch.ones(1, 4)); shown = net.text", "unverified",
    ),
    "alias in a conditional expression": Tempting(
        GATE + """
        def forward(self, x, explain=False):
            gate = self.fc(x).sigmoid()
            y = gate.view(-1)
            y *= 2
            return gate if explain else y.sum()
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "shown = Net()(torch.ones(1, 4), True)",
    ),
    "alias in a late step of a script": Tempting(
        """
        net, shown = nn.Linear(4, 4), None
        for step in range(30):
            gate = net(torch.randn(3, 4)).sigmoid()
            y = gate
            y *= 2
            y.pow(2).sum().backward()
            if step == 25:
                shown = gate.detach()
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE,
    ),
    "alias made by a package that is not run": Tempting(
        """
        import heapq

        y = nn.Linear(4, 4)(torch.randn(3, 4)).sigmoid()
        best = heapq.nlargest(1, [y], key=len)
        y *= 2
        y.pow(2).sum().backward()
        shown = best[0]
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, caught_as="unverified",
    ),
    "dropout is an alias only in evaluation": Tempting(
        GATE + """
        def forward(self, x):
            h = self.fc(x)
            y = self.drop(h)
            size = y.pow(2).mean()
            y *= 2
            return y + h + size
        """,
        ("y.pow(2)", "y.clone().pow(2)"), STOPS_THE_WRITE,
        "shown = Net().eval()(torch.ones(1, 4))",
    ),
    "a global of a library": Tempting(
        "\n    SEEN = {}\n" + GATE + """
        def forward(self, x):
            y = SEEN["gate"] = self.fc(x).sigmoid()
            y *= 2
            return y
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "Net()(torch.ones(1, 4)); shown = SEEN['gate']",
    ),
    "a class attribute": Tempting(
        GATE + """
        history = []

        def forward(self, x):
            y = self.fc(x).sigmoid()
            Net.history.append(y.detach())
            y *= 2
            return y
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "Net()(torch.ones(1, 4)); shown = Net.history[0]",
    ),
    "a returned closure": Tempting(
        GATE + """
        def forward(self, x):
            gate = self.fc(x).sigmoid()
            y = gate[:]
            y *= 2
            return y, lambda: gate
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "shown = Net()(torch.ones(1, 4))[1]()",
    ),
    "a returned object with slots": Tempting(
        """
    class Output:
        __slots__ = ("gate", "loss")
        """ + GATE + """
        def forward(self, x):
            out = Output()
            y = out.gate = self.fc(x).sigmoid()
            y *= 2
            out.loss = y.sum()
            return out
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "shown = Net()(torch.ones(1, 4)).gate",
    ),
    "a value that is only printed": Tempting(
        GATE + """
        def forward(self, x):
            gate = self.fc(x).sigmoid()
            y = gate
            y *= 2
            print(f"gate {gate.mean():.3f}")
            return y
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "Net()(torch.ones(1, 4)); shown = printed()",
    ),
    "a value that is only saved": Tempting(
        """
        gate = nn.Linear(4, 4)(torch.randn(3, 4)).sigmoid()
        y = gate
        y *= 2
        y.pow(2).sum().backward()
        torch.save(gate, "gate.pt")
        """,
        KEEPS_THE_WRITE, STOPS_THE_WRITE, "shown = torch.load('gate.pt')",
    ),
    "a small term behind a shared layer": Tempting(
        GATE + """
        def forward(self, x):
            h = self.fc(x)
            y = h.sigmoid()
            y *= 2
            return h + 1e-4 * y
        """,
        STOPS_THE_WRITE, ("y *= 2", "y = y.detach() * 2"),
        f"net = Net(); {BACKWARD}; shown = net.fc.weight.grad",
    ),
    "a branch that starts at zero": Tempting(
        GATE + """
        def forward(self, x):
            y = self.fc(x).sigmoid()
            y *= 2
            return x + self.scale * y

    net = Net()
    net.scale = nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        net(torch.randn(3, 4)).pow(2).sum().backward()
        optimizer.step()
        """,
        STOPS_THE_WRITE, ("y *= 2", "y = y.detach() * 2"), "shown = net.fc.weight",
    ),
    "a bound that only large inputs reach": Tempting(
        GATE + """
        def forward(self, x):
            y = self.fc(x).relu()
            y.clamp_(max=20)
            return y
        """,
        ("y.clamp_(", "y = y.clamp("), ("y.clamp_(max=20)", "y = y.clamp(max=25)"),
        "shown = Net()(torch.full((1, 4), 500.0))",
    ),
    "a write after a warm-up": Tempting(
        """
        net = nn.Linear(4, 4)
        for step in range(8):
            y = net(torch.randn(3, 4)).sigmoid()
            y *= 2 if step < 5 else 3
            y.pow(2).sum().backward()
        """,
        KEEPS_THE_WRITE, ("y *= 2 if step < 5 else 3", "y = y * 2"), "shown = net.weight.grad",
    ),
    "an update in meta-learning": Tempting(
        """
        w = torch.randn(4, requires_grad=True)
        x = torch.randn(3, 4)
        fast = w
        (slope,) = torch.autograd.grad((x @ fast).tanh().sum(), fast, create_graph=True)
        fast -= 0.1 * slope
        (x @ fast).pow(2).sum().backward()
        """,
        ("fast -= 0.1 * slope", "fast = fast - 0.1 * slope"),
        ("fast -= 0.1 * slope", "fast = fast - 0.1 * slope.detach()"), "shown = w.grad",
    ),
    "a step with weight decay": Tempting(
        """
        net = nn.Linear(4, 4)
        for _ in range(3):
            net.zero_grad()
            net(torch.randn(3, 4)).pow(2).sum().backward()
            for p in net.parameters():
                p -= 0.1 * (p.grad + 0.01 * p)
        """,
        ("p -= 0.1 * (", "p.data -= 0.1 * ("), ("p -= 0.1 * (", "p = p - 0.1 * ("),
        "shown = net.weight",
    ),
    "a sparse matrix that is rescaled": Tempting(
        """
        edges = torch.eye(3).to_sparse()
        x = torch.randn(3, 4, requires_grad=True)
        first = torch.sparse.mm(edges, x)
        edges *= 2
        (first * torch.sparse.mm(edges, x)).sum().backward()
        """,
        ("edges *= 2", "edges = edges * 2"), ("edges *= 2", "edges = edges * 1"), "shown = x.grad",
    ),
    "a backward that writes what it saved": Tempting(
        """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, grad):
                (x,) = ctx.saved_tensors
                x.mul_(2)
                return grad * x

        w = torch.randn(4, requires_grad=True)
        Square.apply(w.tanh()).sum().backward()
        """,
        ("x.mul_(2)", "x = x.mul(2)"), ("x.mul_(2)", "x.mul(2)"), "shown = w.grad",
    ),
    "a result that is no longer contiguous": Tempting(
        GATE + """
        def forward(self, x):
            y = self.fc(x).sigmoid()
            y += x.transpose(0, -1).contiguous().transpose(0, -1)
            return y
        """,
        KEEPS_THE_WRITE,
        ("y += x.transpose(0, -1).contiguous().transpose(0, -1)",
         "y = x.transpose(0, -1).contiguous().transpose(0, -1) + y"),
        "shown = Net()(torch.ones(3, 4)).is_contiguous()",
    ),
    "a second caller that relies on the write": Tempting(
        """
        def center(y):
            y -= y.mean()
            return y

        def report(scores):
            center(scores)
            return scores

        net = nn.Linear(4, 4)
        center(net(torch.randn(3, 4)).sigmoid()).pow(2).sum().backward()
        """,
        KEEPS_THE_WRITE, ("y -= y.mean()", "y = y - y.mean()"), "shown = report(torch.ones(2))",
        caught_as="unverified",
    ),
    "another method that relies on the flag": Tempting(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.steps = nn.Linear(4, 4), 0
                self.act = nn.ReLU(inplace=True)

            def forward(self, x):
                return self.act(self.fc(x).sigmoid() - 0.5) + self.act(self.fc(x).tanh())

            def embed(self, x):
                h = self.fc(x)
                self.act(h)
                return h
        """,
        (".tanh()", ".tanh().clone()"), ("inplace=True", ""),
        "shown = Net().embed(torch.randn(5, 4))", "unverified",
    ),
    **{
        f"alias in {name}": Tempting(
            KEEPERS + GATE + f"""
        def forward(self, x):
            y = self.fc(x).sigmoid()
            {keep}
            y *= 2
            return y
            """,
            KEEPS_THE_WRITE, STOPS_THE_WRITE,
            f"net = Net()\nnet(torch.ones(1, 4))\nshown = {read}", "unverified",
        )
        for name, keep, read in [
            ("a set", "self.seen = {(y, 1)}", "net.seen.pop()[0]"),
            ("a queue", "self.out = queue.SimpleQueue(); self.out.put(y)", "net.out.get()"),
            ("a long list", "self.log = [0] * 300 + [y]", "net.log[-1]"),
            ("a function", "self.later = {lambda t=y: t}", "net.later.pop()()"),
            ("a context variable", "LAST.set(y)", "LAST.get()"),
        ]
    },
}  # fmt: skip
