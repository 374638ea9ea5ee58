"""What a review says, where, and that committing it cures the program."""

import json
import os
from pathlib import Path

import pytest
from github_stand_in import PULL, REPO, TOKEN, git
from pulls import (
    BROKEN,
    GAP,
    GITHUB,
    GOOD,
    TRAIN,
    assert_cured_by,
    blocks,
    commit,
    commit_suggestions,
    failure,
    model,
    open_pull,
    review,
    review_in_a_process,
)
from support import PRELUDE, run_program, write

import autofix

UNHARMED = model("out = x * 2", GAP, "out += x")
SAVED_FAR_AWAY = model("out = torch.sigmoid(x)", GAP, "out += x")
STEP_TOO_EARLY = """\
layer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
layer(torch.randn(2)).sum().backward()
for loss in [layer(torch.randn(2)).sum()]:
    print(optimizer.step(), loss.backward())
"""
SHARED_SCORE = """\
g, d = nn.Linear(4, 4), nn.Linear(4, 1)
og, od = (torch.optim.SGD(m.parameters(), 0.1) for m in (g, d))
score = d(g(torch.randn(2, 4))).mean()
od.zero_grad()
score.backward(retain_graph=True)
od.step()
og.zero_grad()
(-score).backward()
og.step()
"""


def many(count, first=0):
    lines = "out = torch.sigmoid(x)", "out += x"
    return "".join(model(*lines, name=f"block{n}") for n in range(first, first + count))


def test_a_workflow_run_posts_a_suggestion_that_cures_the_program(github, tmp_path):
    open_pull()
    event = tmp_path / "event.json"
    event.write_text(json.dumps({"pull_request": {"number": 7}}))
    workflow = {"GITHUB_TOKEN": TOKEN, "GITHUB_REPOSITORY": REPO, "GITHUB_EVENT_PATH": str(event)}
    result = review_in_a_process("review", "--github", env=os.environ | workflow)
    assert (result.returncode, result.stderr) == (0, "")
    (posted,) = github.posts
    (comment,) = posted["comments"]
    assert (comment["path"], comment["line"]) == ("model.py", 6)
    assert "`model.py:5` `out = torch.sigmoid(x)`: `sigmoid` saves its result" in comment["body"]
    assert "verified" not in comment["body"] + posted["body"]
    assert git("status", "--porcelain", "--ignored") == ""
    assert_cured_by(posted)
    assert "brings in nothing" in review(*GITHUB).stdout
    assert len(github.posts) == 1


@pytest.mark.parametrize(
    "lines",
    [
        ["out = torch.sigmoid(x)", "out[0] = 1"],
        ["out = torch.sigmoid(x)", "out += (", "    x  # kept", ") + 1"],
        ["out = torch.sigmoid(x)", "s = '😀'; out += x"],
        ["out = torch.sigmoid(x)", "out += x; out = out.exp(); out += x"],
        ["out = torch.sigmoid(x)", "out[0] = 1", "out = out.exp()", "out *= 2"],
        ["out = torch.sigmoid(x)", "out += len('''", "```", "''') * x"],
    ],
    ids=["insertion", "long statement", "emoji", "two on a line", "two comments", "fence"],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_suggestions_give_the_very_file_that_apply_gives(github, lines, ending):
    def encoded(code):
        return (PRELUDE + code).replace("\n", ending).encode()

    open_pull({"model.py": encoded(GOOD)}, {"model.py": encoded(model(*lines))})
    review(*GITHUB)
    (posted,) = github.posts
    assert posted["comments"] and not blocks(posted["body"], "diff")
    autofix.apply(verify=False, cache=False)
    applied = Path("model.py").read_bytes()
    git("checkout", "--quiet", "model.py")
    assert_cured_by(posted)
    assert Path("model.py").read_bytes() == applied


def test_a_new_save_next_to_an_untouched_write_gets_a_suggestion(github):
    open_pull({"model.py": model("out = x * 2", "out += x")})
    review(*GITHUB)
    assert [comment["line"] for comment in github.reviews[0]["comments"]] == [6]
    assert_cured_by(github.reviews[0])


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ({"model.py": UNHARMED}, {"model.py": SAVED_FAR_AWAY}),
        (
            {
                "model.py": "from layers import act\n" + model("out = act(x)", "out += x"),
                "layers.py": "def act(x):\n    return x * 2\n",
            },
            {"layers.py": "def act(x):\n    return torch.sigmoid(x)\n"},
        ),
    ],
    ids=["outside the hunk", "in an untouched file"],
)
def test_a_fix_outside_the_diff_is_a_diff_in_the_body(github, base, head):
    open_pull(base, head)
    review(*GITHUB)
    (posted,) = github.posts
    assert posted["comments"] == []
    assert "`sigmoid` saves its result here" in posted["body"]
    assert_cured_by(posted)


def test_a_fix_in_several_places_is_a_diff_in_the_body(github):
    lines = ["h = x * 2", "a = h.sin()", "view = h[:2]", "c = x * 3", "b = h.cos()", "view += 1"]
    open_pull(head={"model.py": model(*lines, "out = a + b + c + h")})
    assert len(autofix.check(cache=False).findings[0].fix.edits) > 1
    review(*GITHUB)
    assert github.posts[0]["comments"] == []
    assert_cured_by(github.posts[0])


def test_each_repair_of_a_training_loop_is_a_diff_that_says_how_it_trains(github):
    open_pull(head={"main.py": SHARED_SCORE})
    review(*GITHUB)
    (finding,) = autofix.check(cache=False).findings
    (posted,) = github.posts
    repairs = [finding.fix, *finding.alternatives]
    assert not posted["comments"] and len(blocks(posted["body"], "diff")) == len(repairs) > 1
    assert all(each.training in posted["body"] for each in repairs)


def test_a_finding_with_no_fix_gets_advice_and_no_suggestion(github):
    open_pull(head={"main.py": STEP_TOO_EARLY})
    review(*GITHUB)
    (comment,) = github.reviews[0]["comments"]
    assert comment["line"] == 8
    assert "AF301" in comment["body"] and "Note: " in comment["body"]
    assert not blocks(comment["body"], "suggestion")


@pytest.mark.parametrize(
    "head",
    [
        {"README.md": b"Words.\n"},
        {"model.py": "# Moved down.\n\n" + BROKEN},
        {"model.py": model("out = torch.sigmoid(x)", "out += 2 * x")},
        {"model.py": model("out = torch.tanh(x)", "out += x")},
        {"model.py": model("out = torch.sigmoid(x)", "if x.dim():", "    out += x")},
        {"model.py": BROKEN.replace("block", "layer") + "block = layer\n"},
        {"model.py": None, "net.py": BROKEN, "main.py": TRAIN.replace("model", "net")},
        {"model.py": None, "net.py": BROKEN + "# Edited.\n"},
        {"model.py": "from blocks import block\n", "blocks.py": "import math\n" + GAP + BROKEN},
    ],
    ids=[
        "no code",
        "moved",
        "reworded",
        "other save",
        "indented",
        "function renamed",
        "file renamed",
        "renamed and edited",
        "moved to another file",
    ],
)
def test_an_old_finding_stays_out(github, head):
    open_pull({"model.py": BROKEN}, head)
    assert autofix.check(cache=False).findings
    review(*GITHUB)
    assert github.posts == []
    assert "brings in nothing" in review("review", "--base", "main").stdout


def test_a_copy_of_an_old_bug_is_new(github):
    old = ["out = torch.sigmoid(x)", "out += x"]
    copied = model("out = torch.tanh(x)", "out += x", "x = out", GAP, *old)
    open_pull({"model.py": model(GAP, *old)}, {"model.py": copied})
    review(*GITHUB)
    assert [comment["line"] for comment in github.reviews[0]["comments"]] == [6]
    assert "found 1 in-place write" in github.reviews[0]["body"]


def test_a_warning_that_becomes_an_error_is_new(github):
    open_pull({"main.py": "", "model.py": BROKEN}, {})
    assert [finding.severity for finding in autofix.check(cache=False).findings] == ["warning"]
    commit({"main.py": TRAIN})
    review(*GITHUB)
    assert "error AF102" in github.reviews[0]["body"]
    assert_cured_by(github.reviews[0])


def test_what_the_base_branch_did_since_is_not_the_pull_requests(github):
    open_pull({"model.py": BROKEN}, {"model.py": BROKEN + "# Edited.\n"})
    git("checkout", "--quiet", "main")
    commit({"model.py": GOOD})
    git("checkout", "--quiet", "feature")
    github.without_patch.add("model.py")
    review(*GITHUB)
    assert github.posts == []
    review("review", "--base", "main")


def test_a_rerun_posts_only_what_is_new_even_after_lines_and_files_move(github):
    open_pull({"far.py": UNHARMED}, {"model.py": BROKEN, "far.py": SAVED_FAR_AWAY})
    review(*GITHUB)
    assert "nothing was posted" in review(*GITHUB).stdout
    commit({"model.py": "\n\n" + BROKEN, "far.py": None, "away.py": "\n" + SAVED_FAR_AWAY})
    review(*GITHUB)
    assert len(github.posts) == 1
    commit({"model.py": many(1) + BROKEN})
    review(*GITHUB)
    assert [comment["line"] for comment in github.posts[1]["comments"]] == [6]
    assert "away.py" not in github.posts[1]["body"]


def test_a_rerun_tells_a_new_write_from_a_posted_one_with_the_same_text(github):
    open_pull()
    review(*GITHUB)
    lines = ["out = torch.tanh(x)", "out += x", "out = torch.sigmoid(out)", "out += x"]
    commit({"model.py": model(*lines)})
    review(*GITHUB)
    (comment,) = github.posts[1]["comments"]
    assert "`tanh` saves" in comment["body"]


def test_files_and_earlier_reviews_are_read_to_the_last_page(github):
    open_pull(head={"model.py": BROKEN} | {f"a{n}.py": f"n = {n}\n" for n in range(4)})
    github.page_size = 2
    github.reviews += [{"body": None}, {"body": "Fine."}]
    github.comments += [{"body": "Why?"}] * 3
    review(*GITHUB)
    review(*GITHUB)
    assert len(github.posts) == 1
    assert_cured_by(github.posts[0])


def test_a_comment_on_a_renamed_file_has_its_new_name(github):
    head = {"model.py": None, "my net/é.py": GAP + BROKEN}
    open_pull({"model.py": GAP + GOOD}, head)
    assert "renamed" in {file["status"] for file in github.files()}
    review(*GITHUB)
    assert github.reviews[0]["comments"][0]["path"] == "my net/é.py"


@pytest.mark.parametrize("has_patch", [True, False], ids=["patch", "no patch"])
@pytest.mark.parametrize("depth", [1, 9], ids=["shallow", "full"])
def test_the_base_is_found_without_history_or_patch(
    github, tmp_path, monkeypatch, depth, has_patch
):
    open_pull({"model.py": many(1) + GOOD}, {"model.py": many(1) + BROKEN})
    github.without_patch = set() if has_patch else {"model.py"}
    git("clone", "--quiet", f"--depth={depth}", Path.cwd().as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    review(*GITHUB)
    (posted,) = github.posts
    assert "found 1 in-place write" in posted["body"]
    assert len(posted["comments"]) == has_patch
    assert any("/contents/" in path for _, path in github.requests) == (
        depth == 1 and not has_patch
    )
    assert_cured_by(posted)


def test_a_review_admits_a_base_that_it_could_not_get(github, tmp_path, monkeypatch):
    open_pull()
    github.without_patch.add("model.py")
    github.fail("GET", "/contents/model.py", 404, "Not Found")
    git("clone", "--quiet", "--depth=1", Path.cwd().as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    review(*GITHUB)
    assert "earlier version of `model.py` is out of reach" in github.reviews[0]["body"]


def test_files_past_githubs_cap_come_from_git(github, tmp_path, monkeypatch):
    open_pull(head={"a.py": "", "model.py": BROKEN})
    github.max_files = 1
    git("clone", "--quiet", "--depth=1", Path.cwd().as_uri(), str(tmp_path / "clone"))
    review(*GITHUB)
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path / "clone")
        assert "lists only 1 of the 2 changed files" in failure(*GITHUB)
    assert_cured_by(github.posts[0])


def test_findings_past_the_cap_on_comments_are_in_the_body(github):
    open_pull(head={"many.py": many(33)})
    review(*GITHUB)
    (posted,) = github.posts
    assert (len(posted["comments"]), len(blocks(posted["body"], "diff"))) == (30, 3)
    review(*GITHUB)
    assert len(github.posts) == 1


def test_a_fix_too_large_for_a_comment_leaves_the_finding(github):
    open_pull(head={"model.py": model("out = torch.sigmoid(x)", f"out += x  # {'é' * 70_000}")})
    review(*GITHUB)
    (posted,) = github.posts
    assert github.reviews and posted["comments"] == []
    assert "`model.py:6` **error AF102**" in posted["body"]


def test_findings_that_a_full_body_leaves_out_come_with_the_next_run(github, monkeypatch):
    monkeypatch.setattr("autofix.review.comments.MAX_BODY_BYTES", 1500)
    monkeypatch.setattr("autofix.review.comments.MAX_COMMENTS", 0)
    open_pull(head={"many.py": many(12)})
    for _ in range(3):
        review(*GITHUB)
    first, second = (each["body"] for each in github.reviews)
    assert "no room for" in first and len(first) < 1700
    assert all((first + second).count(f"`many.py:{n * 4 + 6}` **") == 1 for n in range(12))


def test_bytes_that_a_comment_cannot_carry_get_no_suggestion(github):
    code = "# coding: latin-1\n" + PRELUDE + model("out = torch.sigmoid(x)", "out += x  # é")
    open_pull(head={"model.py": code.encode("latin-1")})
    review(*GITHUB)
    assert github.reviews[0]["comments"] == [] and "AF102" in github.reviews[0]["body"]


def test_a_notebook_finding_is_in_the_body_by_cell(github):
    cells = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": 1, "source": text}
        for text in (PRELUDE, BROKEN)
    ]
    notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    open_pull(head={"n.ipynb": json.dumps(notebook, indent=1).encode()})
    review(*GITHUB)
    (posted,) = github.reviews
    assert posted["comments"] == [] and "`n.ipynb:cell 2:3`" in posted["body"]
    assert "+    out = out + x\n" in blocks(posted["body"], "diff")[0]
    annotation = review("review", "--base", "main", "--output-format", "github").stdout
    review("review", "--base", "main", "--strict", status=1)
    assert "file=n.ipynb,line=1,endLine=1::cell 2, line 3: " in annotation


def test_the_head_is_reviewed_whatever_is_checked_out(github):
    open_pull()
    git("checkout", "--quiet", "main")
    commit({"model.py": "# Two more\n# lines.\n" + GOOD})
    git("checkout", "--quiet", "--detach")
    git("merge", "--quiet", "--no-edit", "feature")
    write("model.py", "\n" * 9 + BROKEN)
    review(*GITHUB)
    git("checkout", "--quiet", "--force", "feature")
    assert github.reviews[0]["comments"][0]["line"] == 6
    assert_cured_by(github.reviews[0])


def test_a_checkout_without_the_head_is_an_error(github, tmp_path, monkeypatch):
    open_pull()
    git("clone", "--quiet", ".", str(tmp_path / "clone"))
    commit({"model.py": "\n" + BROKEN})
    monkeypatch.chdir(tmp_path / "clone")
    assert f"lacks the pull request's head, {github.git('rev-parse', 'feature')[:40]}" in failure(
        *GITHUB
    )
    assert github.requests == [("GET", PULL)]


def test_settings_and_noqa_apply(github):
    silenced = model("out = torch.sigmoid(x)", "out += x  # noqa: AF102")
    settings = b'[tool.autofix]\nextend-exclude = ["vendor"]\n'
    open_pull(head={"model.py": silenced, "vendor/net.py": BROKEN, "pyproject.toml": settings})
    review(*GITHUB)
    assert github.posts == []
    commit({"pyproject.toml": b"[tool.autofix]\nselect = 3\n"})
    assert failure(*GITHUB).startswith("error: pyproject.toml: ")


def test_a_changed_file_that_does_not_parse_does_not_stop_the_review(github):
    open_pull({"old.py": "x += (\n"}, {"model.py": BROKEN, "new.py": "y += [\n"})
    result = review(*GITHUB)
    assert result.stderr.startswith("error: new.py: line 4") and "old.py" not in result.stderr
    assert len(github.reviews) == 1


def test_verify_adds_the_verdict_even_beside_an_old_bug(github, shared_worker):
    old = ["out = torch.exp(x)", "out *= 2"]
    head = model(*old, "out = torch.sigmoid(out)", "out += x")
    open_pull({"model.py": model(*old)}, {"model.py": head})
    review(*GITHUB, "--verify")
    (comment,) = github.reviews[0]["comments"]
    assert "Gradient check: verified: the original fails" in comment["body"]
    assert blocks(comment["body"], "suggestion") == ["    out = out + x\n"]


def test_a_refuted_fix_is_not_suggested(github, monkeypatch):
    from autofix.findings import Verification
    from autofix.verify.verdict import Verdict

    verdict = Verdict(Verification(status="refuted", reason=f"{TOKEN} @someone differs"))
    monkeypatch.setattr("autofix.verify.client.Worker.verify", lambda self, job: verdict)
    open_pull()
    review(*GITHUB, "--verify")
    (comment,) = github.reviews[0]["comments"]
    assert "Gradient check: refuted" in comment["body"] and "```" not in comment["body"]
    assert TOKEN not in comment["body"] and "@someone" not in comment["body"]


def test_base_and_dry_run_print_what_would_be_posted(github):
    open_pull({"far.py": UNHARMED}, {"model.py": BROKEN, "far.py": SAVED_FAR_AWAY})
    local = review_in_a_process("review", "--base", "main")
    assert (local.returncode, local.stderr, github.requests) == (1, "", [])
    assert review(*GITHUB, "--dry-run").stdout == local.stdout
    assert github.posts == []
    review(*GITHUB)
    (posted,) = github.reviews
    for each in (posted, *posted["comments"]):
        assert each["body"].rpartition("\n\n<!--")[0] in local.stdout
    commit_suggestions(posted)
    review("review", "--base", "main")
    assert run_program()["x"].grad is not None


def test_base_sees_work_that_is_not_committed_from_any_folder(monkeypatch):
    open_pull({"old.py": many(1)}, {})
    write("model.py", BROKEN)
    monkeypatch.chdir(write("new/net.py", many(1, first=1)).parent)
    text = review("review", "--base", "main", status=1).stdout
    assert "--- model.py:6" in text and "--- new/net.py:6" in text
    printed = review("review", "--base", "main", "--output-format", "json", status=1).stdout
    assert sorted(each["path"] for each in json.loads(printed)["findings"]) == [
        "../model.py",
        "net.py",
    ]
    review("review", "--base", "main", "--output-format", "rdjson", "-o", "out.json", status=1)
    assert len(json.loads(Path("out.json").read_text())["diagnostics"]) == 2


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "give either --github"),
        (["--github", "--base", "main"], "give either --github"),
        (["--base", "nowhere"], "no commit called nowhere"),
        (["--base", "--output=x"], "no commit called --output=x"),
        (["--base", "main", "--pr", "7"], "go with --github"),
        (["--github", "--pr", "7"], "--repo OWNER/NAME"),
        (["--github", "--pr", "7", "--repo", "a/../b"], "OWNER/NAME"),
        (["--github", "--repo", REPO], "--pr N"),
        (["--github", "--repo", REPO, "--pr", "8"], "pull request 8 of OWNER/models: GitHub answ"),
    ],
)
def test_wrong_usage_is_one_line(arguments, reason):
    open_pull()
    assert reason in failure("review", *arguments)


def test_outside_a_repository_is_one_line(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    assert "not a git repository" in failure("review", "--base", "main")
