"""Each folder of fixtures/codemods is named for the strategy that must be chosen there."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import FIXTURES, run_program, run_with_snapshots, write

import autofix
from autofix.config.registry import all_rules

FOLDERS = sorted((FIXTURES / "codemods").iterdir())
REFUSED_AT_ONCE = ("single-views", "no-grad", "plain-buffer", "clone-source", "no-inference")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_codemod(folder, shared_worker):
    strategy = folder.name.partition(".")[0]
    shutil.copy(folder / "before.py", "main.py")
    with pytest.raises(RuntimeError, match=r"in-?place|written-to|Inference tensors"):
        run_program()

    report = autofix.apply(settings={"examples": 2})

    assert {each.fix.strategy for each in report.findings} == {strategy}
    assert {each.verification.status for each in report.findings} == {"verified"}
    assert Path("main.py").read_bytes() == (folder / "after.py").read_bytes()
    result = run_program()["result"]
    if strategy not in REFUSED_AT_ONCE:
        torch.testing.assert_close(result, run_with_snapshots(folder / "before.py")["result"])
    assert not autofix.apply().findings


def test_every_safe_strategy_has_a_fixture():
    # One needs an installed package, and the other is never proved. tests/analysis runs both.
    elsewhere = {"switch-off-inplace", "clone-expanded"}
    safe = {each for rule in all_rules() for each in rule.fixes} - elsewhere
    assert {folder.name.partition(".")[0] for folder in FOLDERS} == safe


def test_a_global_is_not_turned_into_a_local():
    write("main.py", """
        scale = torch.ones(3)
        def step(x):
            y = x * scale
            scale[0] = 2
            return y
        x = torch.randn(3, requires_grad=True)
        step(x).sum().backward()
    """)  # fmt: skip
    autofix.apply(verify=False)
    after = run_program()
    assert after["scale"].tolist() == [2, 1, 1]
    assert after["x"].grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("keep", "holder", "kept"),
    [
        ("holder.append(y)", list, lambda holder: holder[0]),
        ("holder['y'] = y", dict, lambda holder: holder["y"]),
        ("holder.y = y", SimpleNamespace, lambda holder: holder.y),
        ("holder.update(y=y)", dict, lambda holder: holder["y"]),
        ("SEEN['y'] = y", dict, None),
    ],
)
def test_what_keeps_a_tensor_out_of_sight_still_sees_the_write(keep, holder, kept):
    path = write("model.py", f"""
        SEEN = {{}}
        def forward(x, holder):
            y = torch.tanh(x)
            {keep}
            y += 1
            return y
    """)  # fmt: skip
    autofix.apply(verify=False)
    after, given, x = run_program(path), holder(), torch.zeros(1, requires_grad=True)
    after["forward"](x, given).backward()
    assert (kept(given) if kept else after["SEEN"]["y"]).item() == x.grad.item() == 1


@pytest.mark.parametrize(
    "other",
    [
        "[x, y][int(x) + 1]",
        "next(iter([y]))",
        "max(y, x - 1)",
        "y.detach().numpy()",
        "nn.Dropout().eval()(y)",
        "y.t().reshape(-1)",
        "y.double()",
    ],
)
def test_what_may_be_the_same_tensor_still_sees_the_write(other):
    path = write("model.py", f"""
        def forward(x):
            y = torch.tanh(x)
            other = {other}
            y += 1
            return y, other
    """)  # fmt: skip
    autofix.apply(verify=False)
    x = torch.zeros(1, 1, dtype=torch.float64, requires_grad=True)
    y, seen = run_program(path)["forward"](x)
    y.backward()
    assert seen.item() == x.grad.item() == 1


def test_a_layer_of_the_callers_choice_may_return_its_input():
    path = write("model.py", """
        class Net(nn.Module):
            def __init__(self, shortcut):
                super().__init__()
                self.shortcut = shortcut

            def forward(self, x):
                y = torch.tanh(x)
                skipped = self.shortcut(y)
                y += 1
                return y + skipped
    """)  # fmt: skip
    autofix.apply(verify=False)
    x = torch.zeros(1, requires_grad=True)
    out = run_program(path)["Net"](torch.nn.Identity())(x)
    out.backward()
    assert out.item() == x.grad.item() == 2


def test_index_fill_moves_its_indices_where_the_device_is_not_known():
    path = write("model.py", """
        class Net(nn.Module):
            def forward(self, x):
                y = x.tanh()
                y[..., torch.tensor([0])] = 0
                return y
    """)  # fmt: skip
    autofix.apply(verify=False)
    assert "y.index_fill(-1, torch.tensor([0]).to(y.device), 0)" in path.read_text()
    x = torch.ones(2, 2, requires_grad=True)
    run_program(path)["Net"]()(x).sum().backward()
    assert (x.grad != 0).tolist() == [[False, True]] * 2


def test_a_value_that_is_read_later_is_kept_and_pointed_out():
    write("main.py", """
        x = torch.randn(3, requires_grad=True)
        h = x.tanh()
        y = h * torch.rsqrt(h.pow_(2).mean())
        y.sum().backward()
    """)  # fmt: skip
    expected = run_with_snapshots()
    (finding,) = autofix.apply(verify=False).findings
    after = run_program()
    torch.testing.assert_close([after["y"], after["x"].grad], [expected["y"], expected["x"].grad])
    assert any("main.py:7 reads the overwritten value" in note for note in finding.notes)


def test_a_question_of_intent_is_settled_only_on_request():
    path = write("main.py", """
        x = torch.randn(4, requires_grad=True)
        p = torch.sigmoid(x)
        p.data.clamp_(0.4, 0.6)
        p.sum().backward()
    """)  # fmt: skip
    before, meant = path.read_text(), run_with_snapshots()["x"].grad
    (finding,) = autofix.apply(verify=False).findings
    assert (finding.fix.safe, finding.applied, path.read_text()) == (False, False, before)
    assert not torch.allclose(run_program()["x"].grad, meant)
    autofix.apply(verify=False, unsafe_fixes=True)
    torch.testing.assert_close(run_program()["x"].grad, meant)


def test_a_fix_in_a_file_that_was_not_named_is_shown_and_not_applied():
    write("helper.py", "def blank(x):\n    x[0] = 0\n")
    main = write("main.py", """
        from helper import blank
        y = torch.randn(3, requires_grad=True).exp()
        blank(y)
        y.sum().backward()
    """)  # fmt: skip
    before = main.read_text()
    (finding,) = autofix.apply("helper.py", verify=False).findings
    assert {edit.path for edit in finding.fix.edits} == {"main.py"}
    assert not finding.applied
    assert main.read_text() == before
