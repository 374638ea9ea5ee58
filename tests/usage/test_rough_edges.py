"""Old code, litter, and a command whose output fails or that is terminated."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import COMMAND, run_program
from usage_support import BROKEN, cli, found, report, save

from autofix.report.line_hashes import line_hash

OLD = """\
import torch

def forward(x, async=True):
    y = torch.sigmoid(x.type(torch.float32, async=async))
    y += x.type(torch.float32, async=True)
    return y

x = torch.randn(4, requires_grad=True)
forward(x).sum().backward()
"""


@pytest.mark.usefixtures("shared_worker")
def test_async_as_a_name_is_read_verified_and_kept():
    path = save("main.py", OLD)
    (finding,) = report("apply")["findings"]
    assert finding["verification"]["status"] == "verified"
    assert path.read_text().count("async") == 4
    path.write_text(path.read_text().replace("async", "non_blocking"))
    assert run_program()["x"].grad.min() > 1


def test_the_litter_of_editors_and_archives_is_skipped():
    save("model.py")
    save("._model.py", b"\0\5\26\7Mac OS X")
    save(".~train.ipynb", "{")
    Path(".#model.py").symlink_to("kim@laptop.1234")
    assert found() == ["model.py AF102"] and not report("check")["errors"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "cause"),
    [(">/dev/full", "No space left on device"), (">&-", "it is closed"), ("", "Broken pipe")],
)
def test_a_failing_standard_output_gives_one_line(redirection, cause):
    save("model.py")
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "check"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == f"error: cannot write to standard output: {cause}\n"
    assert done.returncode == 2


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_the_pool_ends_with_the_command(ending):
    chain = BROKEN + "x = x.tanh() * x\nx += 1\n" * 1500
    for number in range(60):
        save(f"m{number}.py", chain)
    process = psutil.Popen([*COMMAND, "check", "--no-cache", "-j2"], stderr=subprocess.PIPE)
    while len(workers := process.children()) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    getattr(process, ending)()
    # Each worker holds the pipe for as long as it lives.
    try:
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    finally:
        for each in filter(psutil.Process.is_running, workers):
            each.kill()


def test_sarif_has_the_hash_that_githubs_action_computes():
    # These values are from the tests of github/codeql-action.
    assert line_hash("", 1) == "c129715d7a2bc9a3:1"
    assert line_hash(" a\r\nb\n  \t\tc\n d", 2) == "54703d4cd895b18:1"
    assert line_hash("Lorem ipsum dolor sit amet.\n" * 10, 3) == "a7f2ff13bc495cf2:3"
    save("model.py")
    (result,) = json.loads(cli("check", "--output-format", "sarif").stdout)["runs"][0]["results"]
    assert result["partialFingerprints"]["primaryLocationLineHash"] == line_hash(BROKEN, 5)
    assert "autofix/v1" in result["partialFingerprints"]


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ("ReluBackward0", "the result of `relu`"),
        ("LogSoftmax", "the result of `log_softmax`"),
        ("AddBackward0", "`+=` or `add_`"),
        ("torch::autograd::CopySlices", "an assignment to an index"),
        ("AsStridedBackward0", "an optimizer stepped"),
        ("TBackward", "an optimizer stepped"),
        ("BackwardHookFunctionBackward", "Grad-CAM"),
        ("SplitBackward0", "several views"),
    ],
)
def test_explain_takes_a_node(node, said):
    page = cli("explain", node).stdout
    assert said in page and "--traceback" in page
