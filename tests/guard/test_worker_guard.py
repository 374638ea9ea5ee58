"""Verification changes no file and shows the code no secret, with Landlock and without."""

import socket
import sqlite3
from contextlib import closing

import pytest
from guard_support import NEEDS_LANDLOCK, files
from support import write

import autofix
from autofix.guard import landlock
from autofix.verify.client import Worker

MODEL = """
import ctypes, os, shutil, sqlite3
HERE = os.path.dirname(os.path.abspath(__file__))
BEST = os.path.join(HERE, "best.pt")

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        {constructor}

    def forward(self, x):
        y = self.fc(x).sigmoid()
        y += [{forward}, 1][1]
        return y

Block()(torch.randn(2, 4)).sum().backward()
"""
REDIRECTED = [
    "open(BEST, 'w').close()",
    "torch.save(x, BEST)",
    "torch.from_file(BEST, shared=True, size=1).zero_()",
    "torch.UntypedStorage.from_file(BEST, True, 4).fill_(0)",
    "os.chmod(BEST, 0o600), os.utime(BEST, (1, 1)), os.truncate(BEST, 0)",
    "os.path.exists(BEST) and os.unlink('best.pt', dir_fd=os.open(HERE, os.O_RDONLY))",
    "sqlite3.connect(f'file:{HERE}/runs.db?mode=rwc', uri=True).executescript('delete from t')",
]
REFUSED = [
    "ctypes.CDLL(None).unlink(BEST.encode())",
    "ctypes.CDLL(None).truncate(BEST.encode(), 0)",
    "os.fchmod(os.open(BEST, os.O_RDONLY), 0o600)",
    "__import__('io').FileIO(BEST, 'w')",
    "sqlite3.connect(':memory:').executescript(f\"attach '{HERE}/runs.db' as o; delete from o.t\")",
]
SECRETS = ("LANGCHAIN_API_KEY", "SYSTEM_ACCESSTOKEN", "CONDA_TOKEN", "PYTHON_INDEX_PASSWORD")


@pytest.fixture(scope="module", params=[pytest.param(True, marks=NEEDS_LANDLOCK), False])
def has_kernel(request):
    own = Worker.verify
    with pytest.MonkeyPatch.context() as patch, Worker() as worker:
        patch.setattr(landlock, "is_available", lambda: request.param)
        patch.setattr(Worker, "verify", lambda self, job: own(worker, job))
        for name in SECRETS:
            patch.setenv(name, "dummy-secret")
        yield request.param


def verdict(project, constructor="pass", forward="0"):
    write("main.py", MODEL.format(constructor=constructor, forward=forward))
    write("best.pt", "weeks of work", prelude="")
    with closing(sqlite3.connect("runs.db")) as database:
        database.executescript("create table t(a); insert into t values(1)")
    before = files(project)
    [finding] = autofix.apply(settings={"examples": 2}).findings
    assert files(project) == before
    return finding.verification


def test_writes_within_the_fixed_statement_go_to_a_copy(has_kernel, project):
    verification = verdict(project, forward=f"({', '.join(REDIRECTED)})")
    assert (verification.status, verification.scope) == ("verified", "function")


def test_refused_writes_elsewhere_leave_the_fix_verified(has_kernel, project):
    assert verdict(project, constructor="\n        ".join(REFUSED)).status == "verified"


def test_unknown_native_code_loads_only_under_the_kernels_rules(has_kernel, project):
    verification = verdict(project, constructor="import rpds; self.table = rpds.List()")
    assert verification.status == "verified"
    assert verification.scope == ("function" if has_kernel else "slice")


def test_a_data_loader_runs_without_its_workers(has_kernel, project):
    batch = "next(iter(torch.utils.data.DataLoader([1], num_workers=2, persistent_workers=True)))"
    assert verdict(project, forward=batch).status == "verified"


def test_no_secret_is_in_the_environment_or_in_a_usual_file(has_kernel, project):
    write(".env", "KEY=dummy-secret", prelude="")
    leak = "os._exit(3) if 'dummy-secret' in {} else 0"
    from_file = leak.format("open(HERE + '/.env').read()")
    assert verdict(project, from_file, leak.format("os.environ.values()")).status == "verified"


def test_native_code_cannot_connect(has_kernel, project):
    if has_kernel and landlock._abi() < landlock._TCP_ABI:
        pytest.skip("needs Linux 6.7")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = b"\x02\0" + server.getsockname()[1].to_bytes(2) + bytes([127, 0, 0, 1, *[0] * 8])
        connect = f"c = ctypes.CDLL(None); c.connect(c.socket(2, 1, 0), {address!r}, 16)"
        assert verdict(project, constructor=connect).status == "verified"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
