"""Have Linux refuse writes outside a few folders, whichever library or program makes them.

The bindings on PyPI need Python 3.9 or 3.10, and this runs in a traced process from 3.8 on.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
_ASK_VERSION, _PATH_BENEATH, _ALL_THREADS = 1, 1, 1 << 3
_WRITE = 1 << 1 | 1 << 14  # To open a file for writing, and to truncate it.
_CHANGE = _WRITE | sum(1 << bit for bit in range(4, 14))  # Also to remove, make and move entries.
# The first versions of Landlock that cover each of these.
_TRUNCATE_ABI, _TCP_ABI, _SCOPE_ABI, _THREADS_ABI, _UDP_ABI = 3, 4, 6, 8, 10
SHARED_MEMORY = "/dev/shm"


def is_available() -> bool:
    """Before Linux 6.2, Landlock lets any file be truncated, which is no protection."""
    return _abi() >= _TRUNCATE_ABI


def covers_running_threads() -> bool:
    """Otherwise `restrict` holds for the calling thread, and for what that starts later."""
    return _abi() >= _THREADS_ABI


def restrict(folders: Iterable[str], offline: bool, all_threads: bool = False) -> None:
    """For good. `offline` also refuses the network, and signals to other processes.

    It does not cover a file that is already open, nor a file's mode, owner and times.
    """
    abi = _abi() if offline else 0
    network = 0b11 * (abi >= _TCP_ABI) | 0b1100 * (abi >= _UDP_ABI)
    handled = struct.pack("=QQQ", _CHANGE, network, 0b11 * (abi >= _SCOPE_ABI))
    rules = dict.fromkeys(folders, _CHANGE)
    # A GPU's driver opens devices and names its threads.
    rules.update(dict.fromkeys([os.devnull] if offline else ["/dev", "/proc"], _WRITE))
    with contextlib.ExitStack() as opened:
        ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
        opened.callback(os.close, ruleset)
        for path in filter(os.path.exists, rules):
            place = os.open(path, os.O_PATH)
            opened.callback(os.close, place)
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rules[path], place), 0)
        prctl(_PR_SET_NO_NEW_PRIVS, 1)
        _call(_RESTRICT_SELF, ruleset, _ALL_THREADS * (all_threads and covers_running_threads()))


def prctl(option: int, value: int) -> None:
    _libc().prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


@functools.lru_cache(maxsize=None)
def _abi() -> int:
    try:
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


@functools.lru_cache(maxsize=None)
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(*args: int | bytes) -> int:
    result: int = _libc().syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
