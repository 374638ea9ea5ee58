"""Send to the layer the files that torch, safetensors, h5py and SQLite open in native code."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from autofix.guard.layer import Access
from autofix.guard.patching import after_import, wrap
from autofix.guard.redirect import Redirect


class _Opener(NamedTuple):
    """A function that takes a path. Positions count `self`."""

    name: str
    position: int
    keyword: str
    access: Callable[..., Access]
    """Given the arguments that follow the path."""


def _reads(*args: Any, **kwargs: Any) -> Access:
    return "read"


def _replaces(*args: Any, **kwargs: Any) -> Access:
    return "replace"


def _updates(*args: Any, **kwargs: Any) -> Access:
    return "update"


def _maps(shared: bool = False, *args: Any, **kwargs: Any) -> Access:
    return "update" if shared else "read"


def _by_mode(mode: str | None = "r", *args: Any, **kwargs: Any) -> Access:
    return "read" if mode == "r" else "replace" if mode == "w" else "update"


_OPENERS = {
    "torch": [
        _Opener("_C.PyTorchFileWriter.__init__", 1, "file_name", _replaces),
        _Opener("_C.PyTorchFileReader.__init__", 1, "file_name", _reads),
        _Opener("_C.ScriptModule.save", 1, "filename", _replaces),
        _Opener("_C.ScriptModule._save_for_mobile", 1, "filename", _replaces),
        _Opener("_C.ScriptFunction.save", 1, "filename", _replaces),
        _Opener("_C._save_jit_module", 1, "", _replaces),
        _Opener("_C.import_ir_module", 1, "", _reads),
        _Opener("_C._autograd._ProfilerResult.save", 1, "", _replaces),
        _Opener("_C._distributed_c10d.FileStore.__init__", 1, "file_name", _updates),
        _Opener("from_file", 0, "filename", _maps),
    ],
    "safetensors": [
        _Opener("serialize_file", 1, "filename", _replaces),
        _Opener("safe_open", 0, "filename", _reads),
    ],
    "h5py": [_Opener("File.__init__", 1, "name", _by_mode)],
}
_FROM_FILE = _Opener("from_file", 0, "filename", _maps)


class Libraries:
    def __init__(self, redirect: Redirect) -> None:
        self._redirect = redirect
        self.mapped: list[str] = []
        """The files that torch mapped for writing while the redirection was off."""

    def install(self) -> None:
        for module, openers in _OPENERS.items():
            after_import(module, partial(self._wrap_all, openers))
        after_import("torch", self._wrap_storages)
        after_import("sqlite3", self._wrap_sqlite)

    def _wrap_all(self, openers: list[_Opener], module: Any) -> None:
        for opener in openers:
            owner, _, name = opener.name.rpartition(".")
            with contextlib.suppress(AttributeError):  # Not every release has each.
                found = operator.attrgetter(owner)(module) if owner else module
                wrap(found, name, partial(self._open, opener))

    def _wrap_storages(self, torch: Any) -> None:
        """Since torch 1.13, the typed ones go through the untyped one."""
        untyped = getattr(torch, "UntypedStorage", None)
        for kind in [untyped] if untyped else getattr(torch, "_storage_classes", ()):
            if hasattr(kind, "from_file"):
                kind.from_file = staticmethod(partial(self._open, _FROM_FILE, kind.from_file))

    def _open(self, opener: _Opener, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        at = opener.position
        path = args[at] if args[at:] else kwargs.get(opener.keyword)
        if not isinstance(path, (str, bytes, os.PathLike)):
            return real(*args, **kwargs)
        access = opener.access(*args[at + 1 :], **kwargs)
        if not self._redirect.is_on():
            self.mapped += [os.fsdecode(path)] * (opener.access is _maps and access != "read")
            return real(*args, **kwargs)
        found = self._locate(os.fsdecode(path), access)
        if args[at:]:
            return real(*args[:at], found, *args[at + 1 :], **kwargs)
        return real(*args, **{**kwargs, opener.keyword: found})

    def _locate(self, path: str, access: Access) -> str:
        with self._redirect.direct():
            return self._redirect.layer.locate(path, access)

    def _wrap_sqlite(self, sqlite3: Any) -> None:
        def refuse_other_files(action: int, name: str | None, *rest: object) -> Any:
            is_file = action == sqlite3.SQLITE_ATTACH and name not in ("", ":memory:")
            return sqlite3.SQLITE_DENY if is_file else sqlite3.SQLITE_OK

        def connect(real: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._redirect.is_on():
                return real(database, *args, **kwargs)
            connection = real(self._database(os.fsdecode(database)), *args, **kwargs)
            connection.set_authorizer(refuse_other_files)  # By ATTACH, or by VACUUM INTO.
            return connection

        wrap(sqlite3, "connect", connect)
        sqlite3.dbapi2.connect = sqlite3.connect

    def _database(self, name: str) -> str:
        path, only_reads = database_file(name)
        if path is None:
            return name
        found = self._locate(path, "read" if only_reads else "update")
        if not only_reads:
            self._locate(path + "-wal", "update")  # It holds the latest transactions.
        if not name.startswith("file:"):
            return found
        return f"file:{quote(found.replace(os.sep, '/'))}?{urlsplit(name).query}"


def database_file(name: str) -> tuple[str | None, bool]:
    """The file that SQLite would open, and whether only to read it."""
    modes: list[str] = []
    if name.startswith("file:"):
        address = urlsplit(name)
        name, modes = unquote(address.path), parse_qs(address.query).get("mode", [])
    return None if name in ("", ":memory:") or "memory" in modes else name, "ro" in modes
