import functools
import gc
import os
import sys

import pytest
import typer.testing

os.environ.setdefault("OMP_NUM_THREADS", "1")
# The runner would build all the commands again for each call.
typer.testing._get_command = functools.cache(typer.testing._get_command)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty project folder, which is also the working directory."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    before = set(sys.modules)
    yield folder
    # Another test may write a package of the same name.
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(
            str(tmp_path)
        ):
            del sys.modules[name]


@pytest.fixture(scope="session")
def _long_lived_worker():
    from autofix.verify.client import Worker

    with Worker() as worker:
        yield worker


@pytest.fixture
def shared_worker(_long_lived_worker, monkeypatch):
    """Makes `autofix.apply` reuse one worker, which spares loading torch for every test."""
    from autofix.verify.client import Worker

    for name in ("start", "verify"):
        monkeypatch.setattr(Worker, name, getattr(_long_lived_worker, name))
    return _long_lived_worker


@pytest.fixture
def judged_loop(tmp_path, shared_worker):
    """The verdict on the repair of a script's training loop."""
    from autofix.portable.protocol import Allowance, Job, Text
    from autofix.verify.job_builder import as_loop_job

    def judge(before, after, strategy=None):
        path = str(tmp_path / "main.py")
        old, new = ({path: Text(code, list(range(1, 200)))} for code in (before, after))
        job = Job(str(tmp_path), old, new, [], (), budget=Allowance(examples=1))
        return shared_worker.verify(as_loop_job(job, strategy, (path,))).verification

    return judge


def pytest_collection_finish():
    """What is imported by now stays, so the collector need not walk it again and again."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that no core waits for it at the end."""
    items.sort(key=lambda each: each.name != "test_the_table_is_what_the_installed_torch_does")
