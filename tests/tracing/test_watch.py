"""The watcher, in this process."""

import contextlib
import gc
import shutil
import sys
import tomllib
import weakref

import pytest
import torch
from support import FIXTURES, PRELUDE, line_of, run_program, write

import autofix

CASES = sorted(path.parent for path in (FIXTURES / "cases").glob("*/case.toml"))


def watched(code):
    write("main.py", code)
    with contextlib.suppress(RuntimeError), autofix.watch() as watch:
        run_program()
    return watch.findings


def lines(finding, role):
    return [line_of(each) for each in finding.related if each.role == role]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_finds_each_case_and_leaves_correct_ones_as_they_are(case, project):
    facts = tomllib.loads((case / "case.toml").read_text())
    shutil.copytree(case / "input", project, dirs_exist_ok=True)
    result = None
    try:
        with autofix.watch() as watch:
            result = run_program()["result"]
    except RuntimeError as error:
        assert "in-place" in str(error) or "inplace" in str(error)

    places = {f"{each.path}:{each.line}" for each in watch.findings}
    assert places <= {*facts["lines"], *facts.get("alt_lines", [])}
    assert bool(places) == (facts["expect"] != "silent" and facts.get("fails_on") != "old")
    if not places:
        torch.testing.assert_close(result, run_program()["result"], rtol=0, atol=0)


def test_one_pass_names_both_lines_of_every_hazard_once(capsys):
    first, second = watched("""
        activation = getattr(torch, str.join("", ["sig", "moid"]))
        for _ in range(3):
            x = torch.randn(4, requires_grad=True)
            a = activation(x)
            a[0] = 1
            b = activation(a)
            b *= 2
            b.sum().backward()
    """)

    assert (line_of(first), first.code) == ("a[0] = 1", "AF101")
    assert (line_of(second), second.code) == ("b *= 2", "AF102")
    assert lines(first, "saved") == ["a = activation(x)"]
    assert lines(second, "backward") == ["b.sum().backward()"]
    assert "overwrites the result of `sigmoid`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "silent"), [("fused=True", True), ("foreach=True", False), ("", False)]
)
def test_a_step_before_backward_with_each_kind_of_optimizer(options, silent):
    [finding] = watched(f"""
        net = eval("nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))")
        optimizer = torch.optim.Adam(net.parameters(), {options})
        loss = net(torch.randn(2, 3)).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()
    """)

    assert (line_of(finding), finding.code) == ("optimizer.step()", "AF301")
    assert ("nothing is raised" in finding.message) == silent
    # PyTorch itself says which of them are silent.
    if silent:
        run_program()
    else:
        with pytest.raises(RuntimeError, match="inplace"):
            run_program()


def test_a_write_through_data_is_reported_and_keeps_its_effect():
    code = """
        x = torch.ones(4, requires_grad=True)
        y = eval("x.exp()")
        raw = y.data
        raw.mul_(2)
        y.sum().backward()
    """
    write("main.py", code)
    with autofix.watch() as watch:
        traced = run_program()["x"].grad

    assert [(line_of(each), each.code) for each in watch.findings] == [("raw.mul_(2)", "AF303")]
    assert torch.equal(traced, run_program()["x"].grad)


HARMLESS = {
    "same values": "y = x.exp(); y.data.mul_(1); y.sum().backward()",
    "other elements": "h = x + 0; y = h[:2].sin(); h.data[2:] = 0; y.sum().backward()",
    "unused save": "y = x.exp(); y += 1; x.sin().sum().backward()",
    "after backward": "y = x.exp(); y.sum().backward(); y += 1",
    "rrelu": "F.rrelu(x, training=True).sum().backward()",
    "sparse": "torch.sparse.mm(torch.eye(4).to_sparse(), x[:, None]).sum().backward()",
    "swapped data": "y = x * x; x.data = torch.ones(4); y.sum().backward()",
    "second order": "torch.autograd.grad(x.tanh().sum(), x, create_graph=True)[0].sum().backward()",
    "torch.func": "(torch.func.grad(lambda t: t.sin().sum())(x) * x).sum().backward()",
    "statistics": """
        norm = nn.BatchNorm1d(2)
        y = norm(x.view(2, 2))
        norm.running_mean.data.add_(1)
        y.pow(3).sum().backward()
    """,
    "offloading": """
        with torch.autograd.graph.save_on_cpu():
            y = (x + 1).relu_().exp()
        y.sum().backward()
    """,
    "past a checkpoint's last save": """
        from torch.utils.checkpoint import checkpoint
        checkpoint(lambda t: t.exp().add_(1), x, use_reentrant=False).sum().backward()
    """,
}


@pytest.mark.parametrize("code", HARMLESS.values(), ids=HARMLESS)
def test_harmless_code_is_silent_and_computes_the_same(code):
    write("main.py", code, PRELUDE + "x = torch.randn(4, requires_grad=True)\n")
    with autofix.watch() as watch:
        traced = run_program()["x"].grad

    assert not watch.findings
    assert torch.equal(traced, run_program()["x"].grad)


def test_still_watches_after_torch_func():
    [finding] = watched("""
        x = torch.randn(4, requires_grad=True)
        torch.func.grad(lambda t: t.sin().sum())(x)
        y = x.exp()
        y += 1
        y.sum().backward()
    """)
    assert line_of(finding) == "y += 1"


def test_a_stale_view_blames_the_write_to_its_base():
    write(
        "main.py",
        """
        base = torch.randn(4, requires_grad=True) + 1
        left, right = eval("base.chunk(2)")
        base.mul_(2)
        left.sum().backward()
        """,
    )
    with pytest.raises(RuntimeError, match="view"), autofix.watch() as watch:
        run_program()
    assert [(line_of(each), each.code) for each in watch.findings] == [("base.mul_(2)", "AF202")]


def test_a_layer_built_from_a_config_is_blamed_where_it_is_built():
    [finding] = watched("""
        import json
        layers = []
        for name, options in json.loads('[["Tanh", {}], ["ReLU", {"inplace": true}]]'):
            layers.append(getattr(nn, name)(**options))
        net = nn.Sequential(*layers)
        net(torch.randn(3, requires_grad=True)).sum().backward()
        net(torch.randn(3, requires_grad=True)).sum().backward()
    """)
    assert finding.message.startswith("`ReLU` with `inplace=True` overwrites the result of `tanh`")
    assert line_of(finding) == "layers.append(getattr(nn, name)(**options))"


def test_a_write_in_another_thread_is_reported_at_the_save():
    [finding] = watched("""
        import threading
        y = torch.randn(4, requires_grad=True).exp()
        thread = threading.Thread(target=y.detach().zero_)
        thread.start(), thread.join()
        y.sum().backward()
    """)
    assert "could not see" in finding.message
    assert line_of(finding).endswith(".exp()")


def test_a_write_in_a_package_blames_the_call_and_shows_the_line(project, monkeypatch):
    write("env/site-packages/scaling.py", "def halve(t):\n    t /= 2\n    return t\n")
    monkeypatch.syspath_prepend(project / "env/site-packages")
    [finding] = watched("""
        scaling = __import__("scal" + "ing")
        y = torch.randn(4, requires_grad=True).exp()
        scaling.halve(y).sum().backward()
    """)
    assert (finding.path, finding.code) == ("main.py", "AF107")
    assert lines(finding, "write") == ["t /= 2"]


def test_compiled_code_runs_as_written():
    [finding] = watched("""
        @torch.compile
        def gate(x):
            y = x.sigmoid()
            y += 1
            return y
        gate(torch.randn(4, requires_grad=True)).sum().backward()
    """)
    assert line_of(finding) == "y += 1"


@pytest.mark.parametrize("write_it", ["y += 1", "y += 1  # noqa", "torch._foreach_add_([y], 1)"])
def test_what_raises_unwatched_still_raises_and_saves_nothing(write_it, project):
    start = "y = torch.ones(2, requires_grad=True).exp()"
    write("main.py", f"{start}\n{write_it}\ny.sum().backward()\ntorch.save(y, 'last.pt')")
    with pytest.raises(RuntimeError, match="inplace"), autofix.watch():
        run_program()
    assert not (project / "last.pt").exists()


def test_a_save_from_the_block_is_still_checked_after_it():
    with autofix.watch():
        y = torch.ones(2, requires_grad=True).exp()
    with pytest.raises(RuntimeError, match="inplace"):
        y.add_(1).sum().backward()


def test_noqa_silences_a_finding():
    assert not watched("""
        y = torch.randn(4, requires_grad=True).exp()
        y += 1  # noqa: AF102
        y.sum().backward()
    """)


def test_says_so_when_nothing_was_checked(capsys):
    assert not watched("torch.ones(2).add_(1)")
    assert "no backward pass" in capsys.readouterr().err


def test_leaves_torch_as_it_was_and_keeps_no_graph_alive():
    constructor = torch.nn.ReLU.__init__
    gc.disable()
    try:
        with autofix.watch():
            result = torch.randn(4, requires_grad=True).exp()
            alive = weakref.ref(result.untyped_storage())
            del result
            assert alive() is None
    finally:
        gc.enable()

    assert torch.nn.ReLU.__init__ is constructor
    spoiled = torch.randn(4, requires_grad=True).exp().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        spoiled.sum().backward()


def test_cells_and_their_lines_under_ipython(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance()
    try:
        for cell in (
            "import torch, autofix\nx = torch.ones(2, requires_grad=True)",
            "def gate(x):\n    y = x.sigmoid()\n    y[0] = 1\n    return y",
            "with autofix.watch() as seen:\n    gate(x).sum().backward()",
        ):
            error = shell.run_cell(cell, store_history=True).error_in_exec
        assert "inplace" in str(error)
        [finding] = shell.user_ns["seen"].findings
    finally:
        InteractiveShell.clear_instance()

    assert (finding.cell, finding.line, finding.column) == (2, 3, 5)
    assert [(each.role, each.cell, each.line) for each in finding.related] == [
        ("saved", 2, 2),
        ("backward", 3, 2),
    ]
    assert "y[0] = 1" in capsys.readouterr().err
