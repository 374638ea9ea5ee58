"""Findings that depend on callers hold still while a file is edited, and end as those of `check`.

In the texts, `# <` marks the lines that must be underlined in every answer to that version.
"""

import asyncio
from pathlib import Path

import pytest
import pytest_asyncio
from lsp_editor import Editor, Notebook, lines_of, uri_of
from lsprotocol import types

import autofix

pytestmark = pytest.mark.asyncio(loop_scope="module")

START = "import torch\nfrom lib import shift\nx = torch.ones(3, requires_grad=True)\n"
TRAINS = START + "shift(torch.sigmoid(x)).sum().backward()\n"
PASSES_DATA = START + "shift(torch.ones(3))\n"
# Alone, the first is sound and the second suspect.
CONFIRMED = "import torch\ndef shift(y):\n    y += 1  # <\n    return y\n"
OVERRULED = "import torch\ndef shift(y):\n    z = torch.sin(y)\n    y += 1\n    return z + y\n"
OTHER = "def other(n):\n    a = n\n    b = a\n    c = b\n    d = c\n    return d\n"
OWN_BUG = "w = torch.ones(3, requires_grad=True).exp()\nw += 1  # <\nw.sum().backward()\n"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def server():
    editor = await Editor().start("visual-studio-code")
    yield editor
    await editor.stop()


def marked(text):
    return [row for row, line in enumerate(text.splitlines()) if line.endswith("# <")]


def answers(editor, name):
    version = editor.versions[uri_of(name)]
    return [lines_of(each.diagnostics) for each in editor.history(name) if each.version == version]


async def begin(editor, text, caller):
    Path("main.py").write_text(caller)
    Path("lib.py").write_text(text)
    editor.open("lib.py", text)
    alone = await editor.diagnostics("lib.py")
    refined = await editor.refined("lib.py")
    assert lines_of(refined) == marked(text)
    return alone, refined


async def assert_ends_as_check(editor):
    shown = await editor.refined("lib.py")
    Path("lib.py").write_text(editor.text("lib.py"))
    found = autofix.check("lib.py", cache=False).findings
    assert [(each.range.start.line + 1, each.code) for each in shown] == [
        (each.line, each.code) for each in found
    ]
    assert all(a.message.startswith(b.message) for a, b in zip(shown, found, strict=True))


def on_disk(editor, name, text):
    Path(name).unlink() if text is None else Path(name).write_text(text)
    event = types.FileEvent(uri_of(name), types.FileChangeType.Changed)
    editor.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))


def edits(text):
    """Each is a series of texts in which the write means the same."""
    head, body = text.split("\n", 1)
    write = next(line for line in text.splitlines(keepends=True) if "+=" in line)
    broken = text.replace("  # <", "")
    return {
        "lines around": ["\n\n" + text, "\n" + text + OTHER, text],
        "operand": [
            text.replace("+= 1", "+= 12"),
            text.replace("+= 1", "*= 12 + len('long text')"),
        ],
        "indented": [text.replace(write, f"    if True:\n    {write}")],
        "cut and pasted": [text + OTHER, f"{head}\n{OTHER}{body}"],
        "renamed": [text.replace("y", "hidden_states")],
        "wrapped": [text.replace(write, write.replace("1", "(") + "        1\n    )\n"), text],
        "half typed": [broken + "def f(", text + "def f(): ..."],
        "half typed write": [broken.replace("+= 1", "+="), text.replace("+= 1", "+= 2")],
        "joined and split": [
            text.replace("y += 1", "k = 123456789; y += 1"),
            text.replace("y += 1", "k = 123456789\n    y += 1"),
        ],
        "line endings": [text.replace("\n", "\r\n")],
        "own bug": [text + OWN_BUG, text],
        "line added and write changed": [
            text.replace(write, "    scale = 2\n" + write.replace("1", "scale * scale + 0.5"))
        ],
    }


@pytest.mark.parametrize("pauses", [False, True], ids=["typing on", "pausing"])
@pytest.mark.parametrize(
    ("text", "caller"),
    [(CONFIRMED, TRAINS), (OVERRULED, PASSES_DATA)],
    ids=["confirmed", "overruled"],
)
@pytest.mark.parametrize("series", edits(CONFIRMED))
async def test_what_callers_decided_holds_across_edits(editor, series, text, caller, pauses):
    await begin(editor, text, caller)
    for typed in edits(text)[series]:
        editor.type("lib.py", typed)
        await editor.diagnostics("lib.py")
        if pauses:
            await editor.refined("lib.py")
        assert all(each == marked(typed) for each in answers(editor, "lib.py")), typed
    await assert_ends_as_check(editor)


@pytest.mark.parametrize(("text", "caller"), [(CONFIRMED, TRAINS), (OVERRULED, PASSES_DATA)])
async def test_the_file_alone_answers_first(editor, text, caller):
    alone, refined = await begin(editor, text, caller)
    assert bool(alone) != bool(refined)


@pytest.mark.parametrize(
    ("write", "mended"),
    [
        ("y += 1", "y = y + 1"),
        ("y += 1", "# y += 1"),
        ("y += 1", ""),
        ("y += 1", "y += 1  # noqa"),
        ("y.add_(1)", "y = y.add(1)"),
        ("y[0] = 1", "y = y * 1"),
        ("torch.nn.functional.relu(y, inplace=True)", "torch.nn.functional.relu(y, inplace=False)"),
    ],
)
async def test_a_confirmed_finding_goes_with_its_write(editor, write, mended):
    await begin(editor, CONFIRMED.replace("y += 1", write), TRAINS)
    editor.type("lib.py", CONFIRMED.replace("y += 1  # <", mended))
    await editor.diagnostics("lib.py")
    await assert_ends_as_check(editor)
    assert answers(editor, "lib.py") == [[]]


async def test_a_mended_write_does_not_pass_its_finding_to_a_neighbour(editor):
    text = CONFIRMED.replace("    y +=", "    n = 0\n    n += 1\n    y +=")
    await begin(editor, text, TRAINS)
    editor.type("lib.py", text.replace("n += 1", "n += 2").replace("y += 1", "y = y + 1"))
    assert await editor.diagnostics("lib.py") == []


async def test_a_write_that_is_mended_and_put_back(editor):
    await begin(editor, CONFIRMED, TRAINS)
    editor.type("lib.py", CONFIRMED.replace("+= 1  # <", "= y + 1"))
    assert await editor.diagnostics("lib.py") == []
    editor.type("lib.py", CONFIRMED)
    await editor.diagnostics("lib.py", 1)
    await assert_ends_as_check(editor)


async def test_a_cure_elsewhere_in_the_function_is_seen_in_the_end(editor):
    await begin(editor, CONFIRMED, TRAINS)
    editor.type("lib.py", CONFIRMED.replace("    y +=", "    y = y.clone()\n    y +="))
    assert await editor.diagnostics("lib.py", 0) == []


async def test_a_carried_finding_is_described_from_the_present_texts(editor):
    await begin(editor, CONFIRMED, TRAINS)
    Path("main.py").write_text("\n\n" + TRAINS)
    editor.type("lib.py", "\n" + CONFIRMED.replace("+= 1", "+= 25"))
    first = await editor.diagnostics("lib.py")
    assert first[0].message.endswith("(saved on line 6 of main.py)")
    assert await editor.refined("lib.py") == first


async def test_rapid_edits_never_lose_or_misplace_a_confirmed_finding(editor):
    await begin(editor, CONFIRMED, TRAINS)
    editor.published.clear()
    for blank_lines in range(1, 60):
        editor.type("lib.py", "\n" * blank_lines + CONFIRMED)
        await asyncio.sleep(0.26 if blank_lines % 20 == 0 else 0.002)
    await assert_ends_as_check(editor)
    assert all(
        lines_of(each.diagnostics) == [each.version + 1] for each in editor.history("lib.py")
    )


@pytest.mark.parametrize("caller", [None, "", "def f(", PASSES_DATA])
async def test_a_caller_that_changes_on_disk_during_an_edit(editor, caller):
    await begin(editor, CONFIRMED, TRAINS)
    editor.type("lib.py", "\n" + CONFIRMED)
    on_disk(editor, "main.py", caller)
    assert await editor.diagnostics("lib.py", 0) == []
    editor.type("lib.py", CONFIRMED)
    await assert_ends_as_check(editor)
    assert answers(editor, "lib.py") == [[]]


async def test_an_overruling_ends_with_its_caller(editor):
    await begin(editor, OVERRULED, PASSES_DATA)
    on_disk(editor, "main.py", None)
    await editor.diagnostics("lib.py", 1)
    editor.type("lib.py", "\n" + OVERRULED)
    await assert_ends_as_check(editor)
    assert answers(editor, "lib.py") == [[4]]


async def test_a_warning_that_a_caller_made_an_error_stays_one(editor):
    text = OVERRULED.replace("+= 1", "+= 1  # <")
    alone, refined = await begin(editor, text, START + "shift(x * 2).sum().backward()\n")
    assert alone[0].severity != refined[0].severity == types.DiagnosticSeverity.Error
    editor.type("lib.py", text + "\n")
    assert await editor.diagnostics("lib.py") == refined


async def test_a_flag_that_only_a_caller_makes_harmful(editor):
    text = "import torch\ndef shift():\n    return torch.nn.ReLU(inplace=True)  # <\n"
    await begin(editor, text, START + "shift()(torch.sigmoid(x)).sum().backward()\n")
    editor.type("lib.py", "\n" + text)
    assert lines_of(await editor.diagnostics("lib.py")) == [3]
    editor.type("lib.py", text.replace("inplace=True", ""))
    assert await editor.diagnostics("lib.py") == []


async def test_a_closed_file_leaves_nothing_behind(editor):
    await begin(editor, CONFIRMED, TRAINS)
    editor.close("lib.py")
    editor.published.clear()
    await begin(editor, CONFIRMED.replace("  # <", ""), "")
    assert not any(each.diagnostics for each in editor.history("lib.py"))


async def test_a_ruling_follows_its_cell(editor):
    Path("pyproject.toml").touch()
    cells = [OVERRULED, "def prepare():\n    return shift(torch.ones(3))\n"]
    notebook = Notebook(editor, cells)
    cell = notebook.cells[0]
    assert await editor.diagnostics(cell)
    assert await editor.refined(cell) == []
    editor.published.clear()
    notebook.insert(0, OTHER)
    await editor.refined(cell)
    for text in (OVERRULED + "def f(", OVERRULED + "def f(): ...", "\n" + OVERRULED):
        notebook.type(1, text)
        await editor.diagnostics(cell)
        await editor.refined(cell)
    notebook.delete(0)
    await editor.refined(cell)
    assert not any(each.diagnostics for each in editor.history(cell))
    notebook.delete(1)
    assert lines_of(await editor.diagnostics(cell, 1)) == [4]
    notebook.close()
