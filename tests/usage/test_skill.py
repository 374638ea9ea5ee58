"""The skill file follows the Agent Skills format, and each command in it does what it says."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from manual_pages import commands
from support import FIXTURES, run_program
from usage_support import cli

from autofix.tracebacks.failure import failure_in

SKILL = cli("skill").stdout


def test_it_is_installed_in_the_format_of_the_specification():
    assert cli("skill", "--install", ".agents/skills").exit_code == 0
    (path,) = Path(".agents/skills").glob("*/SKILL.md")
    fields = yaml.safe_load(re.match(r"---\n(.*?)\n---\n", path.read_text(), re.S)[1])
    assert fields.keys() == {"name", "description", "license", "compatibility"}
    assert fields["name"] == path.parent.name == "autofix"
    assert len(fields["description"]) <= 1024 and len(fields["compatibility"]) <= 500
    assert cli("skill", "--install", ".agents/skills").exit_code == 0


def test_an_edited_skill_is_not_overwritten():
    cli("skill", "--install", "skills")
    Path("skills/autofix/SKILL.md").write_text("ours")
    assert cli("skill", "--install", "skills").exit_code == 2
    assert Path("skills/autofix/SKILL.md").read_text() == "ours"
    assert cli("skill", "--install", "skills/autofix/SKILL.md").exit_code == 2


def test_each_command(project, shared_worker, monkeypatch):
    def autofix(line):
        return cli(*shlex.split(line)[1:])

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    shutil.copytree(FIXTURES / "demo", project, dirs_exist_ok=True)
    git = "git -c user.name=test -c user.email=test@example.invalid"
    subprocess.run(f"git init -q && git add . && {git} commit -qm bug", shell=True, check=True)
    model = Path("model.py")
    broken = model.read_text()
    crash, *fixes, verify = (line for line, _ in commands(SKILL))

    assert subprocess.run(crash, shell=True).returncode == 1
    assert failure_in(Path("error.log").read_text())
    for line in fixes:
        model.write_text(broken)
        result = autofix(line)
        assert result.exit_code == 0 and len(result.output.encode()) < 2000
        assert "[fixed, verified] [explains the traceback]" in result.stdout
        assert ("from a run of your command" in result.stdout) == ("--run" in line)
        run_program("train.py")
    assert autofix(verify).stdout.startswith("verified")
    model.write_text(broken.replace("out += x", "out = out.detach() + x"))
    assert autofix(verify).stdout.startswith("refuted")
    for line in re.findall(r"`(autofix [^`]+)`", SKILL):
        assert autofix(line).exit_code == 0
