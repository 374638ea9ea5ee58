"""One small project for each kind of code that the analysis must follow.

`# BUG` marks the line to report. Every project is also run, so PyTorch confirms each label.
"""

import contextlib
import re
import sys

import pytest
import torch
from support import findings, line_of, run_program, write

import autofix
from autofix.analysis.execution import loaded, modules

RUN = "\nNet()(torch.randn(2, 4, requires_grad=True) * 1).sum().backward()\n"


def net(build, forward, before="", arguments=""):
    build, forward = ("\n        ".join(each.split("; ")) for each in (build, forward))
    return f"""{before}
class Net(nn.Module):
    def __init__(self{arguments and ", "}{arguments}):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        {build}
    def forward(self, x):
        {forward}
"""


def after(layer, before="", arguments=""):
    """Adds in place to what the layer returns."""
    forward = "y = self.act(self.fc(x)); y += x  # BUG; return y"
    return net(f"self.act = {layer}", forward, before, arguments)


BLOCK = """
class Block(nn.Module):
    def __init__(self, act_layer=nn.GELU):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), act_layer()
        self.drop = nn.Dropout(0.5, inplace=True)  # BUG
    def forward(self, x):
        return self.drop(self.act(self.fc(x)))
"""
TABLE = "ACTIVATIONS = {'relu': nn.ReLU, 'gelu': nn.GELU}\n"
REGISTRY = """
LAYERS = {}
def register(name):
    def add(kind):
        LAYERS[name] = kind
        return kind
    return add
@register("squash")
class Squash(nn.Module):
    def forward(self, x):
        return x.tanh()
"""
OUTPUT = "from dataclasses import dataclass\n@dataclass\nclass Out:\n    a: object\n    b: object\n"
PAIR = "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: object\n    b: object\n"
CONFIG = "class Config:\n    def __init__(self, act='relu'):\n        self.act = act\n"
WRAPPED = (
    "def logged(f):\n    return lambda *a: f(*a)\n@logged\ndef squash(x):\n    return x.tanh()\n"
)

SPOILED = "nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.5, inplace=True)"
ACTIVATION = "import functools\nact = functools.partial(F.relu, inplace=True)  # BUG\n"
STACK = "self.s = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(%s))"
SWITCH = "; for m in self.modules():;     if isinstance(m, nn.ReLU):;         m.inplace = %s"
CHAIN = (
    "r = self.fc(x); out = torch.zeros_like(r); for j, up in enumerate(self.tree):; "
    "    %s;         out[:, j] = out[:, up] * r[:, j]  # BUG; return out"
)

BROKEN = {
    "a Sequential from a factory": f"def Net():\n    return nn.Sequential({SPOILED})  # BUG\n",
    "a Sequential at the top level": f"s = nn.Sequential({SPOILED})  # BUG\nNet = lambda: s\n",
    "a subclass of Sequential": "class Net(nn.Sequential):\n    def __init__(self):\n"
    f"        super().__init__({SPOILED})  # BUG\n",
    "a flag in a global": net("", "return act(self.fc(x).tanh())", ACTIVATION),
    "a flag in another file's global": {
        "acts.py": ACTIVATION,
        "model.py": net("", "return act(self.fc(x).tanh())", "from acts import act"),
    },
    "a flag that is switched on": net(STACK % "" + "  # BUG" + SWITCH % True, "return self.s(x)"),
    "names made by formatting": net(
        "for i in range(2):;     setattr(self, 'act%d' % i, nn.Tanh())",
        "y = getattr(self, 'act{}'.format(0))(getattr(self, 'act' + str(1))(x) * self.fc(x)); "
        "y += x  # BUG; return y",
    ),
    "eval of a name": after("eval(name)()", arguments="name='nn.Tanh'"),
    "the dict of submodules": net(
        "self.act = nn.Tanh()",
        "for layer in self._modules.values():;     x = layer(x); x *= 2  # BUG; return x",
    ),
    "foreach": net(
        "",
        "ys = [self.fc(x).exp(), x * 2]; torch._foreach_mul_(ys, 2.0)  # BUG; return ys[0]",
    ),
    "a closure that is handed out": "def Net():\n    def loss(x):\n"
    "        return x.softmax(1).mul_(2)  # BUG\n    return loss\n",
    "a gradient penalty": net(
        "",
        "(g,) = torch.autograd.grad(self.fc(x).tanh().sum(), x, create_graph=True); "
        "size = g.norm(dim=1); size -= 1  # BUG; return size",
    ),
    "a random leaf": net("", "z = torch.rand(4, requires_grad=True); z.sub_(1)  # BUG; return z"),
    "a resized buffer": net(
        "",
        "z = torch.empty(4); y = self.fc(z.resize_(2, 4).normal_()); z.normal_()  # BUG; return y",
    ),
    "logsigmoid": net("", "h = self.fc(x); y = F.logsigmoid(h); h += 1  # BUG; return y + h"),
    "converted norms": after("nn.SyncBatchNorm.convert_sync_batchnorm(nn.Tanh())"),
    "reduce": net(
        "self.steps = nn.ModuleList([self.fc, nn.ReLU()])",
        "y = reduce(lambda h, f: f(h), self.steps, x); y += x  # BUG; return y",
        "from functools import reduce",
    ),
    "a pyramid from the top down": net(
        "self.levels = nn.ModuleList(nn.Linear(4, 4) for _ in range(int(os.getenv('L', 3))))",
        "ys = [f(x).relu() for f in self.levels]; for i in range(len(ys) - 1, 0, -1):; "
        "    ys[i - 1] += ys[i]  # BUG; return ys[0]",
        "import os",
    ),
    "an index that is tested as a number": net(
        "self.tree = json.loads('[-1, 0, 1]')",
        CHAIN % "if up < 0:;         out[:, j] = r[:, j];     else:",
        "import json",
    ),
    "a statistic that is updated after its use": net(
        "self.register_buffer('scale', torch.ones(4))",
        "y = x / self.scale; self.scale.lerp_(x.detach().std(0), 0.1)  # BUG; return y",
    ),
    "layer as a default": after("act()", arguments="act=nn.ReLU"),
    "layer from a caller": {
        "blocks.py": BLOCK,
        "model.py": net("self.b = Block(nn.ReLU)", "return self.b(x)", "from blocks import Block"),
    },
    "partial": after("partial(nn.LeakyReLU, inplace=True)(0.1)", "from functools import partial"),
    "lookup table": after("ACTIVATIONS[name.lower()]()", TABLE, "name='ReLU'"),
    "getattr on nn": after("getattr(nn, name)()", arguments="name='Sigmoid'"),
    "decorator registry": after("LAYERS['squash']()", REGISTRY),
    "registry in another file": {
        "layers.py": REGISTRY,
        "model.py": after("LAYERS['squash']()", "from layers import LAYERS"),
    },
    "config object": after("ACTIVATIONS[config.act]()", TABLE + CONFIG, "config=Config()"),
    "factory in a package": {
        "src/pkg/__init__.py": "from .acts import *",
        "src/pkg/acts.py": "from . import kinds\ndef make():\n    return kinds.Act()",
        "src/pkg/kinds.py": "class Act(nn.Sequential):\n  def __init__(self):\n"
        "    super().__init__(nn.Tanh())",
        "model.py": after("pkg.make()", "import pkg"),
    },
    "mixin": after(
        "Both()",
        "class Squashes:\n    def end(self, x):\n        return x.tanh()\n"
        "class Base(nn.Module):\n    def forward(self, x):\n        return self.end(x)\n"
        "class Both(Squashes, Base):\n    pass\n",
    ),
    "forward inherited from far down another file": {
        "base.py": "\n" * 40 + "class Base(nn.Module):\n  def forward(self, x):\n"
        "    y = x.exp()\n    self.bump(y)\n    return y",
        "model.py": "from base import Base\nclass Net(Base):\n  def bump(self, y):\n"
        "    y.add_(1)  # BUG",
    },
    "decorated function": after("squash", WRAPPED),
    "ModuleDict": after("nn.ModuleDict({'a': nn.Tanh()})['a']"),
    "layers added one by one": net(
        "self.body = nn.Sequential(); for n in range(9):; "
        "    self.body.add_module(str(n), nn.Tanh())",
        "y = self.body(self.fc(x)); y *= 2  # BUG; return y",
    ),
    "dataclass output": net(
        "", "o = Out(x, self.fc(x).exp()); o.b[0] = 0  # BUG; return o.b", OUTPUT
    ),
    "named tuple": net("", "_, b = Pair(x, self.fc(x).exp()); b -= 1  # BUG; return b", PAIR),
    "dict output": net("", "o = dict(p=self.fc(x).exp()); p = o['p']; p -= 1  # BUG; return p"),
    "einops view": net(
        "",
        "y = rearrange(self.fc(x).exp(), 'b (h d) -> b h d', h=2); y += 1  # BUG; return y",
        "from einops import rearrange",
    ),
    "einops over chunks": net(
        "",
        "q, k = map(lambda t: rearrange(t, 'b d -> d b'), self.fc(x).chunk(2, -1)); "
        "q *= 2  # BUG; return q * k",
        "from einops import rearrange",
    ),
    "input of a later layer": net("", "x = self.fc(x); x += self.fc(x)  # BUG; return x"),
    "shape-only write": net("", "return self.fc(x).softmax(1).transpose_(0, 1)  # BUG"),
    "conversion that changes nothing": net("", "return self.fc(x).exp().float().add_(1)  # BUG"),
    "conversion of an argument": net(
        "", "scale = x.float().pow(2).mean(); x *= scale.rsqrt()  # BUG; return x"
    ),
    "base of live chunks": net(
        "", "y = self.fc(x); a, b = y.chunk(2); y += 1  # BUG; return a * b"
    ),
    "parameter in forward": net("", "return self.fc(x) * self.fc.bias.exp_()  # BUG"),
    "detach shares the counter": net(
        "", "y = self.fc(x).exp(); y.detach().zero_()  # BUG; return y"
    ),
    "forward hook": net(
        "self.act = nn.Tanh(); self.act.register_forward_hook(ablate)",
        "return self.act(self.fc(x))",
        "def ablate(module, inputs, output):\n    output[:, 0] = 0  # BUG\n",
    ),
    "write in a decorator": net(
        "",
        "return squash(self.fc(x))",
        "def shifted(by):\n  def wrap(f):\n    def run(*a):\n      y = f(*a)\n"
        "      y += by  # BUG\n      return y\n    return run\n  return wrap\n"
        "@shifted(1)\ndef squash(x):\n    return x.tanh()\n",
    ),
    "sample of a distribution": net(
        "",
        "d = torch.distributions.Categorical(logits=self.fc(x)); a = d.sample(); "
        "p = d.log_prob(a); a += 1  # BUG; return p",
    ),
    "indices of a maximum": net("", "top, at = self.fc(x).max(1); at += 1  # BUG; return top"),
    "activation between layers": net(
        "self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(9))",
        "for i, layer in enumerate(self.layers):;     x = layer(x);     "
        "if i < len(self.layers) - 1:;         x = x.relu();         x += 1  # BUG; return x",
    ),
    "early return": net(
        "", "y = self.fc(x).exp(); if x.dim() > 5:;     return y; y += 1  # BUG; return y"
    ),
}
CORRECT = {
    "a flag that is switched off": net(STACK % "True" + SWITCH % False, "return self.s(x)"),
    "a layer that is swapped by name": net(
        STACK % "True" + "; for name, m in self.s.named_children():; "
        "    if isinstance(m, nn.ReLU):;         setattr(self.s, name, nn.ReLU())",
        "return self.s(x)",
    ),
    "a Sequential that is never called whole": net(
        f"self.s = nn.Sequential({SPOILED})", "return self.s[2](self.s[0](self.s[1](x)))"
    ),
    "a Sequential that is only run without a graph": f"s = nn.Sequential({SPOILED})\n"
    "with torch.no_grad():\n    s(torch.ones(4))\nNet = nn.Tanh\n",
    "a pyramid whose levels are only read by a layer": net(
        "self.levels = nn.ModuleList(nn.Linear(4, 4) for _ in range(int(os.getenv('L', 3))))",
        "ys = [f(x) for f in self.levels]; for i in range(len(ys) - 1, 0, -1):; "
        "    ys[i - 1] += self.fc(ys[i]); return ys[0]",
        "import os",
    ),
    "groups of indices": net(
        "self.groups = json.loads('[[0, 1], [2, 3]]')",
        "y = self.fc(x); for group in self.groups:;     y[:, group] = y[:, group].sin(); return y",
        "import json",
    ),
    "gelu by default": {"blocks.py": BLOCK, "model.py": net("", "return self.fc(x)")},
    "save and write on different branches": net(
        "",
        "y = self.fc(x); if x.sum() > 0:;     y = y.relu(); else:;     y += 1; return y",
    ),
    "one option tested twice": net(
        "self.mode = mode",
        "y = self.fc(x); if self.mode == 'a':;     y = y.relu(); "
        "if self.mode == 'b':;     y += 1; return y",
        arguments="mode='a'",
    ),
    "the save never reaches the result": net("", "y = self.fc(x); y.pow(2); y += 1; return y"),
    "outside training": net(
        "", "y = self.fc(x).sigmoid(); if not self.training:;     y[0] = 0; return y"
    ),
    "a number, not a tensor": net(
        "self.n = n", "n = self.n; y = self.fc(x) * n; n += 1; return y", "", "n=1"
    ),
    "a copy from reshape": net("", "y = self.fc(x).exp().t().reshape(-1); y += 1; return y"),
    "a copy from einops": net(
        "",
        "y = rearrange(self.fc(x).exp(), 'b d -> (d b)'); y += 1; return y",
        "from einops import rearrange",
    ),
    "pooling to one": net(
        "self.pool = nn.AdaptiveAvgPool1d(1)", "y = self.fc(x); y *= self.pool(y); return y"
    ),
    "attention with a learned bias": net(
        "self.bias = nn.Parameter(torch.ones(2, 2))",
        "q = self.fc(x)[None, None]; y = F.scaled_dot_product_attention(q, q, q, self.bias); "
        "y += 1; return y",
    ),
    "dropout that is switched off": net(
        "self.drop = nn.Dropout(0.0, inplace=True)", "return self.drop(self.fc(x).relu())"
    ),
    "a write after a checkpoint": net(
        "",
        "y = checkpoint(torch.tanh, self.fc(x), use_reentrant=False); y += 1; return y",
        "from torch.utils.checkpoint import checkpoint",
    ),
    "values of a maximum along an axis": net(
        "", "y = self.fc(x); y -= y.max(1, keepdim=True)[0]; return y"
    ),
    "no activation after the last layer": net(
        "self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(9))",
        "for i, layer in enumerate(self.layers):;     "
        "x = layer(x).relu() if i < len(self.layers) - 1 else layer(x); x[:, :2] += 1; return x",
    ),
    "a decorator that switches autograd off": net(
        "",
        "return self.fc(x) * gate(self.fc(x))",
        "def frozen(f):\n  def run(x):\n    with torch.no_grad():\n      return f(x)\n"
        "  return run\n@frozen\ndef gate(x):\n    return x.sigmoid().mul_(2)\n",
    ),
    "a hook that was removed": net(
        "self.act = nn.Tanh(); self.act.register_forward_hook(ablate).remove()",
        "return self.act(self.fc(x))",
        "def ablate(module, inputs, output):\n    output[:, 0] = 0\n",
    ),
    "a sample that log_prob does not keep": net(
        "",
        "d = torch.distributions.Normal(self.fc(x), 1.0); a = d.sample(); p = d.log_prob(a); "
        "a.clamp_(-1, 1); return p",
    ),
    "a private helper for inputs without a gradient": net(
        "",
        "return squash(self.fc(x))",
        "def _lean(x):\n    return x.exp().add_(1)\n"
        "def squash(x):\n    return x.exp() + 1 if x.requires_grad else _lean(x)\n",
    ),
    "a helper that only inference uses": net(
        "",
        "return self.fc(x)\n    @torch.no_grad()\n    def run(self, x):; return self.cut(x)\n"
        "    def cut(self, x):; y = self.fc(x).sigmoid(); y[0] = 0; return y",
    ),
}


@pytest.fixture(params=["every call", "on demand"])
def depth(request, monkeypatch):
    monkeypatch.setattr(modules.Modules, "skips_work", request.param == "on demand")


def lay_out(project):
    sources = project if isinstance(project, dict) else {"model.py": project}
    for name, code in sources.items():
        write(name, code)


def train(monkeypatch):
    monkeypatch.syspath_prepend("src")
    run_program(write("main.py", "from model import Net" + RUN))


@pytest.mark.parametrize("name", BROKEN)
def test_the_write_is_found_without_a_backward_in_sight(name, depth, monkeypatch):
    lay_out(BROKEN[name])
    (finding,) = findings()
    lines = [line_of(each) for each in (finding, *finding.related)]
    assert any("# BUG" in line for line in lines)
    with pytest.raises(RuntimeError, match=r"in-?place"):
        train(monkeypatch)


@pytest.mark.parametrize("most_loaded", [0, 1000, 10**9])
def test_files_that_were_let_go_of_are_read_again(most_loaded, depth, monkeypatch):
    for number, project in enumerate(each for each in BROKEN.values() if isinstance(each, dict)):
        lay_out({f"part{number}/{name}": code for name, code in project.items()})
    expected = findings()
    assert len(expected) > 1
    monkeypatch.setattr(loaded, "KEPT_TEXT", 0)
    monkeypatch.setattr(loaded, "NEIGHBOURS", 0)
    monkeypatch.setattr(loaded, "MAX_LOADED_TEXT", most_loaded)
    assert findings() == expected


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_gets_no_finding(name, depth, monkeypatch):
    lay_out(CORRECT[name])
    assert findings() == ()
    train(monkeypatch)


@pytest.mark.parametrize(
    ("code", "named"),
    [
        (
            net(
                "self.skip = skip",
                "y = self.fc(x).relu(); if self.skip:;     y += x; return y",
                "",
                "skip=False",
            ),
            "`self.skip` is true",
        ),
        (
            after("nn.ReLU() if rectify else nn.GELU()", arguments="rectify=False"),
            "`rectify` is true",
        ),
        (
            net(
                "self.d = nn.Dropout(rate, True)",
                "return self.d(self.fc(x).relu())",
                "",
                "rate=0.0",
            ),
            "`rate` is set",
        ),
        (
            net(
                "self.c = config",
                "y = self.fc(x).relu(); if self.c.skip:;     y += x; return y",
                "",
                "config",
            ),
            "config.skip",
        ),
    ],
)
def test_a_write_that_breaks_under_an_option_is_a_warning_that_names_it(code, named, depth):
    lay_out(code)
    (finding,) = findings()
    assert finding.severity == "warning"
    assert named in finding.message


@pytest.mark.parametrize("update", ["scaler.step(optimizer)", "model.load_state_dict(state)"])
def test_other_ways_to_update_weights_before_a_backward(update):
    write("main.py", f"""
        model, scaler = nn.Linear(2, 2), torch.amp.GradScaler("cpu")
        optimizer, state = torch.optim.SGD(model.parameters(), lr=0.1), model.state_dict()
        out = model(torch.randn(2, 2, requires_grad=True))
        scaler.scale(out.sum()).backward(retain_graph=True)
        {update}
        out.mean().backward()
    """)  # fmt: skip
    assert [(each.code, line_of(each)) for each in findings()] == [("AF301", update)]
    with pytest.raises(RuntimeError, match="inplace"):
        run_program()


def test_state_that_a_loop_over_the_modules_resets_is_not_carried():
    program = """
        class Leaky(nn.Module):
            level = 0.0
            def forward(self, x):
                self.level = self.level + x
                return self.level
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), Leaky())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            model(torch.randn(2)).sum().backward(retain_graph=True)
            optimizer.step()
            for each in model.modules():
                if isinstance(each, Leaky):
                    each.%s = 0.0
    """
    write("main.py", program % "level")
    assert findings() == ()
    run_program()
    write("main.py", program % "unused")
    assert [each.code for each in findings()] == ["AF302"]


def test_a_list_that_is_empty_by_default_is_an_option(depth):
    layers = f"self.s = nn.Sequential(); for _ in widths:;     self.s.extend([{SPOILED}])"
    lay_out(net(layers, "return self.s(x)", arguments="widths=()"))
    (finding,) = findings()
    assert finding.severity == "warning"
    assert "`widths`" in finding.message


def test_a_layer_that_copies_a_transposed_input_is_no_error(monkeypatch):
    forward = "h = self.fc(x)[:, None] + x; y = self.fc(h.transpose(0, 1)); h += 1; return y + h"
    lay_out(net("", forward))
    assert [each.severity for each in findings()] == ["warning"]
    train(monkeypatch)


GAN = """
    def train(netG, netD, opt_G, opt_D, real):
        fake = netG(real)
        score = netD(fake).mean()
        (score - netD(real).mean()).backward(retain_graph=True)
        opt_D.step()
        (-%s).backward()
        opt_G.step()
"""


@pytest.mark.parametrize(("score", "broken"), [("score", True), ("netD(fake).mean()", False)])
def test_a_model_and_its_optimizer_are_paired_by_name(score, broken, depth):
    path = write("gan.py", GAN % score)
    found = [(each.code, each.severity, line_of(each)) for each in findings()]
    assert found == [("AF301", "warning", "opt_D.step()")] * broken
    models = [torch.nn.Linear(2, 2) for _ in "GD"]
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in models]
    with pytest.raises(RuntimeError, match="inplace") if broken else contextlib.nullcontext():
        run_program(path)["train"](*models, *optimizers, torch.ones(2))


def test_what_an_unseen_model_gave_in_another_round_may_have_been_detached(depth):
    path = write("train.py", """
        def train(model, optimizer, batches, harden):
            labels = [harden(model(x)) for x in batches]
            for x, label in zip(batches, labels):
                F.cross_entropy(model(x), label).backward()
                optimizer.step()
    """)  # fmt: skip
    assert findings() == ()
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    run_program(path)["train"](model, optimizer, torch.ones(3, 2), torch.argmax)


def test_a_call_that_sets_the_option_makes_it_an_error(depth):
    lay_out(after("nn.ReLU() if rectify else nn.GELU()", arguments="rectify=False"))
    write("train.py", "from model import Net\nfit(Net(rectify=True))\n")
    assert [each.severity for each in findings("model.py")] == ["error"]


def test_an_installed_package_is_followed_and_never_reported(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    own_bug = "def broken(x):\n    return x.exp().add_(1)\n"
    library = write(site / "zoo.py", f"{own_bug}class Stem(nn.Tanh):\n    pass\n")
    before = library.read_text()
    monkeypatch.syspath_prepend(site)
    monkeypatch.delitem(sys.modules, "zoo", raising=False)
    lay_out(after("zoo.Stem()", "import zoo") + "def other(x):\n    return zoo.broken(x)\n")
    (finding,) = autofix.apply(verify=False).findings
    assert (finding.path, library.read_text()) == ("model.py", before)
    train(monkeypatch)


def test_noqa_silences_one_code_or_all():
    for comment, count in (("noqa", 0), ("noqa: AF102", 0), ("noqa: AF101", 1)):
        lay_out(after("nn.ReLU()").replace("BUG", comment))
        assert len(findings()) == count


def test_an_entry_point_that_runs_out_of_work_says_so(monkeypatch):
    from autofix.analysis.interpreter import entry_points

    monkeypatch.setattr(entry_points, "BUDGET", 0)
    monkeypatch.setattr(entry_points, "BUDGET_PER_STATEMENT", 0)
    lay_out(after("nn.ReLU()"))
    assert re.match(r"model.py: `Net` is too large", autofix.check(cache=False).notes[0])
