"""The manual is true: its examples are run, and its lists are those of the code."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual_pages import PAGES, blocks, commands, page
from support import FIXTURES, REPOSITORY, command
from usage_support import cli, found, save

from autofix.config.values import KEYS
from autofix.source.discovery import EXCLUDED_FOLDERS
from autofix.tracebacks.failure import failure_in

README = REPOSITORY / "README.md"
DOCS = sorted((REPOSITORY / "docs").glob("*.md"))


@pytest.fixture
def demo(project):
    shutil.copytree(FIXTURES / "demo", project, dirs_exist_ok=True)


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_run_and_print_what_is_shown(name, demo, shared_worker):
    """check_install.py runs them in a shell, with those that need one."""
    for line, shown in commands(page(name)):
        program, *arguments = shlex.split(line, comments=True)
        if program == "autofix" and not {"<", "--install-completion"} & set(arguments):
            result = cli(*arguments)
            assert result.exit_code in (0, 1), line
            assert shown in (None, result.stdout)


def test_the_python_example(demo, capsys):
    exec(*blocks(page("getting-started"), "python"))
    printed = capsys.readouterr().out
    assert printed.startswith("model.py 12 `out += x` overwrites")
    assert "+        out = out + x" in printed


def test_the_settings_page_has_every_key_and_a_table_that_works(demo):
    text = page("configuration")
    assert re.findall(r"(?m)^\| `([a-z-]+)` \| [^|]+ \| [^|]+ \|$", text) == list(KEYS)
    assert set(re.search(r"usual folders are `(.*?)`", text, re.S)[1].split()) == EXCLUDED_FOLDERS
    save("pyproject.toml", blocks(text, "toml")[0])
    save("tests/test_a.py")
    save("experiments/2019_a/run.py")
    assert found() == ["model.py AF102"]


def test_a_rule_from_another_package(demo, tmp_path):
    text = page("configuration")
    entry = blocks(text, "toml")[-1].splitlines()[1].replace('"', "")
    save(tmp_path / "site/team_rules.py", *blocks(text, "python"))
    save(tmp_path / "site/team-1.dist-info/METADATA", "Name: team\nVersion: 1\n")
    save(tmp_path / "site/team-1.dist-info/entry_points.txt", f"[autofix.rules]\n{entry}\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = command("apply", "--no-verify", "--select", "AF901", env=environment)
    assert "error[AF901]" in result.stdout
    assert "out = out + x" in Path("model.py").read_text()


def test_the_readme_shows_real_output(demo, shared_worker):
    line, shown = next(each for each in commands(README.read_text(encoding="utf-8")) if each[1])
    script, _, fix = line.partition(" 2>&1 | autofix ")
    log = subprocess.run([sys.executable, *script.split()[1:]], capture_output=True).stderr
    assert cli(*fix.split(), stdin=log).stdout == shown


def test_the_readme_names_errors_that_are_understood():
    section = README.read_text(encoding="utf-8").partition("## The errors")[2].partition("\n## ")[0]
    errors = re.findall(r"(?m)^- `(.*?)`", section)
    assert len(errors) >= 5 and [each for each in errors if failure_in(each) is None] == []


def test_the_architecture_page_names_files_that_exist():
    named = re.findall(r"`(\w[\w/]*(?:/|\.py))`", page("architecture"))
    folders = REPOSITORY, REPOSITORY / "autofix"
    assert [each for each in named if not any((top / each).exists() for top in folders)] == []


@pytest.mark.parametrize(
    "path", [*sorted(REPOSITORY.glob("*.md")), *DOCS], ids=lambda path: path.name
)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text("utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*\]\(docs/(.*?)\)", README.read_text(encoding="utf-8"))
    assert sorted(listed) == [path.name for path in DOCS]
