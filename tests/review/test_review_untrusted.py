"""A pull request's code is not run, its settings start nothing, and its text stays text."""

import json
import os
import re
from pathlib import Path

import pytest
from github_stand_in import TOKEN, git
from hypothesis import given, settings
from hypothesis import strategies as st
from pulls import (
    BROKEN,
    GITHUB,
    blocks,
    commit,
    failure,
    model,
    open_pull,
    review,
    review_in_a_process,
)
from support import write

from autofix.review.changes import is_read, unpatched
from autofix.review.git import Repository
from autofix.review.interpreter import environment_for
from autofix.review.markdown import code, prose

CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)")


def test_no_code_runs_without_verify(github, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    names = ["httpx.py", "libcst.py", "sitecustomize.py", "conftest.py", "setup.py"]
    open_pull(head={"model.py": trap + BROKEN} | {name: trap.encode() for name in names})
    result = review_in_a_process(*GITHUB, env=os.environ | {"GITHUB_TOKEN": TOKEN})
    assert not (tmp_path / "ran").exists()
    assert (result.returncode, len(github.reviews)) == (0, 1)


def test_the_author_of_a_fork_cannot_hide_a_finding_behind_its_marker(github):
    github.fork = True
    open_pull()
    review(*GITHUB)
    for each in (*github.reviews, *github.comments):
        each["user"] = {"login": "author"}
    review(*GITHUB)
    review(*GITHUB)
    assert len(github.reviews) == 2


def test_verify_runs_neither_the_settings_program_nor_with_the_token(github, tmp_path):
    program = tmp_path / "python"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path / 'ran'}\n")
    program.chmod(0o755)
    table = f'[tool.autofix]\npython = "{program}"\nbaseline = "../gone.json"\nexamples = 3\n'
    check = "assert 'GITHUB_TOKEN' not in os.environ"
    head = "import os\n" + model(check, "out = torch.sigmoid(x)", "out += x")
    open_pull(head={"model.py": head, "pyproject.toml": table.encode()})
    review(*GITHUB, "--verify")
    assert not (tmp_path / "ran").exists()
    assert re.search(r": verified: .*3 examples, running your code as", github.comments[0]["body"])


@pytest.mark.parametrize("arguments", [GITHUB, ["review", "--base", "main"]])
@pytest.mark.parametrize("event", ["pull_request_target", "workflow_run"])
def test_verify_is_refused_where_a_fork_meets_secrets(github, monkeypatch, arguments, event):
    open_pull()
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    assert f"refused under {event}" in failure(*arguments, "--verify")
    assert github.requests == []
    review(*GITHUB)
    assert len(github.reviews) == 1


def test_a_link_to_a_file_elsewhere_is_not_read(github, tmp_path):
    open_pull(head={})
    Path("link.py").symlink_to(write(tmp_path / "private.py", BROKEN))
    commit({})
    review(*GITHUB)
    review("review", "--base", "main")
    assert github.posts == []


@pytest.mark.parametrize("path", ["../a.py", "/a.py", "a/../../b.py", ".git/a.py", "a\\..\\b.py"])
def test_no_path_leaves_the_scratch_folder(path):
    assert not is_read(path)


def test_code_and_names_stay_text(github):
    lines = ["out = torch.sigmoid(x)  # ` @someone <b>", "out += len('` @everyone [a](b)') * x"]
    open_pull(head={"`@team` <i>.py": model(*lines)})
    github.without_patch.add("`@team` <i>.py")
    review(*GITHUB)
    body = github.reviews[0]["body"]
    (patch,) = blocks(body, "diff")
    outside = CODE_SPAN.sub("", body.replace(f"```diff\n{patch}```", ""))
    assert not re.search(r"@\w|(?<!\\)[<\[](?!!-- autofix)", outside)
    assert "@everyone" in patch


@pytest.mark.parametrize("output_format", [None, "full", "concise", "json", "sarif"])
def test_the_log_gets_no_workflow_command(output_format):
    lines = [
        "out = torch.sigmoid(x)",
        "out += x * len('''##[error]",
        "::stop-commands::a",
        "''') + 1",
    ]
    open_pull(head={"model.py": model(*lines), "::error::.py": BROKEN, "##[error].py": "x += ("})
    options = ["--output-format", output_format] if output_format else []
    result = review(*GITHUB, "--dry-run", *options)
    assert "AF102" in result.stdout
    assert not re.search(r"(?m)^\s*::|##\[", result.output)
    if output_format == "json":
        assert "##[error]" in json.loads(result.stdout)["findings"][-1]["message"]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["`", "``", "@a", "#1", "\\", "<b>", "\n", " ", "[x](y)", "a://"])))
def test_markdown_is_inert_whatever_the_text(pieces):
    for rendered in (prose("".join(pieces)), code("".join(pieces))):
        outside = re.sub(r"\\[^`]", "", CODE_SPAN.sub("", rendered))
        assert not re.search(r"[`\\<\[\n]|@\w|#\d|://", outside)


_FILES = st.lists(st.sampled_from([b"a\n", b"b\r\n", b"\n", b"@@ -1 +1 @@\n", b"-\n", b"\\\n"]))


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(_FILES, _FILES, st.booleans())
def test_a_patch_is_undone(before, after, unfinished):
    before, after = b"".join([*before, b"old\n"]), b"".join(after) + b"end" * unfinished
    git("init", "--quiet")
    Path("file").write_bytes(before)
    git("add", "file")
    Path("file").write_bytes(after)
    patch = "".join(git("diff", "--unified=1").partition("\n@@")[1:]).strip("\n").encode()
    assert unpatched(after, patch) == before
    if after:
        assert unpatched(b"other\n" * 99, patch) is None


@pytest.mark.parametrize("folder", [".venv", "venv"])
def test_a_committed_environment_is_not_chosen(folder, monkeypatch):
    for name in ("AUTOFIX_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    git("init", "--quiet")
    python = write(f"{folder}/bin/python", "", prelude="")
    write(f"{folder}/pyvenv.cfg", "version = 3.9.1", prelude="")
    write(f"{folder}/lib/python3.9/site-packages/torch/version.py", "__version__ = '2.1'", "")
    assert environment_for(Repository(), None).python == str(python)
    git("add", "--force", folder)
    assert environment_for(Repository(), None).python != str(python)
