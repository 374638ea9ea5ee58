"""Install the committed project as users do, and run the manual's commands as they are written.

This takes minutes and downloads packages, so it is not part of the test suite. Run:

    pytest tests/usage/check_install.py
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import version

import pytest
from manual_pages import PAGES, commands, page
from support import FIXTURES, REPOSITORY

TORCH = f"torch=={version('torch').partition('+')[0]}"


def url(folder):
    """Older releases of pip want a host in it."""
    return f"file://localhost{folder}"


class Environment:
    def __init__(self, folder):
        venv.create(folder, with_pip=True)
        self.folder = folder
        path = os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"PATH": path}

    def run(self, line, cwd=None, statuses=(0,), **variables):
        # `exit` keeps the shell alive as the command's parent, which is how completion finds it.
        result = subprocess.run(
            ["bash", "-c", f"{line}\nexit $?"],
            cwd=cwd,
            env=self.variables | variables,
            input="n\n",
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode in statuses, f"{line}\n{result.stdout}{result.stderr}"
        return result.stdout

    def verdict(self, flags=""):
        shutil.copytree(FIXTURES / "demo", ".", dirs_exist_ok=True)
        (finding,) = json.loads(self.run(f"autofix apply --output-format json {flags}"))["findings"]
        assert finding["applied"]
        subprocess.run([sys.executable, "train.py"], check=True)
        return finding["verification"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", "--quiet", "--no-deps", "-w", folder, clone], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory):
    """A user's environment, which has its own torch."""
    environment = Environment(tmp_path_factory.mktemp("with_torch"))
    environment.run(f"pip install --no-compile {TORCH}")
    return environment


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_without_torch_and_then_with(source, wheel, clone, with_torch, tmp_path):
    requirement = f"{wheel}%s" if source == "wheel" else f"torch-autofix%s @ git+{url(clone)}"
    base = Environment(tmp_path / "base")
    base.run(f"pip install '{requirement % ''}'")
    (site,) = base.folder.glob("lib/python*/site-packages")
    assert not any((site / name).exists() for name in ("torch", "rules"))
    verdict = base.verdict()
    assert verdict["status"] == "unverified"
    assert verdict["reason"].startswith("torch is not installed")

    with_torch.run(f"pip uninstall -y torch-autofix; pip install '{requirement % '[verify]'}'")
    assert with_torch.verdict()["status"] == "verified"

    with_torch.run("pip uninstall -y torch-autofix typer libcst rich pathspec")
    assert base.verdict(f"--python {with_torch.folder}")["status"] == "verified"


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_of_a_page(name, clone, wheel, with_torch, tmp_path):
    shutil.copytree(FIXTURES / "demo", ".", dirs_exist_ok=True)
    with_torch.run(f"pip install pytest '{wheel}[verify]'")
    for line, shown in commands(page(name)):
        if line.startswith(("pipx ", "uv ")):
            continue  # They install as `test_without_torch_and_then_with` does.
        if line.startswith("pip "):
            with_torch.run("pip uninstall -y torch-autofix")
            with_torch.run(line, clone)
        elif line.startswith("autofix "):
            output = with_torch.run(line, statuses=(0, 1), HOME=str(tmp_path))
            assert shown in (None, output)
        else:
            with_torch.run(line)
