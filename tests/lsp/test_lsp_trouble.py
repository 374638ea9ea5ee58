"""Slow and failing analyses, every way in which verifying can end, and the server's own end."""

import asyncio
from pathlib import Path

import psutil
import pytest
import pytest_asyncio
from lsp_editor import BROKEN, SOUND, Editor, lines_of, titled, until, uri_of
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams, JsonRpcRequestCancelled
from support import run_program

from autofix.lsp.exchange import View
from autofix.lsp.pool import AnalystError, Analysts
from autofix.lsp.positions import offset

pytestmark = pytest.mark.asyncio(loop_scope="module")

# A third party's rule, which misbehaves on cue.
PLUGIN = """
import os, pathlib, time
from autofix.rule import Rule

def matches(hazard):
    print("noise on standard output")
    folder = pathlib.Path(hazard.write.span.path).parent
    if "explode" in hazard.write.text:
        raise KeyError("exploded")
    if "vanish" in hazard.write.text:
        os._exit(9)
    if "stall" in hazard.write.text:
        (folder / "stalled").touch()
        while not (folder / "go").exists():
            time.sleep(0.01)
    return "only one fix" in hazard.write.text

RULES = [
    Rule(code="XX001", name="x", page="", matches=matches, message=str, fixes=("out-of-place",))
]
"""
# It waits in the worker until it is let go.
WAITS = """\
import os
import time

import torch


def gated(x):
    while not os.path.exists({go!r}):
        time.sleep(0.01)
    gate = torch.sigmoid(x)
    gate += 1
    return gate


x = torch.ones(3, requires_grad=True)
gated(x).sum().backward()
"""


def on_cue(cue):
    return BROKEN.replace("+= 1", f"+= len('{cue}')")


@pytest.fixture(scope="module")
def with_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "trouble.py").write_text(PLUGIN)
    (metadata := folder / "trouble-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: trouble\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[autofix.rules]\ntrouble = trouble:RULES\n")
    return {"PYTHONPATH": str(folder)}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def server(with_plugin):
    editor = await Editor().start("visual-studio-code", with_plugin)
    yield editor
    await editor.stop()


def descendants(editor):
    return psutil.Process(editor.process.pid).children(recursive=True)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def workers(editor):
    server = psutil.Process(editor.process.pid)
    return list({*server.children(recursive=True)} - {*server.children()})


async def verify_action(editor, text):
    editor.open("main.py", text)
    (found, *_) = await editor.diagnostics("main.py")
    return titled(await editor.actions("main.py", found.range.start.line), "Verify")


async def verdict(editor):
    (shown,) = await until(lambda: editor.client.messages)
    return shown.message


async def test_files_are_watched_where_the_editor_can(editor):
    (registration,) = await until(lambda: editor.registrations)
    assert "**/pyproject.toml" in str(registration.register_options)


@pytest.mark.parametrize(("cue", "said"), [("explode", "KeyError"), ("vanish", "unexpectedly")])
async def test_an_internal_error_is_reported_and_survived(editor, cue, said):
    editor.open("main.py", on_cue(cue))
    assert await editor.diagnostics("main.py") == []
    assert said in await verdict(editor)
    editor.type("main.py", BROKEN)
    assert len(await editor.diagnostics("main.py")) == 1


async def test_a_slow_file_holds_up_no_other_and_its_overtaken_result_is_dropped(editor):
    editor.open("slow.py", on_cue("stall"))
    await until(Path("stalled").exists)
    editor.type("slow.py", "\n" + BROKEN)
    editor.open("main.py", BROKEN)
    assert await editor.actions("main.py", 4)
    Path("go").touch()
    # A request from the cursor waits for the stalled preview.
    await editor.actions("slow.py", 0, trigger=types.CodeActionTriggerKind.Automatic)
    assert lines_of(await editor.refined("slow.py")) == [5]
    assert [each.version for each in editor.history("slow.py")] == [2]


def with_a_caller(cue):
    """The plugin meets the first write only once the caller has been followed."""
    Path("main.py").write_text("from lib import f\n" + BROKEN.replace("+= 1", "= f(gate)"))
    return f"{BROKEN}def f(y):\n    y += len('{cue}')\n    return y\n"


async def test_following_callers_holds_up_no_edit_and_no_move_of_the_cursor(editor):
    text = with_a_caller("stall")
    editor.open("lib.py", text)
    await until(Path("stalled").exists)
    editor.type("lib.py", "\n" + text)
    assert lines_of(await editor.diagnostics("lib.py")) == [5]
    assert await editor.actions("lib.py", 0, trigger=types.CodeActionTriggerKind.Automatic) == []
    Path("go").touch()
    assert lines_of(await editor.diagnostics("lib.py", 2)) == [5, 8]


async def test_what_the_file_alone_shows_stays_if_following_its_callers_fails(editor):
    editor.open("lib.py", with_a_caller("vanish"))
    assert "unexpectedly" in await verdict(editor)
    assert lines_of(await editor.diagnostics("lib.py")) == [4]


async def test_nothing_is_published_for_a_file_closed_during_its_analysis(editor):
    editor.open("main.py", on_cue("stall"))
    await until(Path("stalled").exists)
    editor.close("main.py")
    editor.open("main.py", SOUND)
    Path("go").touch()
    await editor.diagnostics("main.py")
    assert [list(each.diagnostics) for each in editor.history("main.py")] == [[], []]


async def test_a_huge_file(editor):
    padding = "".join(f"def pad{n}(x):\n    return x + {n}\n" for n in range(20_000))
    editor.open("main.py", padding + BROKEN)
    assert lines_of(await editor.diagnostics("main.py")) == [40_004]
    editor.type("main.py", padding * 10 + BROKEN)
    assert await editor.diagnostics("main.py") == []
    assert "main.py is over the limit" in await verdict(editor)


async def test_an_analysis_that_never_ends_is_stopped(project, with_plugin, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", with_plugin["PYTHONPATH"])
    path, analysts = str(project / "main.py"), Analysts()
    try:
        with monkeypatch.context() as patch, pytest.raises(AnalystError, match="did not finish"):
            patch.setattr("autofix.lsp.pool.TIME_LIMIT_SECONDS", 0.2)
            await analysts.diagnose(View(path, {path: on_cue("stall")}, str(project), "utf-8"))
        assert (await analysts.diagnose(View(path, {path: BROKEN}, str(project), "utf-8"))).problems
    finally:
        analysts.stop()


async def test_verifying_can_be_cancelled_from_its_progress(editor, project):
    text = WAITS.format(go=str(project / "go"))
    running = editor.execute(await verify_action(editor, text))
    (worker,) = await until(lambda: workers(editor))
    ((token, (begin,)),) = await until(lambda: [*editor.client.progress_reports.items()])
    assert begin.cancellable
    editor.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
    await running
    assert "cancelled" in await verdict(editor)
    await until(lambda: has_ended(worker))
    assert editor.text("main.py") == text


async def test_verifying_can_be_cancelled_as_a_request(editor, project):
    action = await verify_action(editor, WAITS.format(go=str(project / "go")))
    reports = editor.client.progress_reports["mine"] = []
    running = editor.execute(action, token="mine", request_id="verify")
    (worker,) = await until(lambda: reports and workers(editor))
    editor.client.cancel_request(types.CancelParams("verify"))
    with pytest.raises(JsonRpcRequestCancelled):
        await running
    await until(lambda: has_ended(worker))
    assert [each.kind for each in reports] == ["begin", "end"]


async def test_a_verified_fix_is_not_applied_once_the_buffer_has_moved_on(editor, project):
    text = WAITS.format(go=str(project / "go"))
    running = editor.execute(await verify_action(editor, text))
    await until(lambda: any(editor.client.progress_reports.values()))
    editor.type("main.py", "\n" + text)
    assert len(await editor.diagnostics("main.py")) == 1
    Path("go").touch()
    await running
    message = await verdict(editor)
    assert "Verified" in message and "Not applied: the code has changed" in message
    assert editor.text("main.py") == "\n" + text


async def test_an_action_from_an_older_version_is_refused(editor):
    action = await verify_action(editor, BROKEN)
    editor.type("main.py", BROKEN + "\n")
    await editor.execute(action)
    assert "Not verified or applied" in await verdict(editor)


async def test_one_of_two_findings_is_verified_and_fixed(editor):
    text = BROKEN.replace("gate.sum", "gate = gate.exp()\ngate.mul_(2)\ngate.sum")
    await editor.execute(await verify_action(editor, text))
    assert "with the other findings fixed too" in await verdict(editor)
    assert editor.text("main.py") == text.replace("+=", "= gate +")


async def test_a_fix_in_a_notebook_is_verified(editor):
    cell, notebook = "vscode-notebook-cell:/study.ipynb#W1", uri_of("study.ipynb")
    cells = [types.NotebookCell(types.NotebookCellKind.Code, cell)]
    editor.client.notebook_document_did_open(
        types.DidOpenNotebookDocumentParams(
            types.NotebookDocument(notebook, "jupyter-notebook", 1, cells),
            [editor.item(cell, "!ls\n" + BROKEN)],
        )
    )
    await editor.execute(titled(await editor.actions(cell, 5), "Verify"))
    assert "Verified" in await verdict(editor)
    assert editor.text(cell) == "!ls\n" + SOUND
    editor.client.notebook_document_did_close(
        types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(notebook), [])
    )


def with_hidden_alias(text):
    """No reading can see that another name needs the write."""
    text = text.replace("gate +=", "import sys\nalias = sys._getframe().f_locals['gate']\ngate +=")
    return text.replace("gate.sum()", "(gate * alias).sum()")


async def test_a_refuted_fix_gives_way_to_the_next(editor):
    text = with_hidden_alias(BROKEN)
    await editor.execute(await verify_action(editor, text))
    assert "Verified" in await verdict(editor)
    assert editor.text("main.py") == text.replace("sigmoid(x)", "sigmoid(x).clone()")


async def test_verifying_passes_over_a_more_idiomatic_unsafe_fix(editor):
    text = "import torch\ndef shift(y):\n    z = torch.sin(y)\n    y += 1\n    return z + y\n"
    await editor.execute(await verify_action(editor, text))
    assert "Applied" in await verdict(editor)
    assert editor.text("main.py") == text.replace("sin(y)", "sin(y.clone())")


async def test_a_refuted_fix_is_not_applied(editor):
    text = with_hidden_alias(on_cue("only one fix"))
    await editor.execute(await verify_action(editor, text))
    assert "Refuted" in await verdict(editor)
    assert editor.client.messages[0].type == types.MessageType.Error
    assert editor.text("main.py") == text


async def test_an_edit_that_the_editor_refuses_is_not_called_applied(editor):
    editor.refuses_edits = True
    await editor.execute(await verify_action(editor, BROKEN))
    assert "Not applied: the editor refused" in await verdict(editor)


async def test_an_unverified_fix_is_applied_and_says_so(editor):
    Path("pyproject.toml").write_text('[tool.autofix]\npython = "./absent/python"\n')
    await editor.execute(await verify_action(editor, BROKEN))
    message = await verdict(editor)
    assert "Not verified" in message and "absent" in message and "Applied" in message
    Path("main.py").write_text(editor.text("main.py"))
    assert run_program()["x"].grad.any()


async def test_a_malformed_command_is_an_error(editor):
    with pytest.raises(JsonRpcInvalidParams):
        await editor.client.workspace_execute_command_async(
            types.ExecuteCommandParams("autofix.verifyAndFix", [1])
        )


async def test_a_bare_client_and_no_code_is_run(project):
    for name in ("pickle", "queue", "libcst", "helper"):
        Path(f"{name}.py").write_text(f"open({str(project / 'ran')!r}, 'w')\n")
    editor = await Editor().start(types.ClientCapabilities())
    editor.open("pyproject.toml", "[tool]", "toml")
    editor.open("main.py", "import helper\n" + BROKEN)
    (found,) = await editor.diagnostics("main.py")
    assert found.related_information is None and "line 5" in found.message
    actions = await editor.actions("main.py", 5)
    assert all(each.edit.changes for each in actions)
    assert editor.edited(actions[0].edit) == {uri_of("main.py"): "import helper\n" + SOUND}
    children = descendants(editor)
    editor.client.exit(None)
    assert await editor.process.wait() == 1
    await editor.stop()
    await until(lambda: all(map(has_ended, children)))
    assert not Path("ran").exists() and not editor.history("pyproject.toml")


@pytest.mark.parametrize("ending", ["shutdown", "closed pipe", "killed"])
async def test_no_process_outlives_a_busy_server(with_plugin, ending):
    editor = await Editor().start("neovim", with_plugin)
    editor.open("main.py", on_cue("stall"))
    await until(Path("stalled").exists)
    children = descendants(editor)
    if ending == "shutdown":
        await editor.client.shutdown_session()
    else:
        editor.process.kill() if ending == "killed" else editor.process.stdin.close()
    assert (await asyncio.wait_for(editor.process.wait(), 60) == 0) == (ending == "shutdown")
    await editor.stop()
    await until(lambda: children and all(map(has_ended, children)))


@pytest.mark.parametrize(
    ("line", "character", "encoding", "expected"),
    [
        (0, 3, "utf-16", 2),
        (0, 5, "utf-8", 2),
        (0, 2, "utf-32", 2),
        (0, 99, "utf-16", 3),
        (1, 0, "utf-16", 5),
        (2, 1, "utf-16", 8),
        (3, 0, "utf-16", 9),
    ],
)
async def test_offsets(line, character, encoding, expected):
    assert offset("😀\fa\r\nb\rcd", line, character, encoding) == expected
