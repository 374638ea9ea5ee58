"""A review reads all of a change, or says what it could not read."""

import json
from pathlib import Path

import pytest
from github_stand_in import git
from pulls import BROKEN, GITHUB, GOOD, commit, model, open_pull, review

from autofix.review.git import Repository

LOCAL = ["review", "--base", "main"]
USER = "from vendor.layers import block\ndef head(x):\n    y = block(x)\n{}    return y\n"


def vendored(project, monkeypatch, *versions):
    """A repository beside the project, with a commit for each version of its one file."""
    library = project.with_name("library")
    library.mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(library)
        git("init", "--quiet")
        for version in versions:
            commit({"layers.py": version})
    git("init", "--quiet", "--initial-branch", "main")
    git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(library), "vendor")


def new_findings():
    printed = review(*LOCAL, "--strict", "--output-format", "json", status=1).stdout
    return [each["path"] for each in json.loads(printed)["findings"]]


@pytest.mark.parametrize(("arguments", "status"), [(LOCAL, 2), (GITHUB, 0)])
def test_a_changed_file_that_does_not_parse_is_not_clean(arguments, status):
    open_pull(head={"model.py": BROKEN + "def ("})
    result = review(*arguments, status=status)
    assert result.stdout == "No findings, but 1 changed file could not be read.\n"
    assert "error: model.py: line" in result.stderr


def test_a_review_with_findings_names_what_it_could_not_read():
    open_pull(head={"model.py": BROKEN, "old.py": "print 'a'\n"})
    assert "Not checked: old.py" in review(*GITHUB, "--dry-run").stdout


def test_a_file_outside_a_sparse_checkout_is_read_from_git():
    open_pull(base={"nets/deep.py": GOOD}, head={"nets/deep.py": BROKEN})
    git("sparse-checkout", "set", "docs")
    assert not Path("nets/deep.py").exists()
    assert new_findings() == ["nets/deep.py"]


def test_a_save_in_a_submodule_is_seen(project, monkeypatch):
    vendored(project, monkeypatch, GOOD)
    open_pull(base={"head.py": USER.format("")}, head={"head.py": USER.format("    y += 1\n")})
    assert new_findings() == ["head.py"]
    assert "`y += 1` overwrites" in review(*GITHUB, "--dry-run").stdout
    git("submodule", "--quiet", "deinit", "vendor")
    for arguments in (LOCAL, GITHUB):
        result = review(*arguments)
        assert result.stdout == "No findings, but 1 submodule could not be read.\n"
        assert "vendor: the submodule is not checked out" in result.stderr


def test_a_newer_submodule_can_break_an_untouched_write(project, monkeypatch):
    vendored(project, monkeypatch, model("out = x + 1"), GOOD)
    git("-C", "vendor", "checkout", "--quiet", "HEAD~")
    open_pull(base={"head.py": USER.format("    y += 1\n")}, head={})
    git("-C", "vendor", "checkout", "--quiet", "-")
    commit({})
    assert new_findings() == ["head.py"]
    assert "`y += 1` overwrites" in review(*GITHUB, "--dry-run").stdout


def test_configs_are_copied_and_data_is_not():
    files = {"net.yaml": b"a: 1\n", "net.json": b"{}", "data.json": b" " * 2_000_000}
    open_pull(head=files | {"._model.py": b"\0"})
    checkout = Repository()
    for tree in (checkout.since("main").head, checkout.tree("HEAD")):
        assert sorted(tree) == ["main.py", "model.py", "net.json", "net.yaml"]
    assert "brings in nothing" in review(*GITHUB).stdout


def test_a_merge_under_way_does_not_blame_the_branch_for_the_base():
    open_pull(head={"own.py": BROKEN.replace("block", "own")})
    git("checkout", "--quiet", "main")
    commit({"model.py": BROKEN})
    git("checkout", "--quiet", "feature")
    git("merge", "--quiet", "--no-commit", "--no-ff", "main")
    assert new_findings() == ["own.py"]
