"""A full backward hook on a model whose code is a package's."""

import shutil

import pytest
import torch
from support import FIXTURES, line_of, run_program, write

import autofix

HOOK = ".register_full_backward_hook(lambda module, given, back: grads.append(back[0]))"
SCRIPT = """\
import zoo
model = zoo.{}().eval()
grads = []
{}
model(torch.randn(1, 3, 4, 4, requires_grad=True))[0, 1].backward()
"""
EVERY_RELU = f"for each in model.modules():\n    if isinstance(each, nn.ReLU):\n        each{HOOK}"
GRAD_CAM = """\
import zoo
class GradCAM:
    def __init__(self, model, layer):
        self.model = model
        layer.register_forward_hook(self.keep)
        layer.register_full_backward_hook(self.keep_gradient)
    def keep(self, module, given, result):
        self.activation = result
    def keep_gradient(self, module, given, back):
        self.gradient = back[0]
    def __call__(self, x):
        self.model(x)[0, 1].backward()
        return (self.activation * self.gradient).sum(1)
net = zoo.vgg()
cam = GradCAM(net, net.features[2])(torch.randn(1, 3, 4, 4))
"""


@pytest.fixture(autouse=True)
def zoo(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    (site / "zoo").mkdir(parents=True)
    shutil.copy(FIXTURES / "hooks/zoo.py", site / "zoo/__init__.py")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))


def failing(code):
    write("main.py", code)
    with pytest.raises(RuntimeError, match="BackwardHookFunction") as caught:
        run_program()
    return caught.value


@pytest.mark.parametrize(
    ("model", "hooking", "count"),
    [("vgg", f"model.features[2]{HOOK}", 1), ("resnet", EVERY_RELU, 4)],
)
def test_the_hook_and_the_layer_are_named_and_the_repair_runs(model, hooking, count):
    failing(SCRIPT.format(model, hooking))
    (finding,) = autofix.apply(verify=False).findings
    assert finding.message.startswith("`ReLU(inplace=True)` within `model(")
    roles = {each.role: each for each in finding.related}
    assert roles["alias"].message == "the hook is registered here"
    assert roles["configured"].path.endswith("zoo/__init__.py")
    assert finding.applied and len(run_program()["grads"]) == count


def test_a_kept_activation_makes_the_repair_unsafe():
    failing(GRAD_CAM)
    (finding,) = autofix.apply(verify=False).findings
    assert not finding.applied and not finding.fix.safe
    autofix.apply(verify=False, unsafe_fixes=True)
    assert run_program()["cam"].shape == (1, 4, 4)


def test_a_packages_own_addition_gets_advice_that_works():
    failing(SCRIPT.format("resnet", f"model.layer[-1].conv2{HOOK}"))
    (finding,) = autofix.check().findings
    assert "`out += x` within" in finding.message and finding.fix is None
    assert "hook the whole block" in finding.notes[0]
    write("main.py", SCRIPT.format("resnet", f"model.layer[-1]{HOOK}"))
    assert not autofix.check().findings and run_program()["grads"]


def test_a_hook_out_of_sight_is_taken_from_the_traceback():
    error = failing(
        "import zoo\nclass Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.fc, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)\n"
        "    def forward(self, x):\n        return self.act(self.fc(x))\n"
        "found = zoo.attribute(Net(), torch.ones(2, 3, requires_grad=True))\n"
    )
    assert not autofix.check().findings
    (finding,) = autofix.check(traceback=error).findings
    assert line_of(finding) == "return self.act(self.fc(x))"
    assert not finding.fix.safe  # For all that reading shows, the hook keeps the layer's input.
    autofix.apply(traceback=error, verify=False, unsafe_fixes=True)
    assert torch.isfinite(run_program()["found"]).all()
