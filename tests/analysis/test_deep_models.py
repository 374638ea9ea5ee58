"""A bug is found however many calls of the same function come before it."""

import pytest
from support import line_of, run_program, write

import autofix
from autofix.analysis.interpreter import entry_points

BLOCKS = """
class Block(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), act
    def forward(self, x):
        return self.act(self.fc(x))
class Residual(Block):
    def forward(self, x):
        y = self.act(self.fc(x))
        y += x
        return y
class Keeping(Block):
    def forward(self, x):
        self.last = self.act(self.fc(x))
        return self.last
class Bump(nn.Module):
    def forward(self, x):
        x += 1
        return x
class Nested(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
    def forward(self, x):
        return self.inner(x)
x = nn.Linear(4, 4)(torch.ones(3, 4))
"""


def stack(block, count=30, last=""):
    return f"nn.Sequential({f'{block}, ' * count}{last})"


def repeated(line, count=30):
    return f"{line}\n" * count


# `ACT` is an activation that saves its output, and then one that does not.
PROGRAMS = {
    "another activation": f"y = {stack('Residual(nn.GELU())', 24, 'Residual(nn.ACT())')}(x)",
    "a write to the last output": f"y = {stack('Block(nn.ACT())')}(x)\ny += 1",
    "a block that stores": f"y = {stack('Keeping(nn.ACT())')}(x)\ny += 1",
    "a layer between writers": f"y = {stack('Bump()', 30, 'nn.ACT(), Bump()')}(x)",
    "a flag after the blocks": f"y = {stack('Block(nn.ACT())', 40, 'nn.ReLU(True)')}(x)",
    "a write to an earlier output": f"h = {stack('Block(nn.ACT())')}(x)\n"
    "y = Block(torch.neg)(h.neg())\nh += 1",
    "the position picks the layer": "def step(x, i):\n"
    "    y = nn.ACT()(x) if i == 28 else x * 2\n    y += 1\n    return y\n"
    f"y = x\nfor i in {list(range(30))}:\n    y = step(y, i)",
    "a pair of results": "def pair(x):\n    h = nn.ACT()(x + 1)\n    return h + 1, h\n"
    f"y = x\n{repeated('y, h = pair(y)')}h += 1",
    "a view of the argument": "def flat(x):\n    return x.view(-1)\n"
    f"{repeated('flat(x)')}y = nn.ACT()(x)\nflat(y).add_(1)",
    "a view in a loop": "def flat(x):\n    return x.view(-1)\n"
    f"for i in {list(range(30))}:\n    y = nn.ACT()(x)\n    v = flat(y)\nv += 1",
    "the argument itself": "def same(x):\n    return x\n"
    f"y = nn.ACT()(x)\nh = y\n{repeated('h = same(h)')}h += 1",
    "evaluation first": f"net = {stack('Residual(nn.ACT())')}\n"
    "with torch.no_grad():\n    net(x)\ny = net(x)",
    "a pass that is thrown away": f"{stack('Residual(nn.ACT())')}(x)\ny = Residual(nn.ACT())(x)",
    "blocks within blocks": f"y = {'Nested(' * 7}Residual(nn.ACT()){')' * 7}(x)",
    "a long list": f"blocks = [{'Residual(nn.GELU()), ' * 70}Residual(nn.ACT())]\n"
    "y = nn.Sequential(*blocks)(x)",
    "a long comprehension": f"kinds = [{'nn.GELU, ' * 70}nn.ACT]\n"
    "y = nn.Sequential(*[Residual(kind()) for kind in kinds])(x)",
    "a long loop": f"blocks = []\nfor kind in [{'nn.GELU, ' * 70}nn.ACT]:\n"
    "    blocks.append(Residual(kind()))\ny = nn.Sequential(*blocks)(x)",
    "a helper of a constructor": "def pick(name):\n    return getattr(nn, name)\n"
    "class Named(Residual):\n    def __init__(self, name):\n"
    "        super().__init__(pick(name)())\n"
    f"usual, last = 'GELU', 'ACT'\ny = {stack('Named(usual)', 30, 'Named(last)')}(x)",
    "a list that collects": "kept = []\ndef step(x):\n    kept.append(nn.ACT()(x))\n"
    f"    return kept[-1] + 1\ny = x\n{repeated('y = step(y)')}kept[28] += 1",
    "a cut graph": "def cut(x):\n    return x.detach() + 1\n"
    f"h = nn.Tanh()(x)\n{repeated('z = cut(h)')}g = nn.ACT()(x)\nh += 1\ng += 1\ny = z * 2 + g",
}
TWO_MODELS = f"""
first, second = {stack("Block(nn.GELU())")}, {stack("Block(nn.GELU())")}
optimizer = torch.optim.SGD(second.parameters(), lr=0.1)
y = second(first(x))
y.mean().backward(retain_graph=True)
optimizer.step()
"""


def breaks(code):
    write("main.py", f"{BLOCKS}{code}\ny.sum().backward()\n")
    try:
        run_program()
    except RuntimeError as error:
        assert "inplace" in str(error)
        return True
    return False


def check():
    report = autofix.check(".", cache=False)
    assert not report.errors
    return report


@pytest.mark.parametrize("activation", ["Tanh", "GELU"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_findings_agree_with_a_run(name, activation):
    is_broken = breaks(PROGRAMS[name].replace("ACT", activation))
    report = check()
    assert is_broken == (activation == "Tanh")
    assert len(report.findings) == is_broken and not report.omissions


def test_a_step_of_the_second_of_two_equal_models():
    assert breaks(TWO_MODELS)
    assert [line_of(each) for each in check().findings] == ["optimizer.step()"]


def test_a_hazard_that_only_a_summary_shows_is_no_all_clear(monkeypatch):
    chain = "".join(["    x = x + 1\n"] * 40)
    loop = f"y = x\nfor f in [{'step, ' * 99}]:\n    y = f(y)\ny += 1"
    assert breaks(f"def step(x):\n{chain}    return x.tanh()\n{loop}")
    assert len(check().findings) == 1
    monkeypatch.setattr(entry_points, "BUDGET", 2500)
    monkeypatch.setattr(entry_points, "BUDGET_PER_STATEMENT", 0)
    report = check()
    assert not report.findings and [each.kind for each in report.omissions] == ["function"]
