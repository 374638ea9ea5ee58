"""Keep the user's code from doing harm by accident. This is no sandbox."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Callable
from typing import Any

from autofix.guard import landlock, native
from autofix.guard.files import FileGuard, Listener
from autofix.guard.layer import Layer

MEMORY_LIMIT = 6 << 30
_REFUSED = frozenset(
    "subprocess.Popen os.system os.exec os.spawn os.posix_spawn os.fork os.forkpty os.startfile "
    "os.kill os.killpg socket.connect socket.bind socket.sendto socket.sendmsg "
    "socket.getaddrinfo socket.gethostbyname _winapi.CreateProcess".split()
)
# Where libraries look for the tokens and keys that the environment no longer has.
_SECRETS = re.compile(
    r"(^|/)(\.env(\.\w+)?|[._]netrc|\.git-credentials|\.git/config|\.pypirc|\.comet\.config"
    r"|\.databrickscfg|clearml\.conf|\.?huggingface/(stored_)?tokens?|proc/.*/environ)$"
    r"|(^|/)(\.ssh|\.aws|\.azure|\.kaggle|\.kube|\.docker|\.config/(gh|gcloud))/"
)
_guard: FileGuard | None = None
_is_on = False


def prepare(scratch: str) -> None:
    """Before torch is imported, with the modules that keep `open` under a name of their own."""
    global _guard
    _guard = FileGuard(Layer(os.path.join(scratch, ".layer"), [scratch]), lambda: _is_on)


def install(scratch: str, is_confined: bool) -> None:
    """`is_confined` says that the kernel refuses writes. If not, no unknown native code loads."""
    import torch

    global _is_on
    assert _guard is not None
    listeners: dict[str, Listener] = dict.fromkeys(_REFUSED, _refuse)
    listeners["open"] = _hide_secrets
    if is_confined:
        # OpenMP registers itself in shared memory, which is closed from here on.
        torch.get_num_threads()
        landlock.restrict([scratch], offline=True, all_threads=True)
    else:
        listeners.update(dict.fromkeys(native.EVENTS, _refuse_native))
    torch.distributed.init_process_group = _refusal("torch.distributed")
    # multiprocessing starts its children through this, which raises no event.
    with contextlib.suppress(ImportError):
        import _posixsubprocess

        _posixsubprocess.fork_exec = _refusal("subprocesses")
    _limit_memory()
    _guard.listen(listeners)
    _is_on = True


def forget_writes() -> None:
    """So that each run finds the user's files as they are."""
    if _guard is not None:
        with _guard.redirect.direct():
            _guard.redirect.layer.clear()


def _refuse(event: str, args: tuple[Any, ...]) -> None:
    raise PermissionError(f"verification may not use {event}")


def _refuse_native(event: str, args: tuple[Any, ...]) -> None:
    if name := native.loading(event, args):
        kind = ImportError if event == "import" else PermissionError
        raise kind(f"verification may not use `{name}`: this system cannot stop its writes")


def _hide_secrets(event: str, args: tuple[Any, ...]) -> None:
    path = "" if isinstance(args[0], int) else os.fsdecode(args[0])
    if _SECRETS.search(path.replace(os.sep, "/")):
        raise FileNotFoundError(errno.ENOENT, "verification may not read secrets", args[0])


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise PermissionError(f"verification may not use {name}")

    return refuse


def _limit_memory() -> None:
    """Where the system has such a limit."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
