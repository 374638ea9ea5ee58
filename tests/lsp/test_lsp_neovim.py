"""Real Neovim, with the manual's settings."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import FIXTURES, REPOSITORY, run_program

SCRIPT = """
local function wait_for(what, condition)
  assert(vim.wait(120000, condition, 10), "timed out waiting for " .. what)
end

vim.cmd.edit("model.py")
wait_for("the diagnostic", function() return #vim.diagnostic.get(0) == 1 end)
local found = vim.diagnostic.get(0)[1]
io.stdout:write(found.source, ":", found.lnum + 1)
vim.api.nvim_win_set_cursor(0, { found.lnum + 1, 0 })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
wait_for("the fix", function() return vim.bo.modified and #vim.diagnostic.get(0) == 0 end)
vim.cmd.write()
"""


@pytest.fixture
def nvim():
    program = shutil.which("nvim")
    if program is None:
        pytest.skip("Neovim is not on PATH; .ci/run installs it")
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (0, 11):
        pytest.skip("the manual's settings need Neovim 0.11; .ci/run installs a newer one")
    return program


def test_a_quick_fix_in_neovim_makes_backward_run(nvim, project, tmp_path):
    shutil.copytree(FIXTURES / "demo", project, dirs_exist_ok=True)
    Path("pyproject.toml").touch()
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_program("train.py")
    manual = (REPOSITORY / "docs" / "editors-and-ci.md").read_text()
    (settings,) = re.findall(r"```lua\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "test.lua").write_text(settings + SCRIPT)
    folders = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CONFIG", "DATA", "STATE", "CACHE")}
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    result = subprocess.run(
        [nvim, "--clean", "--headless", "-n", "-l", tmp_path / "test.lua"],
        env=os.environ | folders | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, result.stdout) == (0, "autofix:12"), result.stderr
    assert run_program("train.py")["block"].linear.weight.grad.any()
