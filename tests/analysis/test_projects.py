"""Projects of several files, whose bug or whose safe fix shows only across them.

`# BUG` marks the line to report. `train.py` is run to confirm that, and after the fix every script
must give the `result` that it gave with its saved tensors copied.
"""

import pytest
import torch
from support import findings, line_of, run_program, run_with_snapshots, write

import autofix
from autofix.analysis.driver import calling_files
from autofix.analysis.execution.modules import Modules

HALVE = "def halve(x):\n    x *= 0.5  # BUG\n    return x\n"
LEAF = "w = torch.ones(2, 4, requires_grad=True)\n"
END = "y.sum().backward()\nresult = [y, w.grad]\n"
TRAIN = f"from utils import halve\n{LEAF}y = halve(w.exp())\n{END}"
RELIES = "result = torch.ones(3)\n"
SKIP = """
class Skip(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
    def forward(self, x):
        y = self.body(x)
        y += x  # BUG
        return y
"""
SHIFT = (
    "class Shift(nn.Module):\n    def forward(self, x):\n        x += 1  # BUG\n        return x\n"
)
BY_PATH = """
import importlib
def instantiate_from_config(config):
    module, name = config["target"].rsplit(".", 1)
    return getattr(importlib.import_module(module), name)(**config.get("params", {}))
"""
PAIR = """
from factory import instantiate_from_config
class Pair(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = instantiate_from_config(first), instantiate_from_config(second)
    def forward(self, x):
        return self.second(self.first(x))
"""
PAIR_YAML = """
model:
  target: pair.Pair
  params:
    first: {target: torch.nn.%s}
    second: {target: layers.Shift}
"""
BY_ARGUMENT = f"""
import os, yaml
from factory import instantiate_from_config
config = yaml.safe_load(open(os.path.join("configs", os.listdir("configs")[0])).read())
{LEAF}y = instantiate_from_config(config["model"])(w)\n{END}"""
REGISTRY = """
class Registry:
    def __init__(self):
        self.known = {}
    def register(self, kind):
        self.known[kind.__name__] = kind
        return kind
    def build(self, config):
        config = dict(config)
        return self.known[config.pop("type")](**config)
PARTS = Registry()
"""
PARTS = """
from registry import PARTS
@PARTS.register
class Stem(nn.Module):
    def __init__(self, squash=True):
        super().__init__()
        self.squash = squash
    def forward(self, x):
        return x.tanh() if self.squash else x * 2
@PARTS.register
class Detector(nn.Module):
    def __init__(self, stem, neck):
        super().__init__()
        self.stem, self.neck = PARTS.build(stem), PARTS.build(neck)
    def forward(self, x):
        return self.neck(self.stem(x))
"""


def relying(report, **others):
    """`report.py` needs the write that breaks `train.py`."""
    return {"utils.py": HALVE, "train.py": TRAIN, "report.py": report + "print(result)\n", **others}


def training(imports, call):
    return f"{imports}\n{LEAF}y = {call}\n{END}"


def detector(squash):
    neck = "from registry import PARTS\n@PARTS.register\n" + SHIFT
    config = f"model = dict(type='Detector', stem=dict(type='Stem', squash={squash}), "
    start = "import parts, neck, runpy\nconfig = runpy.run_path('configs/base.py')['model']"
    return {
        "registry.py": REGISTRY,
        "parts.py": PARTS,
        "neck.py": neck if squash else neck.replace("# BUG", ""),
        "configs/base.py": config + "neck=dict(type='Shift'))\n",
        "train.py": training(start, "parts.PARTS.build(config)(w)"),
    }


PROJECTS = {
    "a caller through a renaming re-export": relying(
        f"from compat import shrink\n{RELIES}shrink(result)\n",
        **{"compat.py": "from utils import halve as shrink\n"},
    ),
    "a caller through two star imports": relying(
        f"from everything import *\n{RELIES}halve(result)\n",
        **{"everything.py": "from middle import *\n", "middle.py": "from utils import *\n"},
    ),
    "a caller through an assignment": relying(
        f"import utils\ndecay = utils.halve\n{RELIES}decay(result)\n"
    ),
    "a caller by a computed name": relying(
        f"import utils\n{RELIES}getattr(utils, 'HALVE'.swapcase())(result)\n"
    ),
    "a callback of a pool": relying(
        "from concurrent.futures import ThreadPoolExecutor\nfrom utils import halve\n"
        f"{RELIES}ThreadPoolExecutor().submit(halve, result).result()\n"
    ),
    "a caller in a branch that is not taken for possible": relying(
        f"from utils import halve\n{RELIES}try:\n    int('x')\nexcept ValueError:\n"
        "    halve(result)\n"
    ),
    "a method called in a file that never names its class": {
        "utils.py": "class Decay:\n    def shrink(self, x):\n        x *= 0.5  # BUG\n"
        "        return x\n",
        "train.py": training("from utils import Decay", "Decay().shrink(w.exp())"),
        "loop.py": "def run(rule, values):\n    list(map(rule.shrink, values))\n",
        "report.py": f"import pickle, loop, utils\n{RELIES}"
        "loop.run(pickle.loads(pickle.dumps(utils.Decay())), [result])\nprint(result)\n",
    },
    "a chain of four files": {
        "a.py": HALVE,
        "b.py": "from a import halve\ndef second(x):\n    return halve(x)\n",
        "c.py": "import b\ndef third(x):\n    return b.second(x)\n",
        "net.py": "from c import third\nclass Net(nn.Module):\n    def forward(self, x):\n"
        "        return third(x.exp())\n",
        "train.py": training("import net", "getattr(net, 'NET'.capitalize())()(w)"),
    },
    "a function named like inference": {
        "utils.py": "def postprocess(x):\n    y = x.sigmoid()\n    y *= 2  # BUG\n    return y\n",
        "net.py": "from utils import postprocess\nclass Net(nn.Module):\n"
        "    def forward(self, x):\n        return postprocess(x)\n",
        "train.py": training("import net", "getattr(net, 'NET'.capitalize())()(w)"),
    },
    "a method named like inference": {
        "net.py": "class Net(nn.Module):\n    def predict(self, x):\n        y = x.sigmoid()\n"
        "        y[:, 0] = 0  # BUG\n        return y\n",
        "steps.py": "def fit(model, x):\n    y = model.predict(x)\n    y.sum().backward()\n"
        "    return y\n",
        "train.py": f"from net import Net\nfrom steps import fit\n{LEAF}"
        "def main():\n    return fit(Net(), w)\nresult = [main(), w.grad]\n",
    },
    "parameters named like a number and like data": {
        "utils.py": "def later(t):\n    t += 1  # BUG\n    return t\n",
        "net.py": "from utils import later\nclass Net(nn.Module):\n"
        "    def forward(self, x):\n        return later(x.exp())\n",
        "train.py": training("import net", "getattr(net, 'NET'.capitalize())()(w)"),
    },
    "a table that a loop fills": {
        "acts.py": "ACTS = {}\nfor name in ('GELU', 'Tanh'):\n"
        "    ACTS[name.lower()] = getattr(nn, name)\n",
        "net.py": "from acts import ACTS\n" + SKIP,
        "train.py": training("from net import ACTS, Skip", "Skip(ACTS['tanh']())(w)"),
    },
    "a table that calls fill": {
        "acts.py": "ACTS = {}\ndef add(name, kind):\n    ACTS[name] = kind\n"
        "add('smooth', nn.GELU)\nadd('squash', nn.Tanh)\n",
        "net.py": SKIP,
        "train.py": training("import acts\nfrom net import Skip", "Skip(acts.ACTS['squash']())(w)"),
    },
    "an activation that a YAML file names": {
        "settings.yaml": "model:\n  activation: Sigmoid\n",
        "net.py": SKIP,
        "train.py": training(
            "import yaml\nfrom net import Skip\nwith open('settings.yaml') as file:\n"
            "    config = yaml.safe_load(file)",
            "Skip(getattr(nn, config['model']['activation'])())(w)",
        ),
    },
    "targets in a YAML file": {
        "configs/base.yaml": PAIR_YAML % "Tanh",
        "factory.py": BY_PATH,
        "pair.py": PAIR,
        "layers.py": SHIFT,
        "train.py": BY_ARGUMENT,
    },
    "harmless targets in a YAML file": {
        "configs/base.yaml": PAIR_YAML % "GELU",
        "factory.py": BY_PATH,
        "pair.py": PAIR,
        "layers.py": SHIFT.replace("# BUG", ""),
        "train.py": BY_ARGUMENT,
    },
    "types in a config of dicts": detector(True),
    "harmless types in a config of dicts": detector(False),
    "a subclass that ends its branch with the caller's activation": {
        "base.py": SKIP,
        "blocks.py": "from base import Skip\nclass Block(Skip):\n"
        "    def __init__(self, a, b, c, act=None):\n"
        "        super().__init__(nn.Sequential(nn.Linear(a, b), *[act] * callable(act)))\n"
        "def stage(a, b, c, act):\n    return Block(a, b, c, act)\n"
        "class Net(nn.Sequential):\n    def __init__(self, sizes):\n"
        "        super().__init__(stage(*sizes, nn.ReLU()))\n",
        "train.py": training("import blocks", "getattr(blocks, 'NET'.capitalize())((4, 4, 4))(w)"),
    },
    "a callback that a caller supplies": {
        "edits.py": "def mute(probs):\n    probs[:, 0] = 0  # BUG\n    return probs\n",
        "attention.py": "def attend(x, edit):\n    return edit(x.softmax(1))\n",
        "net.py": "from attention import attend\nfrom edits import mute\nclass Net(nn.Module):\n"
        "    def forward(self, x):\n        return attend(x, mute)\n",
        "train.py": training("import net", "getattr(net, 'NET'.capitalize())()(w)"),
    },
}


def lay_out(files):
    for name, code in files.items():
        write(name, code) if name.endswith(".py") else write(name, code, prelude="")


def outline(found):
    return [(f.path, f.line, f.severity, f.fix and f.fix.edits) for f in found]


# A computed name picks a layer that may return its input, so reading proves no fix.
UNRESOLVED = {
    "a table that a loop fills",
    "an activation that a YAML file names",
    "targets in a YAML file",
    "a subclass that ends its branch with the caller's activation",
}


@pytest.mark.parametrize("name", PROJECTS)
def test_the_write_is_found_and_every_script_keeps_its_result(name):
    files = PROJECTS[name]
    lay_out(files)
    scripts = sorted({"train.py", "report.py"} & files.keys())
    expected = [run_with_snapshots(script)["result"] for script in scripts]
    marked = [path for path, code in files.items() if "# BUG" in code]
    if marked:
        with pytest.raises(RuntimeError, match="inplace"):
            run_program("train.py")

    assert ["# BUG" in line_of(each) for each in findings(*marked)] == [True] * len(marked)
    report = autofix.apply(verify=False, cache=False, unsafe_fixes=name in UNRESOLVED)
    assert [each.fix.safe for each in report.findings] == [name not in UNRESOLVED] * len(marked)
    torch.testing.assert_close([run_program(script)["result"] for script in scripts], expected)


@pytest.mark.parametrize("name", PROJECTS)
def test_skipped_work_and_unrelated_files_change_nothing(name, monkeypatch):
    lay_out(PROJECTS[name])
    expected = outline(findings())
    for number in range(45):
        write(f"other_{number}.py", "def halve(x):\n    return x / 2\n" * (number % 2))
    assert outline(findings()) == expected
    monkeypatch.setattr(Modules, "skips_work", False)
    assert outline(findings()) == expected


@pytest.mark.parametrize("name", PROJECTS)
def test_leaving_the_files_that_train_for_last_changes_nothing(name, monkeypatch):
    lay_out(PROJECTS[name])
    expected = outline(findings())
    monkeypatch.setattr(calling_files, "may_call", lambda data, name: False)
    assert outline(findings()) == expected


def test_a_script_may_give_its_model_the_name_of_the_module():
    write("model.py", "def build():\n    return nn.Linear(3, 1)\n")
    write("main.py", """
        import model
        model = model.build()
        model(torch.ones(3)).backward()
        for p in model.parameters():
            p.add_(p.grad, alpha=-0.1)
    """)  # fmt: skip
    assert [each.code for each in autofix.apply(verify=False).findings] == ["AF201"]
    run_program()
