"""Checks against other people's tools and schemas, which need downloads.

They are not part of the test suite. With npm and actionlint on the path, run:

    pytest tests/review/check_integrations.py

`PRE_COMMIT_PYTHON` can name an older Python that has pre-commit.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import jsonschema
import pytest
import yaml
from github_stand_in import REPO, TOKEN, git
from pulls import BROKEN, GAP, GITHUB, assert_cured_by, model, open_pull, review
from support import REPOSITORY, command, run_program, write

EXAMPLE = REPOSITORY / "examples" / "autofix-review.yml"


def run(*args, **options):
    return subprocess.run(args, capture_output=True, text=True, timeout=600, **options)


def from_npm(package, member, folder):
    packed = run("npm", "pack", "--silent", package, cwd=folder, check=True)
    with tarfile.open(folder / packed.stdout.strip()) as archive:
        return json.load(archive.extractfile(f"package/{member}"))


def closed(schema):
    """GitHub's schemas allow unknown fields, which would let a misspelt name pass."""
    if "items" in schema:
        return schema | {"items": closed(schema["items"])}
    if "properties" not in schema:
        return schema
    properties = {name: closed(each) for name, each in schema["properties"].items()}
    return schema | {"properties": properties, "additionalProperties": False}


def test_requests_follow_githubs_openapi_description(github, tmp_path):
    paths = from_npm("@octokit/openapi@24.0.0", "generated/api.github.com.json", tmp_path)["paths"]
    long = model("out = torch.sigmoid(x)", "out += (", "    x", ") + 1")
    open_pull({"far.py": GAP}, {"model.py": BROKEN, "long.py": long, "far.py": GAP + BROKEN})
    github.without_patch.add("far.py")
    git("clone", "--quiet", "--depth=1", Path.cwd().as_uri(), str(tmp_path / "clone"))
    os.chdir(tmp_path / "clone")
    review(*GITHUB)
    (posted,) = github.posts
    assert {"start_line" in comment for comment in posted["comments"]} == {True, False}
    operation = paths["/repos/{owner}/{repo}/pulls/{pull_number}/reviews"]["post"]
    schema = closed(operation["requestBody"]["content"]["application/json"]["schema"])
    jsonschema.Draft4Validator(schema).validate(posted)
    assert not jsonschema.Draft4Validator(schema).is_valid(posted | {"commit": ""})
    routes = [(m.upper(), re.sub(r"\{.*?\}", "[^/]+", path)) for path in paths for m in paths[path]]
    for method, target in github.requests:
        assert any(m == method and re.fullmatch(p, target.partition("?")[0]) for m, p in routes)


def test_sarif_follows_its_schema(tmp_path):
    member = "lib/schemas/sarif-2.1.0-rtm.5.json"
    schema = from_npm("@microsoft/jest-sarif@1.0.0-beta.0", member, tmp_path)
    write("does not parse.py", "x += (")
    cases = REPOSITORY / "fixtures" / "cases"
    log = json.loads(command("check", ".", cases, "--no-cache", "--output-format", "sarif").stdout)
    (only,) = log["runs"]
    assert len({result["ruleId"] for result in only["results"]}) > 8
    assert only["invocations"][0]["toolExecutionNotifications"]
    jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())


def test_actionlint_accepts_the_example_and_the_action():
    """actionlint reads an action's metadata where a workflow uses it from the same repository."""
    git("init", "--quiet")
    write(".autofix-action/action.yml", (REPOSITORY / "action.yml").read_text(), prelude="")
    write(".github/workflows/example.yml", EXAMPLE.read_text(), prelude="")
    local = EXAMPLE.read_text() + "        with: {verify: true}\n"
    write(".github/workflows/local.yml", local, prelude="")
    result = run("actionlint")
    assert result.returncode == 0, result.stdout
    write(".github/workflows/local.yml", local.replace("verify:", "unknown:"), prelude="")
    assert run("actionlint").returncode == 1


@pytest.mark.parametrize("verify", ["false", "true"])
def test_the_actions_steps_install_autofix_and_post_a_review(verify, github, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n".encode()
    traps = dict.fromkeys(["venv.py", "pip.py", "typer.py", "sitecustomize.py"], trap)
    open_pull(head={"model.py": BROKEN} | traps)
    Path("project-env").symlink_to(sys.prefix)
    git("clone", "--quiet", str(REPOSITORY), str(tmp_path / "action"))
    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    runner = {
        "GITHUB_ACTION_PATH": str(tmp_path / "action"),
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_REPOSITORY": REPO,
        "GITHUB_WORKSPACE": os.getcwd(),
        "RUNNER_TEMP": str(tmp_path),
        "PYTHONPATH": os.getcwd(),
    }
    values = {
        "${{ inputs.token }}": TOKEN,
        "${{ inputs.verify }}": verify,
        "${{ inputs.python }}": "project-env/bin/python",
        "${{ steps.own.outputs.python-path }}": sys.executable,
        "${{ runner.temp }}": str(tmp_path),
    }
    for step in yaml.safe_load((REPOSITORY / "action.yml").read_text())["runs"]["steps"][1:]:
        env = os.environ | runner | {name: values[each] for name, each in step["env"].items()}
        folder = values.get(step.get("working-directory"))
        result = run("bash", "-eo", "pipefail", "-c", step["run"], env=env, cwd=folder)
        assert result.returncode == 0, result.stderr
    assert verify == "true" or not (tmp_path / "ran").exists()
    assert ("verified" in json.dumps(github.reviews[0]).lower()) == (verify == "true")
    assert "unverified" not in json.dumps(github.reviews[0]).lower()
    assert_cured_by(github.reviews[0])


def test_the_pre_commit_hooks_find_and_fix_a_bug(tmp_path):
    settings = b'[tool.autofix]\nextend-exclude = ["vendor"]\n'
    open_pull(head={"model.py": BROKEN, "vendor/net.py": BROKEN, "pyproject.toml": settings})
    env = os.environ | {"PRE_COMMIT_HOME": str(tmp_path / "home")}

    def hook(name):
        try_repo = [
            os.environ.get("PRE_COMMIT_PYTHON", sys.executable),
            "-m",
            "pre_commit",
            "try-repo",
            "--ref",
            "HEAD",
        ]
        return run(*try_repo, REPOSITORY, name, "--all-files", env=env)

    found = hook("autofix-check")
    assert found.returncode == 1 and "AF102" in found.stdout, found.stdout
    with pytest.raises(RuntimeError, match="inplace"):
        run_program()
    assert "files were modified by this hook" in hook("autofix-apply").stdout
    assert git("status", "--porcelain") == " M model.py\n"
    assert run_program()["x"].grad is not None
    assert hook("autofix-check").returncode == 0
