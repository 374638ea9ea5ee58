"""A write inside an installed package: its release and line, its patch, and a way around it."""

import shutil
import subprocess
import sys
from pathlib import Path
from traceback import format_exception

import pytest
import torch
from support import FIXTURES, run_program, write

import autofix

SCRIPT = """
    import fancy_nets
    model = fancy_nets.{}
    w = torch.randn(3, 4, requires_grad=True)
    out = model(w.tanh())
    out.sum().backward()
"""


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "tracebacks/installed", tmp_path / "site-packages")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    yield folder
    forget_the_package()


def forget_the_package():
    for name in ("fancy_nets", "fancy_nets.blocks"):
        sys.modules.pop(name, None)


def failing(model):
    write("main.py", SCRIPT.format(model))
    with pytest.raises(RuntimeError) as caught:
        run_program()
    return caught.value


@pytest.mark.parametrize(
    ("model", "code"),
    [
        ("Gate(4)", "gate *= x"),
        ("Stack(4)", "nn.Dropout(0.5, inplace=True),"),
        ("Scaled()", "q *= 0.5"),
        ("halve", "x *= 0.5"),
    ],
)
def test_the_packages_patch_applies_in_its_folder_and_cures(model, code, site):
    blocks = site / "fancy_nets/blocks.py"
    before = blocks.read_text()
    report = autofix.apply(traceback=failing(model), verify=False, unsafe_fixes=True, write=False)
    (finding,) = report.findings
    bug = finding.package
    assert finding.explains and finding.path == "main.py" and "fancy_nets/" not in report.patch
    assert (bug.name, bug.version, bug.path) == ("fancy-nets", "1.4.2", "fancy_nets/blocks.py")
    assert before.splitlines()[bug.line - 1].strip() == code
    subprocess.run(["patch", "-p1"], input=bug.patch, cwd=bug.folder, text=True, check=True)
    forget_the_package()
    assert torch.isfinite(run_program()["w"].grad).all()


def test_the_way_around_it_is_verified_and_leaves_the_package_alone(site):
    before = (site / "fancy_nets/blocks.py").read_bytes()
    (finding,) = autofix.apply(traceback=failing("Stack(4)"), settings={"examples": 3}).findings
    assert finding.applied and finding.verification.status == "verified"
    assert (site / "fancy_nets/blocks.py").read_bytes() == before
    assert torch.isfinite(run_program()["w"].grad).all()


def test_a_package_that_is_not_installed_here_is_named_from_the_traceback(site):
    log = "".join(format_exception(failing("Scaled()")))
    shutil.rmtree(site / "fancy_nets")
    (finding,) = autofix.check(traceback=log).findings
    assert (
        finding.explains and "model(" in Path("main.py").read_text().split("\n")[finding.line - 1]
    )
    assert (finding.package.name, finding.package.folder) == ("fancy_nets", None)
    assert f'{finding.package.path}", line {finding.package.line}' in log
