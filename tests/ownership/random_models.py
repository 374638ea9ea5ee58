"""Random models that vary who holds a written tensor, and how the write is reached.

They also vary the types of operands, the sizes of batches, and the step from which a holder exists.
A program is `main.py` with `blocks.py` beside it, and leaves what it computed in `result`.
"""

import random
import textwrap

# How `h` comes from the argument `x`. Some may give `x` itself, or what somebody else holds.
SOURCES = [
    "self.fc(x)", "self.fc(x)", "x * 2", "x", "x.view_as(x)", "self.option(x)", "self.given(x)",
    "self.option(self.fc(x))", "self.given(self.fc(x))", "self.chain(x)", "same(self.fc(x))",
    "torch.einsum('ij->ij', x)", "x.float()", "(x if self.late else x + 0)",
]  # fmt: skip
SAVES = [
    "h = torch.tanh(h)", "h = self.act(h)", "h = h.sigmoid()", "h = squash(h)", "side = h.sin()",
    "side = self.fc(h)", "side = h * scale", "side = self.chain(h)", "side = self.given(h) * h",
    "h = h.exp(); side = h * h", "h = F.relu(h + 0, inplace=True)",
]  # fmt: skip
# A statement that shares `h`, and what is then added to the block's `side` result.
HOLDERS = [
    *[("pass", "0")] * 6,
    ("other = h", "other"), ("other = h.t()", "other.t()"), ("other = [h]", "other[0]"),
    ("other = {'k': (1, h)}", "other['k'][1]"), ("other = Pair(h, 1)", "other.first"),
    ("other = lambda: h.detach()", "other()"), ("other = same(h)", "other"),
    ("other = self.option(h)", "other"), ("other = self.given(h)", "other"),
    ("other = h if self.late else h * 1", "other"), ("other, _ = h, 0", "other"),
    ("other = h.detach().numpy()", "torch.tensor(other)"), ("other = iter([h])", "next(other)"),
    ("other = []; push = other.append; push(h)", "other[0]"),
    ("other = (); other += (h,)", "other[0]"),
    ("other = [] + [h] * 2", "other[1]"), ("(other,) = (t for t in [h])", "other"),
    ("other = dict(zip('a', [h]))", "other['a']"), ("other = max([h], key=len)", "other"),
    ("self.last = h", "0"), ("SEEN.append(h)", "0"), ("keep(h)", "0"),
    ("if self.late: SEEN.append(h)", "0"), ("h.tag = 3", "getattr(h, 'tag', 1)"),
    ("other = h\ntry:\n    other = h * int('x')\nexcept ValueError:\n    pass", "other"),
    ("other = h\nfor _ in range(0 if self.late else 1):\n    other = other + 0", "other"),
]  # fmt: skip
WRITES = [
    "h += 1", "h *= scale", "h += x * 1", "h.mul_(0.5)", "h = h.add_(1)", "h[:, 0] = 0.5",
    "h[h > 0.5] = 0.25", "h = bump(h)", "blank(h)", "h = self.relu(h)", "self.relu(h)",
    "h = self.tail(h)", "for i in range(2):\n    h[:, i] *= 2", "view = h[:, :2]\nview += 1",
    "parts = [h]\nparts[0] += 1\nh = parts[0]", "h = F.relu(h, inplace=True)",
]  # fmt: skip
OPTIONS = [
    "nn.Identity()",
    "nn.Dropout().eval()",
    "nn.Linear(3, 3)",
    "nn.Sequential()",
    "nn.GELU()",
]
GIVEN = ["nn.Linear(3, 3)", "nn.Identity()", "Keeper()", "nn.Softplus()", "same", "kept"]
BUILDS = [
    "blocks.Block(given)", "blocks.Block(given=given)", "functools.partial(blocks.Block)(given)",
    "getattr(blocks, 'block'.title())(given)", "Heir(given)", "{'b': blocks.Block}['b'](*[given])",
    "getattr(importlib.import_module('BLOCKS'.lower()), 'Block')(given)",
]  # fmt: skip
CALLS = [
    "block(x, scale)", "block(x, scale=scale)", "block.forward(x, scale)", "block(*(x, scale))",
    "block(**dict(x=x, scale=scale))", "through(block, x, scale)", "Outer(block)(x, scale)",
    "functools.partial(block, x)(scale)", "list(map(block, [x], [scale]))[0]",
    "getattr(block, 'FORWARD'.lower())(x, scale)", "nn.ModuleList([block])[0](x, scale)",
]  # fmt: skip
# What the caller does around the call: before the loop, before the call, and after it.
CALLERS = [
    *[("pass", "pass", "pass")] * 5,
    ("pass", "pass", "note(x)"), ("pass", "box = [x]", "note(box[0])"),
    ("pass", "flat = x.flatten()", "if step > 12: note(flat)"),
    ("pass", "pair = blocks.Pair(x, 0)", "note(pair.first)"),
    ("block.act.register_forward_hook(lambda m, i, o: held.append(o))", "pass", "pass"),
    ("block.fc.register_forward_pre_hook(lambda m, i: held.append(i[0]))", "pass", "pass"),
    ("block.register_forward_hook(lambda m, i, o: note(i[0]) if i else None)", "pass", "pass"),
    ("for m in block.children(): m.register_forward_hook(lambda *t: held.append(t[2]))", "0", "0"),
    ("block.fc = nn.Sequential(block.fc, Keeper())", "pass", "pass"),
    ("pass", "pass", "t = torch.full((2,), -1.0); block.relu(t); note(t)"),
    ("pass", "pass", "a = numpy.ones((2, 3)); blocks.bump(a); note(torch.tensor(a))"),
]  # fmt: skip
SCALES = ["torch.full((3,), 0.5, requires_grad=True)", "0.5", "torch.tensor(0.5) if step else 2"]

BLOCKS = """\
import collections
import torch
import torch.nn.functional as F
from torch import nn

Pair = collections.namedtuple("Pair", "first second")
SEEN = []

def same(t):
    return t

def keep(t):
    SEEN.append(t)

def squash(t):
    return torch.tanh(t)

def bump(t):
    t += 1
    return t

def blank(t):
    t[:, 1] = 0

class Block(nn.Module):
    def __init__(self, given):
        super().__init__()
        self.fc, self.act, self.relu = nn.Linear(3, 3), nn.Tanh(), nn.ReLU(inplace=True)
        self.option, self.given, self.late, self.last = {option}, given, False, None
        self.chain = nn.Sequential(*[nn.Linear(3, 3) for _ in range({depth})])
        self.tail = nn.Sequential(nn.LeakyReLU(0.1, inplace=True), nn.Linear(3, 3))

    def forward(self, x, scale):
        side = 0
{body}
        return h * 1, side + {read}
"""
MAIN = """\
import functools, importlib
import numpy, torch
from torch import nn
import blocks
from blocks import same

notes, held = [], []

def note(t):
    notes.append(t.detach().clone())

def kept(t):
    held.append(t * 1)
    return held[-1]

def through(f, *args, **kwargs):
    return f(*args, **kwargs)

class Keeper(nn.Module):
    def forward(self, t):
        held.append(t)
        return t if len(held) % 2 else t * 1

class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, scale):
        return self.inner(x, scale)

class Heir(blocks.Block):
    pass

given, stem = {given}, nn.Linear(3, 3)
block = {build}
{setup}
for step in range(0, 30, 14):
    block.late = step > 20
    x, scale = stem(torch.randn({sizes}[step % 3], 3)), {scale}
    {before}
    h, side = {call}
    {after}
    loss = (h * h).sum() + (side + h).sum()
    loss.backward()
    note(loss)
    note(h if block.last is None else block.last)
result = [notes, held, blocks.SEEN, [p.grad for p in (*stem.parameters(), *block.parameters())]]
"""


def program(seed):
    """The texts of its files, by name."""
    pick = random.Random(seed).choice
    share, read = pick(HOLDERS)
    steps = pick([[pick(SAVES), share], [share, pick(SAVES)]])
    body = "\n".join([f"h = {pick(SOURCES)}", *steps, pick(WRITES)])
    body = textwrap.indent(body, " " * 8)
    setup, before, after = pick(CALLERS)
    return {
        "blocks.py": BLOCKS.format(option=pick(OPTIONS), depth=pick("012"), body=body, read=read),
        "main.py": MAIN.format(
            given=pick(GIVEN), build=pick(BUILDS), setup=setup, before=before, after=after,
            call=pick(CALLS), scale=pick(SCALES), sizes=pick(["(4, 4, 4)", "(4, 1, 0)"]),
        ),
    }  # fmt: skip
