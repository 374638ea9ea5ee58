"""`autofix trace`, on real processes."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import COMMAND, command, write

GATE = """
    def gate(x):
        y = x.sigmoid()
        y += 1
        return y
"""


def trace(*args, options=(), **settings):
    done = command("trace", "--output-format", "json", *options, "--", *args, **settings)
    return done, json.loads(done.stdout)


def places(report):
    return [(each["path"], each["line"], each["code"]) for each in report["findings"]]


def is_running(pid):
    """A process that has ended and that nobody has waited for yet is not running."""
    if os.path.isdir("/proc/self"):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
        return False
    done = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(done.stdout.strip()) and not done.stdout.strip().startswith("Z")


def test_stops_an_endless_module_and_its_children_and_keeps_its_sitecustomize():
    write("site/sitecustomize.py", "GREETING = 'mine'", prelude="")
    write("pkg/model.py", GATE)
    write(
        "pkg/__main__.py",
        """
        import itertools, os, subprocess, sitecustomize
        from pkg.model import gate
        sleeping = ["sleep", "200"]
        quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        child = subprocess.Popen(sleeping, start_new_session=True, **quiet)
        open("pids", "w").write(f"{os.getpid()} {child.pid}")
        for step in itertools.count(1):
            gate(torch.randn(3, requires_grad=True)).sum().backward()
            print(sitecustomize.GREETING, step)
        """,
    )
    environment = {**os.environ, "PYTHONPATH": os.path.abspath("site")}
    line = f"{sys.executable} -m pkg; touch went-on"

    done, report = trace("sh", "-c", line, options=["--steps", "3"], env=environment)

    assert (done.returncode, places(report)) == (1, [("pkg/model.py", 7, "AF102")])
    assert report["findings"][0]["fix"]["strategy"] == "out-of-place"
    assert "mine 3" in done.stderr and "mine 4" not in done.stderr
    assert not any(map(is_running, Path("pids").read_text().split()))
    assert not Path("went-on").exists()


def test_two_ranks_of_distributed_data_parallel_give_one_finding():
    write("model.py", GATE)
    write(
        "train.py",
        """
        import os
        from model import gate
        torch.distributed.init_process_group("gloo")
        open(f"rank{os.environ['RANK']}", "w").write(str(os.getpid()))
        # The second forward pass broadcasts statistics that the first has saved, which is harmless.
        net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)))
        while True:
            gate(net(torch.randn(4, 3)) + net(torch.randn(4, 3))).sum().backward()
        """,
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback}

    done, report = trace(
        sys.executable, *launch, f"--master-port={port}", "train.py", env=environment
    )

    assert (done.returncode, places(report)) == (1, [("model.py", 7, "AF102")]), done.stderr
    assert not any(is_running(Path(f"rank{rank}").read_text()) for rank in range(2))


def test_pytest_with_a_refused_write_and_forked_and_spawned_children():
    write(
        "test_model.py",
        """
        import multiprocessing

        def forked():
            torch.ones(2, requires_grad=True).exp().add_(1).sum().backward()

        def spawned():
            torch.ones(2, requires_grad=True).zero_()

        def test_children():
            for method, target in (("fork", forked), ("spawn", spawned)):
                child = multiprocessing.get_context(method).Process(target=target)
                child.start()
                child.join()

        def test_leaf():
            w = torch.ones(2, requires_grad=True)
            w += 1
        """,
    )
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    done, report = trace(sys.executable, "-m", "pytest", "-q", env=environment)

    assert [(line, code) for _, line, code in places(report)] == [
        (8, "AF106"),
        (11, "AF201"),
        (21, "AF201"),
    ]
    assert done.returncode == 1


def test_a_correct_program_passes_and_compiles_nothing():
    write("main.py", "torch.compile(nn.Linear(2, 2))(torch.ones(2)).sum().backward()\nprint('hi')")
    done = command("trace", sys.executable, "main.py")
    assert (done.returncode, done.stdout) == (0, "No problems found in 1 backward pass.\n")
    assert "hi" in done.stderr and "`torch.compile` was turned off" in done.stderr


def test_code_without_a_file_is_still_reported():
    code = "import torch\ntorch.ones(2, requires_grad=True).exp().add_(1).sum().backward()"
    done = command("trace", "--", sys.executable, "-c", code)
    assert done.returncode == 1 and "<string>:2" in done.stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["no-such-command"], "cannot run the command"),
        ([sys.executable, "-c", "raise SystemExit(3)"], "status 3 before any backward pass"),
        ([sys.executable, "-c", "pass"], "imported torch"),
        ([sys.executable, "-S", "-c", "import torch"], "never imported torch"),
        ([sys.executable, "-c", "import torch"], "no backward pass"),
    ],
)
def test_a_command_that_shows_nothing_is_an_error(args, cause):
    done = command("trace", "--", *args)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_killing_autofix_ends_the_command_and_its_orphans(tmp_path):
    daemon = "subprocess.Popen(['sleep', '200'], start_new_session=True).pid"
    write("detach.py", f"import subprocess\nprint({daemon}, end=' ')", prelude="")
    line = f"{sys.executable} detach.py > started; echo $$ >> started; mv started pids; sleep 200"
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([*COMMAND, "trace", "--", "sh", "-c", line], env=environment) as process:
        while process.poll() is None and not Path("pids").exists():
            time.sleep(0.05)
        process.kill()
    deadline = time.monotonic() + 60
    while any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(scratch.iterdir())
    assert [is_running(pid) for pid in Path("pids").read_text().split()] == [False, False]


def test_ending_autofix_ends_the_command():
    code = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(200)"
    with subprocess.Popen([*COMMAND, "trace", "--", sys.executable, "-c", code]) as process:
        while process.poll() is None and not (Path("pid").exists() and Path("pid").read_text()):
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 2
    assert not is_running(Path("pid").read_text())
