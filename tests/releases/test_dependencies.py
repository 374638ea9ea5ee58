"""One use of each dependency that other quick tests miss. `make test-lowest` runs these too."""

import os
import shlex
import sys

import pytest
from support import write
from typer.testing import CliRunner

import autofix
from autofix.cli.main import app


@pytest.mark.parametrize("name", [each.callback.__name__ for each in app.registered_commands])
def test_every_command_has_help(name):
    result = CliRunner().invoke(app, [name, "--help"], catch_exceptions=False)
    assert result.exit_code == 0 and "Usage" in result.stdout


def test_hypothesis_draws_examples(shared_worker):
    write("main.py", "y = nn.Linear(2, 2)(torch.randn(2)).exp()\ny += 1\ny.sum().backward()")
    (finding,) = autofix.apply(settings={"examples": 3}).findings
    assert finding.verification.status == "verified"


def test_a_python_that_cannot_be_traced_is_ended_when_it_imports_torch():
    write("torch.py", "__version__ = '1.12.1'", prelude="")
    write("main.py", "import torch\nopen('trained', 'w')", prelude="")
    (error,) = autofix.apply(run=shlex.join([sys.executable, "main.py"])).errors
    assert "needs torch 1.13 or later, not 1.12.1" in error.message
    assert not os.path.exists("trained")
