"""`[tool.autofix]`, and the flags that override it."""

import os
import sys
import venv

import pytest
from support import FIXTURES
from usage_support import BROKEN, FIXED, INDEXED, cli, configure, found, report, save

import autofix
from autofix.config.settings import load_settings
from autofix.portable.protocol import Allowance
from autofix.verify.client import Worker
from autofix.verify.verdict import unverified

BOTH = ["a.py AF101", "pkg/b.py AF102"]


@pytest.mark.parametrize(
    ("table", "flags", "expected"),
    [
        ("", "", BOTH),
        ('select = ["AF101"]', "", BOTH[:1]),
        ('select = ["augmented-assignment"]', "", BOTH[1:]),
        ('select = ["ALL"]\nignore = ["af101"]', "", BOTH[1:]),
        ('select = ["AF101"]\nignore = ["AF1"]', "", BOTH[:1]),
        ('select = ["AF101"]\nignore = ["AF101"]', "", []),
        ('select = ["AF101"]', "--select AF102", BOTH[1:]),
        ('ignore = ["AF101"]', "--select AF101,AF102", BOTH),
        ('ignore = ["AF101"]', "--ignore AF102", []),
        ("", "--ignore AF101 --ignore AF102", []),
        ('per-file-ignores = {"b.py" = ["AF1"]}', "", BOTH[:1]),
        ('per-file-ignores = {"pkg" = ["ALL"]}', "", BOTH[:1]),
        ('per-file-ignores = {"**/*.py" = ["AF101"]}', "", BOTH[1:]),
        ("", "--per-file-ignores pkg/*:AF102", BOTH[:1]),
        ('extend-exclude = ["pkg/"]', "", BOTH[:1]),
        ('extend-exclude = ["./a.py"]', "", BOTH[1:]),
        ('extend-exclude = ["./b.py"]', "", BOTH),
        ('extend-exclude = ["pkg/**"]', "--extend-exclude a.*", []),
        ('exclude = ["pkg"]', "", ["a.py AF101", "dist/c.py AF102"]),
        ('exclude = ["pkg"]', "--exclude dist,a.py", BOTH[1:]),
        ('exclude = ["pkg"]', "pkg/b.py", BOTH[1:]),
        ('exclude = ["pkg"]', "pkg/b.py --force-exclude", []),
        ('exclude = ["pkg"]\nforce-exclude = true', "pkg", []),
        ('exclude = ["pkg"]\nforce-exclude = true', "pkg --no-force-exclude", BOTH[1:]),
        ("", "dist/c.py a.py --force-exclude", BOTH[:1]),
    ],
)
def test_what_is_reported(table, flags, expected):
    configure(table)
    save("a.py", INDEXED)
    save("pkg/b.py")
    save("dist/c.py")
    assert found(*flags.split()) == expected


def test_apply_leaves_what_is_ignored_and_the_cache_follows_the_settings():
    ignored, other = save("a.py", INDEXED), save("b.py")
    assert len(found()) == 2
    configure('ignore = ["AF101"]')
    assert cli("apply", "--no-verify").exit_code == 0
    assert (ignored.read_text(), other.read_text()) == (INDEXED, FIXED)


def test_the_nearest_table_wins_from_any_working_folder(monkeypatch, project):
    configure('ignore = ["AF102"]\nextend-exclude = ["plain/old.py"]')
    configure('ignore = ["AF101"]', "own")
    save("plain/pyproject.toml", "[tool.ruff]\n")
    save("template/pyproject.toml", "{{ not toml }}")
    for folder in ("own", "plain"):
        save(f"{folder}/a.py", INDEXED)
        save(f"{folder}/b.py")
    save("plain/old.py", INDEXED)
    assert found() == ["own/b.py AF102", "plain/a.py AF101"]
    monkeypatch.chdir(project / "plain")
    assert found() == ["a.py AF101"]


def test_excluded_code_still_counts_as_a_caller():
    configure('exclude = ["scripts"]')
    save("layers.py", "def double(t):\n    t *= 2\n    return t\n")
    save("scripts/train.py", BROKEN.replace("y += 1", "from layers import double\ndouble(y)"))
    assert found() == ["layers.py AF102"]


def test_a_project_in_a_folder_with_an_excluded_or_odd_name():
    configure('extend-exclude = ["old/*.py"]\nforce-exclude = true', "venv/run [1]")
    save("venv/run [1]/old/a.py")
    save("venv/run [1]/b.py")
    assert found("venv/run [1]") == ["venv/run [1]/b.py AF102"]
    settings = load_settings("venv/run [1]")
    assert settings.excludes("venv/run [1]/old/a.py")
    assert not settings.excludes("venv/run [1]/b.py")


@pytest.mark.parametrize(
    ("table", "flags", "severities", "status"),
    [
        ("", [], ["warning"], 0),
        ('target-torch = "1.10.2"', [], ["error"], 1),
        ('target-torch = "1.11"', [], [], 0),
        ('target-torch = "2.4"', ["--target-torch", "1.4"], ["error"], 1),
    ],
)
def test_the_targeted_release_decides_on_old_release_findings(table, flags, severities, status):
    configure(table)
    save("main.py", (FIXTURES / "cases/seed-004-capsule-routing/input/main.py").read_bytes())
    assert [each["severity"] for each in report("check", *flags)["findings"]] == severities
    assert cli("check", *flags).exit_code == status


def test_the_budget_reaches_verification(monkeypatch):
    budgets = []
    monkeypatch.setattr(Worker, "verify", lambda _, j: budgets.append(j.budget) or unverified(""))
    configure("examples = 7\nseconds = 2\nseed = 5")
    save("a.py")
    cli("apply", "--diff")
    cli("apply", "--diff", "--seed", "0", "--seconds", "1.5")
    assert budgets == [Allowance(7, 2.0, 5), Allowance(7, 1.5, 0)]


def test_verification_runs_in_the_configured_python():
    venv.create("bare", symlinks=os.name == "posix")
    configure('python = "bare"')
    save("a.py")

    def reason(*flags):
        result = cli("apply", "--diff", "--output-format", "json", *flags)
        assert '"status": "unverified"' in result.stderr
        return result.stderr

    assert "verification needs torch, which" in reason()
    assert "cannot start no-such-python" in reason("--python", "no-such-python")


def test_the_api_takes_the_same_settings():
    save("a.py")
    assert autofix.check(settings={"python": sys.executable}).findings
    assert not autofix.check(settings={"ignore": ["AF102"]}).findings
    with pytest.raises(autofix.SettingsError, match="did you mean `ignore`"):
        autofix.check(settings={"ignores": []})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("extend_exclude = []", "unknown setting `extend_exclude`; did you mean `extend-exclude`?"),
        ("zzz = 1", "the settings are select, ignore,"),
        ('select = ["A202"]', "`select`: unknown rule `A202`; did you mean `AF202`?"),
        ('ignore = ["leafwrite"]', "did you mean `leaf-write`?"),
        ('per-file-ignores = {"a.py" = ["?"]}', "`autofix explain` lists the rules"),
        ('per-file-ignores = ["a.py"]', "expected a table"),
        ('exclude = "dist"', "`exclude`: expected a list of strings, not 'dist'"),
        ("target-torch = 1.10", "expected a release in quotes"),
        ("examples = 0", "`examples`: expected a whole number from 1, not 0"),
        ("seconds = nan", "`seconds`: expected a number above 0"),
        ("seed = true", "`seed`: expected a whole number"),
        ('force-exclude = "yes"', "expected true or false"),
        ("python = 3.12", "`python`: expected a path"),
        ("select = [", "Invalid value"),
    ],
)
def test_a_wrong_setting_stops_the_run_and_says_why(table, message):
    configure(table)
    path = save("a.py")
    result = cli("apply", "--no-verify")
    assert (result.exit_code, path.read_text()) == (2, BROKEN)
    assert result.stderr.startswith("error: pyproject.toml: ")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--select AF3033", "did you mean `AF303`?"), ("--per-file-ignores AF101", "takes pairs")],
)
def test_a_wrong_flag_says_why(flags, message):
    result = cli("check", *flags.split())
    assert result.exit_code == 2
    assert message in result.stderr


def test_settings_saved_on_windows():
    save("a.py")
    text = '[tool.autofix]\r\nignore = ["AF102"]\r\n'
    save("pyproject.toml", text.encode("utf-8-sig"))
    assert found() == []
    save("pyproject.toml", text.encode("utf-16"))
    assert "must be saved as UTF-8" in cli("check").stderr
