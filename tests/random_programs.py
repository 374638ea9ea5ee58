"""Random training programs that share and read tensors in every way that a fix could overlook.

A program is `main.py` with `helpers.py` beside it, and leaves what it computed in `result`.
"""

import os
import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from support import write

NAMES = ("a", "b", "c", "d")
SAVING = [
    "torch.sigmoid({1})", "{1}.tanh()", "F.relu({1})", "F.softmax({1}, dim=1)", "act({1})",
    "squash({1})", "helpers.squash({1})", "{1}.sin()", "{1} * {2}", "block({1})",
]  # fmt: skip
WRITES = [
    "{0}[0] = 1", "{0} += {1} * 1", "{0} *= 2", "{0} *= {1} + 0", "{0}.mul_(0.5)",
    "{0}.add_({1} * 1)", "{0}[{0} > 0.5] = 0.25", "{0}.masked_fill_(MASK, 0.5)",
    "{0} = F.relu({0}, inplace=True)", "{0}[:, 1] += {1}[:, 0] * 1", "blank({0})",
    "{0} = bump({0})", "{0} = helpers.bump({0})", "{0} = shift({0})", "helpers.penalty({0})",
    "{0} *= WIDE", "{0}.add_(PRIOR)", "{0} += torch.ones(3, 3).to(getattr(torch, DTYPE))",
    "for i in range(2):\n    {0}[i, i] = 0",
]  # fmt: skip
# How `{0}` is shared as `{s}`, and an expression that reads it through `{s}` later.
SHARES = [
    ("{s} = {0}", "{s}"), ("{s} = {0}.t()", "{s}"), ("{s} = {0}.detach()", "{s}"),
    ("{s} = [{0}]", "{s}[0]"), ("{s} = dict(t={0})", "{s}['t']"),
    ("{s} = collections.deque([{0}])", "{s}[0]"),
    ("{s} = collections.defaultdict(list); {s}['t'].append({0})", "{s}['t'][0]"),
    ("{s} = Pair({0}, 1)", "{s}.first"), ("{s} = types.SimpleNamespace(t={0})", "{s}.t"),
    ("{s} = Box(); {s}.put({0})", "{s}.get()"), ("{s} = Box(); Box.last = {0}", "{s}.last"),
    ("{s} = {0}.detach().numpy()", "torch.tensor({s})"),
    ("{s} = numpy.asarray({0}.detach())", "torch.tensor({s})"),
    ("{s} = lambda t={0}: t", "{s}()"), ("{s} = keeper({0})", "{s}()"),
    ("{s} = functools.partial(torch.add, {0})", "{s}(1)"),
    ("{s} = lazily({0})", "next({s})"), ("{s} = (t * 1 for t in [{0}])", "next({s})"),
    ("{s} = map(torch.neg, [{0}])", "next({s})"),
    ("{s} = torch.einsum('ij->ji', {0})", "{s}"), ("{s} = operator.pos({0})", "{s}"),
    ("{s} = torch.as_tensor({0})", "{s}"), ("{s} = F.dropout({0}, 0.5, False)", "{s}"),
    ("{s} = {0}.to({0}.dtype)", "{s}"), ("{s} = copy.copy([{0}])", "{s}[0]"),
    ("{s} = nn.Parameter({0}.detach())", "{s}"), ("{s} = cached({0})", "{s}"),
    ("{s} = helpers.remember({0})", "helpers.SEEN[{s}]"),
    ("{s} = [{0}, {0} * 2][len(DTYPE) % 1]", "{s}"),
    ("{s} = getattr(helpers, NAME)({0})", "{s}"),
    ("{s} = torch.distributions.Normal({0}, 1.0)", "{s}.mean"),
    ("{s} = {0}.chunk(1)", "{s}[0].detach()"),
    ("try:\n    {s} = int('x')\nexcept ValueError:\n    {s} = {0}", "{s}"),
    ("with contextlib.nullcontext({0}) as {s}:\n    pass", "{s}"),
    ("{s} = []; act.register_forward_hook(lambda *t: {s}.append(t)); {0} = act({0})", "{s}[0][2]"),
    ("{s} = helpers.tap(block); {0} = block({0})", "{s}[0]"),
]  # fmt: skip
READS = [
    "note({})", "assert note({})", 'text = f"{{note({})}}"', "0 < 1 < 1 + note({})",
    "try:\n    int('x')\nexcept ValueError:\n    note({})",
    "later.append(lambda: note({}))",
]  # fmt: skip
LAYOUTS = ["{0} = {0}.t()", "{0} = {0}.t().contiguous().t()", "{0} = {0}.double().float()"]
# Each ends in `extra`, and comes with the program that it stands for.
LEAVES = [
    ("extra = torch.zeros((), requires_grad=True)\nextra += {0}.sum()", "extra = {0}.sum()"),
    (
        "extra = torch.zeros(2, 3, requires_grad=True)\nextra[1] = {0}[0]",
        "extra = torch.zeros(2, 3)\nextra[1] = {0}[0]",
    ),
    (
        "sums = dict(t=torch.tensor(0.0, requires_grad=True))\nsums['t'] += {0}.sum()\n"
        "extra = sums['t']",
        "extra = {0}.sum()",
    ),
    (
        "extra = weights[0]\n(g,) = torch.autograd.grad((extra**3).sum(), extra, create_graph=True)"
        "\nextra -= 0.1 * g",
        "extra = weights[0] - 0.3 * weights[0] ** 2",
    ),
    (
        "extra = torch.ones(3, requires_grad=True)\nextra[0] = 2\nweights.append(extra)",
        "extra = torch.tensor([2.0, 1, 1], requires_grad=True)\nweights.append(extra)",
    ),
]
HELPERS = """
SEEN = []

def squash(x):
    return torch.tanh(x)

def bump(x):
    x += 1
    return x

def penalty(x):
    size = x.sum()
    x -= 1
    return size

def remember(x):
    SEEN.append(x)
    return len(SEEN) - 1

def same(x):
    return x

def tap(model):
    seen = []
    for layer in model.modules():
        if isinstance(layer, nn.Tanh):
            layer.register_forward_hook(lambda m, i, o: seen.append(o))
    return seen
"""
HEADER = """
import collections, contextlib, copy, functools, operator, os, types
import numpy
import helpers
from helpers import bump as shift

Pair = collections.namedtuple("Pair", "first second")
NAME, DTYPE = os.environ.get("NAME_", "same"), os.environ.get("DTYPE_", "float64")
MASK, WIDE = torch.eye(3) > 0, torch.full((3, 3), 0.3, dtype=torch.float64)
PRIOR = torch.from_numpy(numpy.arange(3) / 3)
notes, later = [], []

class Box:
    def put(self, t):
        self.t = t

    def get(self):
        return self.t

def note(t):
    notes.append(t.detach().clone())
    return True

def squash(x):
    return torch.tanh(x)

def blank(x):
    x[1] = 0

def bump(x):
    x += 1
    return x

def keeper(t):
    return lambda: t

def lazily(t):
    yield t * 1

@functools.lru_cache(None)
def cached(t):
    return t

act, block = nn.Sigmoid(), nn.Sequential(nn.Identity(), nn.Tanh())
weights = [torch.randn(3, 3, requires_grad=True), torch.randn(3, 3, requires_grad=True)]
"""
START = "a, b = weights[0] * 1, weights[1] * 1\nc, d = a + b, torch.randn(3, 3)\nextra = a.sum()"


def seeded(variable, examples):
    """The environment variable raises the number of examples."""
    return settings(
        max_examples=int(os.environ.get(variable, examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def programs(draw, leaves=True):
    """The text of `main.py`, and of the program that it stands for once saves are copied."""

    def line(templates, target, **more):
        others = draw(st.sampled_from(NAMES)), draw(st.sampled_from(NAMES))
        return draw(st.sampled_from(templates)).format(target, *others, **more)

    lines, reads, used = [], [], {"a"}
    for number in range(draw(st.integers(1, 2))):
        name = draw(st.sampled_from(NAMES))
        used.add(name)
        lines.append(line([f"{{0}} = {each}" for each in SAVING], name))
        if draw(st.integers(0, 3)) == 3:
            lines.append(line(LAYOUTS, name))
        if draw(st.integers(0, 3)) < 3:
            share, read = draw(st.sampled_from(SHARES))
            lines.append(share.format(name, s=f"s{number}"))
            reads.append(draw(st.sampled_from(READS)).format(read.format(s=f"s{number}")))
        lines += [line(WRITES, name) for _ in range(draw(st.integers(1, 2)))]
    # A later `view` needs the strides that the write kept.
    reads += [
        f"notes.append(torch.tensor({name}.stride()))" for name in used if "t()" in str(lines)
    ]
    name = draw(st.sampled_from(NAMES[:3]))
    leaf = draw(st.sampled_from([("pass", "pass")] * 8 + LEAVES * leaves))
    loss = " + ".join(f"({each} * {n + 2}).sum()" for n, each in enumerate(sorted(used)))
    is_function = draw(st.booleans())

    def text(leaf_lines):
        body = [START, *lines, leaf_lines.format(name), *sorted(reads)]
        body += [f"loss = {loss} + (extra**2).sum()", "loss.backward()"]
        body += [f"values = [loss, {', '.join(sorted(used))}]"]
        code = "\n".join(body)
        if is_function:
            code = "def train():\n" + re.sub("(?m)^", "    ", code + "\nreturn values")
            code += "\n\nvalues = train()"
        end = "for each in later:\n    each()\nresult = [values, notes, [w.grad for w in weights]]"
        return f"{HEADER}{code}\n{end}\n"

    return text(leaf[0]), text(leaf[1])


def lay_out(text):
    write("helpers.py", HELPERS)
    return write("main.py", text)
