"""Diagnostics, actions and notebooks, under each editor's capabilities."""

import asyncio
from pathlib import Path

import pytest
import pytest_asyncio
import torch
from lsp_editor import BROKEN, PROFILES, SOUND, Editor, Notebook, lines_of, titled, until, uri_of
from lsprotocol import types
from support import FIXTURES, run_program, run_with_snapshots

import autofix

pytestmark = pytest.mark.asyncio(loop_scope="module")

TWO_BUGS = BROKEN + "hidden = torch.tanh(x)\nhidden.mul_(2)\nhidden.sum().backward()\n"
LAYERS = "import torch\n\n\ndef squash(x):\n    return torch.sigmoid(x)\n"
USES_LAYERS = BROKEN.replace("torch\n\n", "torch\nfrom layers import squash\n").replace(
    "torch.sigmoid", "squash"
)
SHIFT = "import torch\ndef shift(y):\n    z = torch.sin(y)\n    y += 1\n    return z + y\n"
UNREPAIRED = """\
import torch
from torch import nn

G, D = nn.Linear(2, 2), nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
opt_g, opt_d = torch.optim.SGD(G.parameters()), torch.optim.SGD(D.parameters())
batches = iter(torch.randn(6, 5, 2))
for _ in range(3):
    score = D(G(next(batches))).mean()
    opt_d.zero_grad()
    score.backward(retain_graph=True)
    opt_d.step()
    opt_g.zero_grad()
    (-score).backward()
    opt_g.step()
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=PROFILES)
async def server(request):
    editor = await Editor().start(request.param)
    editor.profile = request.param
    yield editor
    await editor.stop()
    assert editor.process.returncode == 0


def assert_fixes(broken, fixed):
    """The fixed program runs, and has the gradient that the broken one meant."""
    Path("broken.py").write_bytes(broken.encode())
    Path("fixed.py").write_bytes(fixed.encode())
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_program("broken.py")
    meant = run_with_snapshots("broken.py")["x"].grad
    torch.testing.assert_close(run_program("fixed.py")["x"].grad, meant)


async def test_each_editor_gets_its_own_encoding(editor):
    assert editor.encoding == {"neovim": "utf-8", "visual-studio-code": "utf-16"}[editor.profile]
    commands = editor.capabilities.execute_command_provider.commands
    assert commands == ("autofix.verifyAndFix", "autofix.showAdvice")


async def test_the_buffer_is_analysed_and_not_the_disk(editor):
    Path("main.py").write_text(SOUND)
    editor.open("main.py", BROKEN)
    (found,) = await editor.diagnostics("main.py")
    assert (found.source, found.severity) == ("autofix", types.DiagnosticSeverity.Error)
    assert editor.excerpt("main.py", found.range) == "gate += 1"
    assert found.message.endswith("(saved on line 4)")
    saved = found.related_information[0].location
    assert editor.excerpt(saved.uri, saved.range) == "torch.sigmoid(x)"
    Path("main.py").write_text(BROKEN)
    assert [found.code] == [each.code for each in autofix.check(cache=False).findings]
    editor.type("main.py", SOUND)
    assert await editor.diagnostics("main.py") == []


async def test_closing_clears_the_diagnostics(editor):
    editor.open("main.py", BROKEN)
    await editor.diagnostics("main.py", 1)
    editor.close("main.py")
    assert await editor.diagnostics("main.py") == []
    assert await editor.actions("main.py", 4) == []


@pytest.mark.parametrize("uri", ["untitled:Untitled-1", "{folder}/m%61in%20%c3%a9.py"])
async def test_the_uri_is_echoed(editor, project, uri):
    uri = uri.format(folder=project.as_uri())
    editor.open(uri, BROKEN)
    (found,) = await editor.diagnostics(uri)
    assert found.related_information[0].location.uri == uri
    assert editor.edited((await editor.actions(uri, 4))[0].edit) == {uri: SOUND}


async def test_every_quick_fix_is_right_and_the_first_is_preferred(editor):
    editor.open("main.py", BROKEN)
    *fixes, verify, ignore = await editor.actions("main.py", 4, "quickfix")
    assert (verify.title, ignore.title[:6]) == ("Verify and fix", "Ignore")
    assert len(fixes) > 1
    assert [each for each in [*fixes, verify, ignore] if each.is_preferred] == fixes[:1]
    for fix in fixes:
        assert list(fix.diagnostics) == await editor.diagnostics("main.py")
        assert_fixes(BROKEN, editor.edited(fix.edit)[uri_of("main.py")])
    editor.apply(fixes[0].edit)
    assert editor.text("main.py") == SOUND
    assert await editor.diagnostics("main.py") == []


async def test_edits_are_small_and_versioned_where_the_editor_allows(editor):
    editor.open("main.py", BROKEN)
    edit = (await editor.actions("main.py", 4))[0].edit
    versioned = editor.client.capabilities.workspace.workspace_edit.document_changes
    assert bool(edit.document_changes) == bool(versioned) != bool(edit.changes)
    edits = edit.document_changes[0].edits if versioned else edit.changes[uri_of("main.py")]
    assert "".join(editor.excerpt("main.py", each.range) for each in edits) == "+="


async def test_a_cursor_that_moves_elsewhere_is_offered_nothing(editor):
    editor.open("main.py", BROKEN)
    assert await editor.actions("main.py", 2, trigger=types.CodeActionTriggerKind.Automatic) == []
    assert await editor.actions("main.py", 4, "refactor") == []


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
async def test_wide_characters_and_odd_line_breaks(editor, ending):
    text = BROKEN.replace("gate += 1", 's = "😀é\u2028"; gate += 1').replace("\n\n", "\n\f\n")
    text = text.replace("\n", ending)
    editor.open("main.py", text)
    (found,) = await editor.diagnostics("main.py")
    assert found.range.start == types.Position(4, {"utf-8": 17, "utf-16": 12}[editor.encoding])
    assert editor.excerpt("main.py", found.range) == "gate += 1"
    actions = await editor.actions("main.py", 4)
    ignored = editor.edited(titled(actions, "Ignore").edit)[uri_of("main.py")]
    assert ignored == text.replace("+= 1", f"+= 1  # noqa: {found.code}")
    editor.apply(actions[0].edit)
    assert editor.text("main.py") == text.replace("+=", "= gate +")


@pytest.mark.parametrize(
    ("write", "silenced"),
    [
        ("gate += 1  # why", "gate += 1  # why  # noqa: {}"),
        ("gate += 1  # noqa: E501, F1 long", "gate += 1  # noqa: E501, F1, {} long"),
        ("gate += \\\n    1", "gate += \\\n    1  # noqa: {}"),
        ('gate += len("""\n""")', 'gate += len("""\n""")  # noqa: {}'),
    ],
)
async def test_ignoring_a_finding(editor, write, silenced):
    editor.open("main.py", BROKEN.replace("gate += 1", write))
    (found,) = await editor.diagnostics("main.py")
    editor.apply(titled(await editor.actions("main.py", 4), "Ignore").edit)
    assert editor.text("main.py") == BROKEN.replace("gate += 1", silenced.format(found.code))
    assert await editor.diagnostics("main.py") == []


@pytest.mark.parametrize("only", ["source", "source.fixAll", "source.fixAll.autofix"])
async def test_fix_all(editor, only):
    editor.open("main.py", TWO_BUGS)
    (action,) = await editor.actions("main.py", 0, only)
    assert action.kind == "source.fixAll.autofix"
    editor.apply(action.edit)
    assert await editor.diagnostics("main.py") == []
    assert_fixes(TWO_BUGS, editor.text("main.py"))


async def test_fixing_many_waits_until_it_is_chosen(editor):
    text = BROKEN + "".join(BROKEN.splitlines(keepends=True)[3:]) * 10
    editor.open("main.py", text)
    (action,) = await editor.actions("main.py", 0)
    assert action.edit is None
    editor.apply((await editor.client.code_action_resolve_async(action)).edit)
    assert_fixes(text, editor.text("main.py"))


async def test_an_unsafe_fix_is_marked_and_left_out_of_fix_all(editor):
    editor.open("main.py", BROKEN.replace("gate += 1", "gate.data.add_(1)"))
    actions = await editor.actions("main.py", 4, "quickfix")
    assert len(actions) > 1
    assert all("unsafe" in each.title and not each.is_preferred for each in actions[:-1])
    assert await editor.actions("main.py", 4, "source.fixAll") == []


async def test_the_safe_fix_leads_where_the_idiomatic_one_rests_on_an_assumption(editor):
    editor.open("shift.py", SHIFT)
    safe, *unsafe, verify, _ = await editor.actions("shift.py", 3, "quickfix")
    assert safe.is_preferred and "unsafe" not in safe.title and verify.title == "Verify and fix"
    assert unsafe[0].title.startswith("Use `+` instead of `+=` (unsafe: assumes that no caller")
    assert all("assumes that" in each.title and not each.is_preferred for each in unsafe)
    (fix_all,) = await editor.actions("shift.py", 3, "source.fixAll")
    assert editor.edited(fix_all.edit) == editor.edited(safe.edit)
    editor.apply(safe.edit)
    caller = "x = torch.ones(3, requires_grad=True)\ny = x * 2\n(shift(y) * y).sum().backward()\n"
    assert_fixes(SHIFT + caller, editor.text("shift.py") + caller)


async def test_a_loop_without_a_repair_says_why_as_the_command_does(editor):
    Path("train.py").write_text(UNREPAIRED)
    (finding,) = autofix.check(cache=False).findings
    assert finding.fix is None and "because of train.py:" in finding.notes[0]
    editor.open("train.py", UNREPAIRED)
    why, _ = await editor.actions("train.py", finding.line - 1, "quickfix")
    await editor.execute(why)
    (shown,) = await until(lambda: editor.client.messages)
    assert all(note[1:] in shown.message for note in finding.notes)


async def test_a_quick_fix_can_edit_a_file_that_is_not_open(editor):
    Path("layers.py").write_text(LAYERS)
    editor.open("main.py", USES_LAYERS)
    edited = editor.edited(titled(await editor.actions("main.py", 4), "Give autograd").edit)
    assert list(edited) == [uri_of("layers.py")]
    Path("layers.py").write_text(edited[uri_of("layers.py")])
    assert await editor.diagnostics("main.py", 0) == []
    Path("main.py").write_text(USES_LAYERS)
    assert run_program()["x"].grad.any()


async def test_editing_an_import_refreshes_the_importer(editor):
    Path("layers.py").write_text(LAYERS)
    editor.open("main.py", USES_LAYERS)
    (found,) = await editor.diagnostics("main.py")
    assert found.message.endswith("(saved on line 5 of layers.py)")
    assert found.related_information[0].location.uri == uri_of("layers.py")
    editor.open("layers.py", LAYERS)
    editor.type("layers.py", LAYERS.replace("torch.sigmoid(x)", "x * 2"))
    assert await editor.diagnostics("main.py", 0) == []
    editor.close("layers.py")
    assert lines_of(await editor.diagnostics("main.py", 1)) == [4]


async def test_a_new_caller_refreshes_the_file_that_it_calls(editor):
    editor.open("shift.py", "def shift(y):\n    y += 1\n    return y\n")
    editor.open("main.py", "")
    assert await editor.diagnostics("shift.py") == []
    editor.type("main.py", "from shift import shift\n" + BROKEN.replace("+= 1", "= shift(gate)"))
    assert lines_of(await editor.diagnostics("shift.py", 1)) == [1]


@pytest.mark.parametrize("existed", [False, True])
async def test_a_caller_that_appears_on_disk_is_noticed(editor, existed):
    if existed:
        Path("main.py").write_text("import torch\n")
    editor.open("shift.py", "def shift(y):\n    y += 1\n    return y\n")
    assert await editor.diagnostics("shift.py") == []
    caller = "from shift import shift\n" + BROKEN.replace("+= 1", "= shift(gate)")
    Path("main.py").write_text(caller)
    kind = types.FileChangeType.Changed if existed else types.FileChangeType.Created
    event = types.FileEvent(uri_of("main.py"), kind)
    editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
    assert lines_of(await editor.diagnostics("shift.py", 1)) == [1]


async def test_a_flag_is_shown_and_fixed_where_it_is_set(editor):
    Path("layers.py").write_text(
        "import torch\n\n\ndef gated(x, act):\n    return act(torch.sigmoid(x))\n"
    )
    text = (
        "import torch\nfrom layers import gated\n\nact = torch.nn.ReLU(inplace=True)\n"
        "x = torch.ones(3, requires_grad=True)\ngated(x, act).sum().backward()\n"
    )
    editor.open("main.py", text)
    (found,) = await editor.diagnostics("main.py")
    assert lines_of([found]) == [3]
    assert found.related_information[0].location.uri == uri_of("layers.py")
    (action,) = await editor.actions("main.py", 3, "source.fixAll")
    editor.apply(action.edit)
    assert_fixes(text, editor.text("main.py"))


async def test_settings_are_picked_up_without_a_notification(editor):
    editor.open("main.py", TWO_BUGS)
    first, second = await editor.diagnostics("main.py")
    Path("pyproject.toml").write_text(f'[tool.autofix]\nignore = ["{first.code}"]\n')
    assert await editor.diagnostics("main.py", 1) == [second]
    Path("pyproject.toml").write_text('[tool.autofix]\nexclude = ["main.py"]\n')
    editor.type("main.py", TWO_BUGS)
    assert await editor.diagnostics("main.py") == []


async def test_bad_settings_are_reported_once(editor):
    Path("pyproject.toml").write_text("[tool.autofix]\nignroe = []\n")
    editor.open("main.py", BROKEN)
    await editor.refined("main.py")
    editor.type("main.py", TWO_BUGS)
    await editor.refined("main.py")
    (shown,) = editor.client.messages
    assert "ignroe" in shown.message
    Path("pyproject.toml").unlink()
    editor.type("main.py", BROKEN)
    assert len(await editor.diagnostics("main.py")) == 1


@pytest.mark.parametrize(
    "tail", ["def f(", "x = '", "\0", "\ud83d", "(" * 5000, "x" + "+x" * 50000]
)
async def test_half_typed_code_is_passed_over_in_silence(editor, tail):
    editor.open("main.py", BROKEN + tail)
    assert await editor.diagnostics("main.py") == []
    assert await editor.actions("main.py", 4) == []
    editor.type("main.py", BROKEN)
    assert len(await editor.diagnostics("main.py")) == 1
    assert editor.client.messages == []


async def test_a_burst_of_keystrokes_ends_on_the_last(editor):
    editor.open("main.py", BROKEN)
    for blank_lines in range(1, 300):
        editor.type("main.py", "\n" * blank_lines + BROKEN)
        await asyncio.sleep(0)
    await editor.diagnostics("main.py")
    history = editor.history("main.py")
    assert [each.version for each in history] == sorted({each.version for each in history})
    assert all(lines_of(each.diagnostics) == [each.version + 3] for each in history)


async def test_the_demo_is_verified_and_fixed(editor):
    for name in ("model.py", "train.py"):
        Path(name).write_text((FIXTURES / "demo" / name).read_text())
    editor.open("model.py", Path("model.py").read_text())
    await editor.execute(titled(await editor.actions("model.py", 11), "Verify"))
    (shown,) = await until(lambda: editor.client.messages)
    assert shown.type == types.MessageType.Info
    assert "Verified" in shown.message and "Applied" in shown.message
    (reports,) = editor.client.progress_reports.values()
    assert [each.kind for each in reports] == ["begin", "end"]
    Path("model.py").write_text(editor.text("model.py"))
    assert run_program("train.py")["block"].linear.weight.grad.any()


SETUP = "%time 1\nimport torch\nx = torch.ones(3, requires_grad=True)\ngate = torch.sigmoid(x)"
WRITE = '\f\ns = "😀"; gate += 1\ngate.sum().backward()'


async def test_a_fix_in_a_notebook_cell(editor):
    notebook = Notebook(editor, ["# Title", SETUP, WRITE])
    _, setup, write = notebook.cells
    (found,) = await editor.diagnostics(write)
    assert editor.excerpt(write, found.range) == "gate += 1"
    saved = found.related_information[0].location
    assert (saved.uri, editor.excerpt(setup, saved.range)) == (setup, "torch.sigmoid(x)")
    assert await editor.actions(setup, 1) == []
    broken, actions = notebook.program(), await editor.actions(write, 1)
    ignored = editor.edited(titled(actions, "Ignore").edit)
    assert ignored == {write: WRITE.replace("+= 1", f"+= 1  # noqa: {found.code}")}
    notebook.apply(actions[0].edit)
    assert await editor.diagnostics(write) == []
    assert_fixes(broken, notebook.program())
    notebook.insert(3, "gate = torch.tanh(x)\ngate[0] = 1\ngate.sum().backward()")
    assert lines_of(await editor.diagnostics(notebook.cells[3])) == [1]
    last = notebook.cells[3]
    notebook.close()
    assert await editor.diagnostics(last) == []


async def test_cells_come_and_go(editor):
    notebook = Notebook(editor, [SETUP, WRITE])
    write = notebook.cells[1]
    await editor.diagnostics(write, 1)
    notebook.insert(1, "gate = gate * 2")
    assert await editor.diagnostics(write, 0) == []
    notebook.delete(1)
    assert lines_of(await editor.diagnostics(write, 1)) == [1]
    notebook.delete(1)
    assert await editor.diagnostics(write) == []
    notebook.close()


async def test_fixing_all_of_a_cell_or_of_a_notebook(editor):
    notebook = Notebook(editor, ["# Title", SETUP, WRITE, TWO_BUGS.removeprefix(BROKEN)])
    broken = notebook.program()
    (in_cell,) = await editor.actions(notebook.cells[2], 0, "source.fixAll")
    assert list(editor.edited(in_cell.edit)) == notebook.cells[2:3]
    (everywhere,) = await editor.actions(notebook.cells[0], 0, "notebook.source.fixAll")
    notebook.apply(everywhere.edit)
    assert_fixes(broken, notebook.program())
    notebook.close()
