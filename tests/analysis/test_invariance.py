"""Comments, layout, annotations and unrelated definitions change no finding and no fix."""

import ast
import io
import random
import re
import tokenize
from pathlib import Path

import pytest
from support import FIXTURES, PRELUDE, findings

CASES = sorted(path.parent for path in (FIXTURES / "cases").glob("*/case.toml"))
REMARKS = [
    "as in the state_dict, see kwargs[key] and dict(x)",
    "try no_grad or inference_mode; loss.backward() comes later (retain_graph=True",
    "p.requires_grad = False; with autocast(): model.half() on cuda, channels_last",
    "class Lamb(Optimizer): def forward(self): optimizer.step()",
    "from layers import (Block as Other) and open('other.yaml')",
]
UNRELATED = [
    "class Lamb_(torch.optim.Optimizer):\n    pass",
    "def rate_of_(o: torch.optim.Optimizer, x: bytes, config: Exception):\n    return o",
    "def metric_of_(hits, tries):\n    precision = hits / tries\n    return precision",
    "def freeze_(p):\n    p.requires_grad = False",
    "def move_(x):\n    return x.cuda() if torch.cuda.is_available() else x",
    "def slope_(y, x):\n    return torch.autograd.grad(y, x, create_graph=True, retain_graph=True)",
]
# A rewrite that would repeat several lines, or drop a comment, gives way to another.
WRITES = re.compile(r"\] = |[-+*/]= |_\(")
LAYER = (
    "class Block(nn.Module):\n    def __init__(self, act):\n        super().__init__()\n"
    "        self.act = act\n    def forward(self, x):\n        y = self.act(x)\n"
    "        y += 1\n        return y\n"
)
TRAIN = "(torch.ones(2, requires_grad=True)).sum().backward()\n"
# Each finding needs the file that imports, renames or looks up the layer.
PROJECTS = {
    "import": {"main.py": f"from layers import Block\nBlock(nn.Tanh()){TRAIN}"},
    "module": {"main.py": f"import os, layers\nlayers.Block(nn.Tanh()){TRAIN}"},
    "star": {
        "parts.py": "from layers import *\n",
        "main.py": f"from parts import *\nBlock(nn.Tanh()){TRAIN}",
    },
    "renamed": {
        "parts.py": "from layers import nn, Block as Unit\n",
        "main.py": f"from parts import Unit\nUnit(nn.Tanh()){TRAIN}",
    },
    "assigned": {
        "parts.py": "import layers\nUnit = layers.Block\n",
        "main.py": f"from parts import Unit\nUnit(nn.Tanh()){TRAIN}",
    },
    "registry": {
        "layers.py": f"from hub import MODELS\n@MODELS.register_module(name='unit')\n{LAYER}",
        "main.py": f"from hub import MODELS\nMODELS.build(dict(type='unit', act=nn.Tanh())){TRAIN}",
    },
    "config file": {
        "net.yaml": "act: Tanh\n",
        "main.py": "import yaml\nfrom layers import Block\nwith open('net.yaml') as file:\n"
        f"    config = yaml.safe_load(file)\nBlock(getattr(nn, config['act'])()){TRAIN}",
    },
}


class Annotator(ast.NodeTransformer):
    """Adds what has no effect on a run, and leaves the order of the statements."""

    def __init__(self, chance):
        self.chance = chance

    def visit_Assign(self, node):
        if len(node.targets) == 1 and isinstance(node.targets[0], (ast.Name, ast.Attribute)):
            if self.chance.random() < 0.5:
                is_simple = isinstance(node.targets[0], ast.Name)
                return ast.AnnAssign(node.targets[0], ast.Name("object"), node.value, is_simple)
        return node

    def visit_ClassDef(self, node):
        """An annotation in its body would make a field."""
        node.body = [each if type(each) is ast.Assign else self.visit(each) for each in node.body]
        return node

    def visit_FunctionDef(self, node):
        if not any(isinstance(each, (ast.Global, ast.Nonlocal)) for each in ast.walk(node)):
            self.generic_visit(node)
        node.body.insert(0, ast.Expr(ast.Constant(self.chance.choice(REMARKS))))
        return node


def laid_out(text, chance):
    """With random spaces, line breaks and comments between its tokens."""
    lines, depth, pieces, end = text.splitlines(True), 0, [], None
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.NEWLINE:
            remark = f"  # {chance.choice(REMARKS)}"
            pieces.append(chance.choice(["\n", "\n\n", f"{remark}\n", f"\n{remark}\n"]))
            end = None
        elif token.string.strip():
            gaps = [" ", "  ", f"  # {chance.choice(REMARKS)}\n  " if depth else " \\\n  "]
            gaps = gaps[:2] if WRITES.search(token.line) else gaps
            if end is None:
                pieces.append(lines[token.start[0] - 1][: token.start[1]])
            else:
                pieces.append(chance.choice([*gaps, *[" " * (token.start != end)] * 3]))
            depth += (token.string in ("(", "[", "{")) - (token.string in (")", "]", "}"))
            pieces.append(token.string)
            end = token.end
    return "".join(pieces)


def rewritten(text, chance):
    tree = ast.fix_missing_locations(Annotator(chance).visit(ast.parse(text)))
    extra = chance.sample(UNRELATED, 3) if "import torch\n" in text else []
    plain = "\n".join([ast.unparse(tree), *extra, ""])
    has_f_string = any(type(each) is ast.JoinedStr for each in ast.walk(tree))
    result = plain if has_f_string else laid_out(plain, chance)  # Their tokens vary by release.
    assert ast.dump(ast.parse(result)) == ast.dump(ast.parse(plain))
    return result


def answer(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return [
        (f.path, statement_at(texts[f.path], f.line), f.code, f.severity, f.fix and f.fix.strategy)
        for f in findings()
    ]


def statement_at(text, line):
    return sum(
        each.lineno <= line
        for each in ast.walk(ast.parse(text))
        if isinstance(each, ast.stmt)
        if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
    )


def assert_invariant(texts, seeds):
    expected = answer(texts)
    for seed in seeds:
        chance = random.Random(seed)
        changed = {n: rewritten(t, chance) if n.endswith(".py") else t for n, t in texts.items()}
        assert answer(changed) == expected, f"with seed {seed}"
    return expected


def without_its_script(text):
    kept = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef)
    return "".join(f"{ast.unparse(n)}\n" for n in ast.parse(text).body if isinstance(n, kept))


@pytest.mark.parametrize("form", [str, without_its_script])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_program_and_its_definitions_alone(case, form):
    files = (each for each in (case / "input").rglob("*") if each.is_file())
    texts = {each.relative_to(case / "input").as_posix(): each.read_text() for each in files}
    assert_invariant(
        {n: form(t) if n.endswith(".py") else t for n, t in texts.items()}, [case.name]
    )


@pytest.mark.parametrize("name", PROJECTS)
def test_a_caller_in_another_file(name):
    texts = {"layers.py": LAYER, **PROJECTS[name]}
    texts = {n: PRELUDE * n.endswith(".py") + text for n, text in texts.items()}
    assert assert_invariant(texts, range(8))
