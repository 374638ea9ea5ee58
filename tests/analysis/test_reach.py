"""Code outranks names, and layers are found through configs and packages without source."""

import pytest
import torch
from support import findings, line_of, run_program, write

import autofix

BLOCK = """
    from {}
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = {}
        def forward(self, x):
            y = self.layer(x * 2)
            y += x
            return y
"""


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("merge(x)", "y = x.exp(); y += 1"),
        ("evaluate_energy(x)", "y = x * 2; y /= y.norm()"),
        ("predict(x)", "y = x.requires_grad_().exp(); y += 1"),
        ("decay(t)", "y = torch.exp(t); y += 1"),
        ("mask(t)", "y = t.softmax(-1); y[..., 0] = 0"),
        ("pad(x)", "y = x * 2; z = F.pad(y, [1, 1], mode='reflect'); y += 1; y = z"),
        ("spread(x)", "y, = unpack(x.exp(), [[3]], 'b *'); y += 1"),
    ],
)
def test_the_body_of_a_function_shows_its_hazard(header, body):
    path = write("lib.py", f"from einops import unpack\ndef {header}:\n    {body}\n    return y\n")
    assert len(findings()) == 1
    function = run_program(path)[header.partition("(")[0]]
    with pytest.raises(RuntimeError, match="inplace"):
        function(torch.ones(2, 3, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    ("source", "layer"),
    [
        ("absent import build_activation_layer", "build_activation_layer(dict(type='%s'))"),
        ("absent import instantiate", "instantiate({'_target_': 'torch.nn.%s'})"),
    ],
)
@pytest.mark.parametrize(("name", "count"), [("ReLU", 1), ("GELU", 0)])
def test_a_factory_that_is_not_installed_builds_what_it_is_asked_for(source, layer, name, count):
    write("model.py", BLOCK.format(source, layer % name))
    assert [line_of(each) for each in findings()] == ["y += x"] * count


@pytest.mark.parametrize(("layer", "count"), [("FusedNorm(4)", 1), ("DropPath(0.1)", 0)])
def test_a_layer_with_weights_and_no_source_may_keep_its_input(layer, count):
    code = BLOCK.format("absent import *", layer).replace("*\n", "FusedNorm, DropPath\n", 1)
    write(
        "model.py", code.replace("self.layer(x * 2)", "x.sin()").replace("x\n", "self.layer(y)\n")
    )
    assert [each.severity for each in findings()] == ["warning"] * count


def test_a_src_project_in_a_subfolder_reads_alike_from_anywhere(project, monkeypatch):
    write("pyproject.toml", "", prelude="")
    write("models/pyproject.toml", "", prelude="")
    write("models/src/pkg/__init__.py", "from torch import tanh as act\n")
    write("other/src/pkg/__init__.py", "from torch import sin as act\n")
    script = "y = pkg.act(torch.ones(3, requires_grad=True))\ny += 1\ny.sum().backward()\n"
    write("models/scripts/train.py", "import pkg\n" + script)
    assert [each.path for each in findings()] == ["models/scripts/train.py"]
    monkeypatch.chdir(project / "models")
    assert [each.path for each in findings()] == ["scripts/train.py"]


CONFIGURED = """
    import yaml
    y = getattr(nn, yaml.safe_load(open("run.yaml"))["act"])()(torch.ones(2, requires_grad=True))
    y += 1
    y.sum().backward()
"""
ANCHORS = "a: &a [x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("\ufeffact: Tanh\r\nname: é\r\n", 1),
        ("act: Tanh\nmore: !include other.yaml\nrate: .inf\nday: 2020-01-01\n", 1),
        ("act: Tanh\nself: &s [*s]\n" + ANCHORS, 1),
        ("act: ${chosen}\n", 0),
        ("act: [Tanh\n", 0),
        ("", 0),
    ],
    ids=["as saved", "odd values", "anchors", "interpolated", "broken", "empty"],
)
def test_any_yaml_file_is_read_or_ignored(text, count):
    write("train.py", CONFIGURED)
    write("run.yaml", text, prelude="")
    assert len(findings()) == count


def test_the_cache_notices_a_changed_yaml_file():
    write("train.py", CONFIGURED)
    for name, count in (("GELU", 0), ("Tanh", 1), ("GELU", 0)):
        write("run.yaml", f"act: {name}\n", prelude="")
        assert len(autofix.check().findings) == count


def test_the_cache_notices_a_package_that_was_installed(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    write("model.py", BLOCK.format("zoo import Squash", "Squash()"))
    assert not autofix.check().findings
    write(site / "zoo" / "__init__.py", "class Squash(nn.Tanh):\n    pass\n")
    assert autofix.check().findings
