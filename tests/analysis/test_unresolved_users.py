"""Models whose callers, layers or settings cannot be resolved. Each is labelled by running it."""

import sys
import types

import pytest
from support import run_program, write
from torch import nn

import autofix

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\nimport blocks\n\n"
MODEL = """
class Model(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        {built}

    def forward(self, {parameters}):
        {body}
"""
ONCE = "model(torch.randn(3, 4)).sum().backward()"
THRICE = "sum(model(torch.randn(3, 4)).sum() for _ in range(3)).backward()"
WITH_STATE = """
state, loss = torch.zeros(3, 4), 0
for _ in range(3):
    y, state = model(torch.randn(3, 4), state)
    loss = loss + y.sum()
loss.backward()
"""
IN_AN_OBJECT = "model(types.SimpleNamespace(h=torch.randn(3, 4))).h.sum().backward()"
IN_A_DICT = "model({'x': torch.randn(3, 4)})['h'].sum().backward()"
WITH_A_GRAPH = "model(0, torch.ones(3, requires_grad=True) * 2).sum().backward()"
RESIDUAL = "h = self.act(self.fc(x)); h += x; return h"
BUFFER = "self.register_buffer('m', torch.ones(3, 4))"

# What is built, the parameters, the body, and how it is used.
MODELS = {
    "function by name": ("self.act = getattr(F, settings['f'])", "x", RESIDUAL, ONCE),
    "class by name": ("self.act = getattr(nn, settings['kind'])()", "x", RESIDUAL, ONCE),
    "norm by name": ("self.act = getattr(nn, settings['norm'])(4)", "x", RESIDUAL, ONCE),
    "name with a prefix": ("self.act = getattr(nn, f'Ident{settings[0]}')()", "x", RESIDUAL, ONCE),
    "by name, then a layer": (
        "self.act = getattr(F, settings['f'])",
        "x",
        "h = self.fc(self.act(x)); h += x; return h",
        ONCE,
    ),
    "config of an activation": (
        "self.act = blocks.Dense(act_cfg={'type': 'ReLU'})",
        "x",
        RESIDUAL,
        ONCE,
    ),
    "name of an activation": ("self.act = blocks.Dense(activation='Tanh')", "x", RESIDUAL, ONCE),
    "one that keeps its input": ("self.act = blocks.Dense(activation='GELU')", "x", RESIDUAL, ONCE),
    "no activation": ("self.act = blocks.Dense(act_cfg=None)", "x", RESIDUAL, ONCE),
    "state in a buffer": (
        BUFFER,
        "x",
        "self.m += self.fc(x); return self.m * x.sin() * self.m",
        THRICE,
    ),
    "state that is rebound": (
        BUFFER,
        "x",
        "self.m = self.m + self.fc(x); return self.m**2",
        THRICE,
    ),
    "state that nothing saves": (BUFFER, "x", "self.m += self.fc(x); return self.m + x", THRICE),
    "statistics without a graph": (
        BUFFER,
        "x",
        "h = self.fc(x); self.m.lerp_(h.detach(), 0.1); self.last = h; return h * self.m",
        ONCE,
    ),
    "state that is passed on": (
        "",
        "x, state: torch.Tensor",
        "state += self.fc(x); return self.fc(state), state",
        WITH_STATE,
    ),
    "state that is passed on as a copy": (
        "",
        "x, state: torch.Tensor",
        "state = state.clone(); state += self.fc(x); return self.fc(state), state",
        WITH_STATE,
    ),
    "an argument that is the only result": (
        "",
        "x: torch.Tensor",
        "x += self.fc.bias; self.seen = x.pow(2); return x",
        ONCE,
    ),
    "a layer from the caller": (
        "self.f = settings['block']",
        "x",
        "x += self.f(x); return x",
        ONCE,
    ),
    "a dropout from the caller": (
        "self.f = settings['drop']",
        "x",
        "x += self.f(x); return self.fc(x)",
        ONCE,
    ),
    "only dim shows a tensor": ("", "x, y", "y /= y.norm(dim=0); return y", WITH_A_GRAPH),
    "in place or not": (
        "",
        "x, inplace=False",
        "return x.tanh_() if inplace else self.fc(x)",
        ONCE,
    ),
    "result in an object": (
        "",
        "data",
        "old = data.h; data.h = self.fc(old).relu(); data.h += old; return data",
        IN_AN_OBJECT,
    ),
    "harmless in an object": (
        "",
        "data",
        "old = data.h; data.h = self.fc(old); data.h += old; return data",
        IN_AN_OBJECT,
    ),
    "result in a dict": (
        "",
        "data",
        "h = self.fc(data['x']).tanh(); h *= 2; data.update(h=h); return data",
        IN_A_DICT,
    ),
}


@pytest.fixture(autouse=True)
def package_without_source(monkeypatch):
    def dense(act_cfg=None, activation="Identity"):
        last = getattr(nn, act_cfg["type"] if act_cfg else activation)
        return nn.Sequential(nn.Linear(4, 4), last())

    monkeypatch.setitem(sys.modules, "blocks", types.SimpleNamespace(Dense=dense))


def raises(code, use):
    settings = {"f": "relu", "kind": "Sigmoid", "norm": "LayerNorm", 0: "ity"}
    layers = "dict(block=nn.Linear(4, 4), drop=nn.Dropout())"
    write("run.txt", f"{code}\nimport types\nmodel = Model({settings} | {layers})\n{use}")
    try:
        run_program("run.txt")
    except RuntimeError as error:
        assert "inplace" in str(error)
        return True
    return False


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_reported_if_and_only_if_it_raises(name):
    built, parameters, body, use = MODELS[name]
    code = HEADER + MODEL.format(built=built, parameters=parameters, body=body)
    write("model.py", code)
    assert bool(autofix.check().findings) == raises(code, use)


def test_a_base_class_is_judged_with_the_layers_that_its_subclass_builds():
    code = f"""{HEADER}
class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = []

    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
            x *= 2
        return x

class Model(Base):
    def __init__(self, settings):
        super().__init__()
        self.stages = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.ReLU())])
"""
    write("model.py", code)
    assert raises(code, ONCE)
    assert [each.severity for each in autofix.check().findings] == ["error"]


def test_a_demonstration_on_plain_data_does_not_clear_a_function_of_a_package():
    code = f"""{HEADER}
def unit(v):
    v = torch.stack([v, v])
    v /= torch.norm(v)
    return v

Model = lambda settings: lambda x: unit(x.requires_grad_())
"""
    write("geometry/__init__.py", "")
    write("geometry/vectors.py", code.partition("Model")[0] + "print(unit(torch.ones(3)))\n")
    assert raises(code, ONCE)
    assert [each.severity for each in autofix.check().findings] == ["warning"]
