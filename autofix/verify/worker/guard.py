"""Keep the user's code from doing harm by accident. This is no sandbox."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

MEMORY_LIMIT = 6 << 30
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_CHANGE_PATHS = frozenset(
    "os.remove os.rmdir os.mkdir os.rename os.link os.symlink os.truncate os.chmod os.chown "
    "os.utime shutil.rmtree shutil.move sqlite3.connect".split()
)
_REFUSED = frozenset(
    "subprocess.Popen os.system os.exec os.spawn os.posix_spawn os.fork os.forkpty os.startfile "
    "os.kill os.killpg socket.connect socket.bind socket.sendto socket.sendmsg "
    "socket.getaddrinfo socket.gethostbyname _winapi.CreateProcess".split()
)


def install(scratch: str) -> None:
    scratch = os.path.realpath(scratch)

    def check(path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            real = os.path.realpath(os.fsdecode(path))
            if real != os.devnull and not (real + os.sep).startswith(scratch + os.sep):
                raise PermissionError(f"verification may not write to {real}")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & _WRITING:
                check(args[0])
        elif event in _REFUSED:
            raise PermissionError(f"verification may not use {event}")
        elif event in _CHANGE_PATHS:
            for each in args[:2]:
                check(each)

    # These write from C++, where no audit event is raised.
    for owner in (torch, torch.serialization, torch.jit):
        owner.save = _checking(owner.save, check)  # type: ignore[attr-defined]
    torch.jit.ScriptModule.save = _refusal("ScriptModule.save")  # type: ignore[attr-defined]
    torch.distributed.init_process_group = _refusal("torch.distributed")
    # multiprocessing starts its children through this, which raises no event either.
    with contextlib.suppress(ImportError):
        import _posixsubprocess

        _posixsubprocess.fork_exec = _refusal("subprocesses")
    _limit_memory()
    sys.addaudithook(audit)


def _checking(save: Callable[..., Any], check: Callable[[Any], None]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        check(args[1] if args[1:] else kwargs.get("f"))
        return save(*args, **kwargs)

    return guarded


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise PermissionError(f"verification may not use {name}")

    return refuse


def _limit_memory() -> None:
    """Where the system has such a limit."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
