"""A proof reads only a part of a large project. What it leaves out must not need the write."""

import pytest
import torch
from support import run_program, run_with_snapshots, write

import autofix

MODEL = """
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(2, 2)

        def forward(self, x):
            h = self.fc(x)
            y = h.sin()
            h += 1
            return h * y
"""
TAPS = """
    KEPT = []

    def keep(module, inputs, output):
        KEPT.append(output)

    class Keeping(nn.Linear):
        def forward(self, x):
            KEPT.append(F.linear(x, self.weight, self.bias))
            return KEPT[-1]
"""
RUN = """
    from app.taps import KEPT
    {}
    net(torch.ones(2)).sum().backward()
    result = [*KEPT, *(each.grad for each in net.parameters())]
"""
BUILD = "from app.model import Block; net = Block()"
HIDE = f"{BUILD}; net = eval('lambda x: x')(net)"
LOOK_UP = "import importlib; net = vars(importlib.import_module('app.mo' + 'del'))['Blo' + 'ck']()"
HOOK = "net.fc.register_forward_hook(keep)"
SWAP = "net.fc = Keeping(2, 2)"
PATCH = "nn.Linear.forward = Keeping.forward"
CONVERT = "[setattr(net, name, Keeping(2, 2)) for name, _ in net.named_children()]"
HOOK_ALL = "torch.nn.modules.module.register_module_forward_hook(keep)"


def long_function(name, last):
    """It is too long to be read for its own sake."""
    return f"def {name}(net):\n" + "    pass\n" * 1001 + f"    {last}\n"


def lay_out(helper):
    write("app/__init__.py", "")
    write("app/model.py", MODEL)
    write("app/taps.py", TAPS)
    write("app/inner.py", "from app.taps import Keeping, keep\n" + long_function("attach", helper))
    write(
        "app/outer.py", "from app.inner import attach\n" + long_function("prepare", "attach(net)")
    )
    write("app/unused.py", long_function("rest", "pass"))


def patch_that_keeps_the_result(program="main.py"):
    hooks, forward = torch.nn.modules.module._global_forward_hooks, torch.nn.Linear.forward

    def result(run):
        try:
            return [each.detach().clone() for each in run(program)["result"]]
        finally:
            hooks.clear()
            torch.nn.Linear.forward = forward

    expected = result(run_with_snapshots)
    report = autofix.apply(verify=False, cache=False)
    assert not report.errors
    patch = report.patch
    if patch:
        torch.testing.assert_close(result(run_program), expected)
    return patch


@pytest.mark.parametrize(
    ("build", "helper"),
    [
        (BUILD, HOOK),
        (BUILD, HOOK_ALL),
        (BUILD, SWAP),
        (BUILD, CONVERT),
        (BUILD, "net.fc._forward_hooks[0] = keep"),
        (BUILD, "net.fc.__class__ = Keeping"),
        (BUILD, "getattr(net.fc, 'register_' + 'forward_hook')(keep)"),
        (HIDE, SWAP),
        (HIDE, PATCH),
        (HIDE, "(net.fc): nn.Module = Keeping(2, 2)"),
        (HIDE, CONVERT),
        (HIDE, "net.fc, net.other = Keeping(2, 2), None"),
        (HIDE, "net.add_module('fc', Keeping(2, 2))"),
        (HIDE, "for name in net._modules: net._modules[name] = Keeping(2, 2)"),
        (BUILD, "for each in net.children(): each.forward = Keeping.forward.__get__(each)"),
        (HIDE, "for each in net.children(): each.forward = Keeping.forward.__get__(each)"),
        (HIDE, "[each.register_forward_hook(keep) for each in net.children()]"),
        (HIDE, "for m in net.children(): m.own = Keeping.forward.__get__(m); m.forward = m.own"),
        (HIDE, "for m in net.children(): m.forward, _ = Keeping.forward.__get__(m), None"),
        (HIDE, "for m in net.children(): setattr(m, 'forward', Keeping.forward.__get__(m))"),
        (HIDE, "for m in net.children(): m.__class__ = Keeping"),
        (BUILD, "net.set_submodule('fc', Keeping(2, 2))"),
        (BUILD, "net.__setattr__('fc', Keeping(2, 2))"),
        (BUILD, "nn.Module.register_forward_hook(net.fc, keep)"),
        (BUILD, "from unittest import mock; mock.patch.object(net, 'fc', Keeping(2, 2)).start()"),
        (BUILD, "net.fc.__dict__['forward'] = Keeping.forward.__get__(net.fc)"),
        (BUILD, "net._modules.update(fc=Keeping(2, 2))"),
        (HIDE, HOOK),
        (LOOK_UP, HOOK),
        (LOOK_UP, HOOK_ALL),
    ],
)
def test_a_chain_of_long_helpers_needs_the_write(build, helper):
    lay_out(helper)
    write("main.py", RUN.format(f"{build}; from app.outer import prepare; prepare(net)"))
    assert "h = h + 1" not in patch_that_keeps_the_result()


EACH = "for name, child in net.named_children(): "


@pytest.mark.parametrize(
    "change",
    [
        EACH + "setattr(net, name, Keeping(2, 2) if type(child) is nn.Linear else child)",
        EACH + "setattr(net, name, nn.Sequential(child, Keeping(2, 2)))",
        EACH + "setattr(net, name, eval('Keeping')(2, 2))",
        EACH + "register = child.register_forward_hook; register(keep)",
    ],
)
def test_a_script_changes_a_model_that_it_never_names(change):
    lay_out("pass")
    script = RUN.format(f"from app.taps import Keeping, keep; {LOOK_UP}\n    {change}")
    write("main.py", script)
    assert "h = h + 1" not in patch_that_keeps_the_result()


@pytest.mark.parametrize(
    ("definitions", "call"),
    [
        ("STEPS = {'swap': attach}", "way.STEPS['swap'](net)"),
        ("if torch.__version__:\n    def swap(net): attach(net)", "way.swap(net)"),
        (f"class Converter:\n    def __init__(self, net): {CONVERT}", "way.Converter(net)"),
    ],
)
def test_the_way_to_a_swap_is_no_plain_function(definitions, call):
    lay_out(CONVERT)
    write("app/way.py", f"from app.inner import Keeping, attach\n{definitions}")
    write("app/outer.py", "from app import way\n" + long_function("prepare", call))
    write("main.py", RUN.format(f"{HIDE}; from app.outer import prepare; prepare(net)"))
    assert "h = h + 1" not in patch_that_keeps_the_result()


def test_a_hook_behind_many_files_needs_the_write():
    lay_out("[each.register_forward_hook(keep) for each in net.children()]")
    write("app/step0.py", "from app.outer import prepare as step0")
    for n in range(1, 20):
        code = f"from app.step{n - 1} import step{n - 1}\ndef step{n}(net): step{n - 1}(net)"
        write(f"app/step{n}.py", code)
    write("main.py", RUN.format(f"{HIDE}; from app.step19 import step19; step19(net)"))
    assert "h = h + 1" not in patch_that_keeps_the_result()


def test_long_helpers_that_change_nothing_cost_no_fix():
    lay_out("print(net)")
    write("main.py", RUN.format(f"{BUILD}; from app.outer import prepare; prepare(net)"))
    assert "h = h + 1" in patch_that_keeps_the_result()


@pytest.mark.parametrize(
    "setup",
    [
        "torch.nn.modules.module.register_module_forward_hook(keep)",
        "from torch.nn.modules.module import register_module_forward_hook as each; each(keep)",
        "setattr(nn.Linear, 'forward', Keeping.forward)",
    ],
)
def test_an_import_changes_every_layer(setup):
    lay_out("pass")
    write("app/setup.py", f"from app.taps import Keeping, keep\n{setup.replace('; ', chr(10))}")
    write("main.py", RUN.format(f"import app.setup; {BUILD}"))
    assert "h = h + 1" not in patch_that_keeps_the_result()


def test_an_import_changes_the_class_that_a_setting_names():
    lay_out("pass")
    write("app/settings.py", "KIND = nn.Linear")
    write("app/setup.py", "from app import settings, taps\nsettings.KIND = taps.Keeping")
    write(
        "app/model.py",
        "\n    from app import settings" + MODEL.replace("nn.Linear", "settings.KIND"),
    )
    write("main.py", RUN.format(f"import app.setup; {BUILD}"))
    assert "h = h + 1" not in patch_that_keeps_the_result()


@pytest.mark.parametrize("use", ["clip(net)", "net.clip()"])
def test_unread_code_needs_the_write_of_a_layer(use):
    lay_out("y = -torch.ones(2); net.act(y); return y" if use == "clip(net)" else "pass")
    write("app/base.py", """
        class Base(nn.Module):
            def clip(self):
                y = -torch.ones(2)
                self.act(y)
                return y
    """ if use == "net.clip()" else "Base = nn.Module")  # fmt: skip
    write("app/model.py", """
        from app.base import Base

        class Block(Base):
            def __init__(self):
                super().__init__()
                self.fc, self.act = nn.Linear(2, 2), nn.ReLU(inplace=True)

            def forward(self, x):
                return self.act(self.fc(x).sigmoid())
    """)  # fmt: skip
    write("far.py", f"from app.inner import attach as clip\nuse = lambda net: {use}")
    write("main.py", RUN.format(f"{HIDE}; KEPT.append(__import__('far').use(net))"))
    assert "clone()" in patch_that_keeps_the_result()


@pytest.mark.parametrize(
    ("path", "user"),
    [
        ("app/model.py", ""),
        ("app/model.py", "self.block.fc = Keeping(2, 2)"),
        ("app/model.py", "self.block.fc.register_forward_hook(keep)"),
        ("app/model.py", "prepare(self.block)"),
        ("app/other.py", "self.block = Heir()"),
        ("app/other.py", "self.block = type('Made', (Block,), {'__init__': build})()"),
        ("app/other.py", "prepare(self.block)"),
        ("app/other.py", "self.block.fc = Keeping(2, 2)"),
        ("app/other.py", "self.block.fc.register_forward_hook(keep)"),
    ],
)
def test_a_library_that_no_script_runs(path, user, project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    lay_out(HOOK if "prepare" in user else "pass")
    code = f"""
    from app.model import Block
    from app.outer import prepare
    from app.taps import Keeping, keep

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = Block()
            {user}

        def forward(self, x):
            return self.block(x)
    """
    heir = """
    if torch.__version__:
        class Heir(Block):
            def __init__(self):
                super().__init__()
                self.fc = Keeping(2, 2)
    """
    builder = """
    def build(self):
        Block.__init__(self)
        self.fc = Keeping(2, 2)
    """
    others = heir * ("Heir" in user) + builder * ("build" in user)
    own = MODEL + code.replace("from app.model import Block", "")
    write(path, own if path == "app/model.py" else code + others)
    module = path.removesuffix(".py").replace("/", ".")
    outside = write("../main.py", RUN.format(f"from {module} import Net; net = Net()"))
    assert ("h = h + 1" in patch_that_keeps_the_result(outside)) == (not user)
