"""Send what Python's own functions write to the layer, and refuse a write that gets past them."""

from __future__ import annotations

import builtins
import contextlib
import errno
import io
import os
import shutil
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from autofix.guard.layer import Access, Layer
from autofix.guard.patching import wrap

WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# The functions of `os` whose first argument is a path: its use, and whether a link is followed.
_ONE_PATH: dict[tuple[Access, bool], str] = {
    ("read", True): "stat access chdir statvfs getxattr listxattr",
    ("read", False): "lstat readlink",
    ("create", False): "mkdir mkfifo mknod",
    ("update", True): "chmod chown chflags utime truncate setxattr removexattr",
    ("update", False): "lchmod lchown lchflags",
}
# By audit event, the positions of the paths that it changes.
_CHANGES = {
    **{f"os.{name}": (0,) for name in _ONE_PATH["update", True].split()},
    "os.remove": (0,),
    "os.rmdir": (0,),
    "os.mkdir": (0,),
    "os.symlink": (1,),
    "os.rename": (0, 1),
    "os.link": (0, 1),
    "_winapi.CopyFile2": (1,),
}
EVENTS = frozenset({"open", *_CHANGES})
_F_GETPATH = 50  # Python names it only from 3.9 on.


class _Thread(threading.local):
    is_direct = False
    is_opening = False


class Redirect:
    """It has no effect until `is_on` says so, but has to be there before `from os import ...`."""

    def __init__(self, layer: Layer, is_on: Callable[[], bool]) -> None:
        self.layer, self._is_on = layer, is_on
        self._thread = _Thread()
        self.opened: weakref.WeakSet[Any] = weakref.WeakSet()
        """The files that were opened for writing while it was off."""

    def install(self) -> None:
        wrap(io, "open", self._open)
        builtins.open = io.open
        wrappers: dict[str, Callable[..., Any]] = {
            name: partial(self._one_path, access, follow)
            for (access, follow), names in _ONE_PATH.items()
            for name in names.split()
        }
        wrappers.update(dict.fromkeys(("remove", "unlink"), partial(self._remove, False)))
        wrappers.update(rmdir=partial(self._remove, True), open=self._os_open, getcwd=self._getcwd)
        wrappers.update(rename=self._rename, replace=self._rename, symlink=self._symlink)
        wrappers.update(link=self._link, listdir=self._listdir, scandir=self._scandir)
        for name, wrapper in wrappers.items():
            wrap(os, name, partial(self._call, wrapper))
        wrap(shutil, "rmtree", self._rmtree)

    def is_on(self) -> bool:
        if self._thread.is_direct:
            return False
        with self.direct():
            return self._is_on()

    @contextlib.contextmanager
    def direct(self) -> Iterator[None]:
        """Within it, this thread has the real file system."""
        before, self._thread.is_direct = self._thread.is_direct, True
        try:
            yield
        finally:
            self._thread.is_direct = before

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        """For the `EVENTS`."""
        if event != "open":
            paths = [args[position] for position in _CHANGES[event]]
        elif args[2] & WRITING and not (self._thread.is_opening and args[1] is not None):
            paths = [args[0]]
        else:
            return
        for path in paths if self.is_on() else ():
            # A descriptor that can write has been dealt with when it was opened.
            if not (isinstance(path, int) and event in ("open", "os.truncate")):
                self.check(path)

    def check(self, path: Any) -> None:
        with self.direct():
            real = path_of(path) if isinstance(path, int) else os.path.realpath(os.fsdecode(path))
        if not (self.layer.is_writable(real) or path == os.devnull):
            raise _refusal(real)

    def _call(self, wrapper: Any, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_on() or isinstance(next(iter(args), kwargs.get("path")), int):
            return real(*args, **kwargs)
        with self.direct():
            try:
                return wrapper(real, *args, **kwargs)
            except OSError as error:
                if isinstance(error.filename, str):
                    error.filename = self.layer.apparent(error.filename)
                raise

    def _text(self, path: Any, folder: int | None) -> str:
        text: str = os.fsdecode(path)
        if folder is None or os.path.isabs(text):
            return text
        return os.path.join(self.layer.apparent(path_of(folder)), text)

    def _one_path(
        self, access: Access, follow: bool, real: Any, path: Any, *args: Any, **kwargs: Any
    ) -> Any:
        text = self._text(path, kwargs.pop("dir_fd", None))
        found = self.layer.locate(text, access, follow and kwargs.get("follow_symlinks", True))
        return real(os.fsencode(found) if isinstance(path, bytes) else found, *args, **kwargs)

    def _os_open(self, real: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        access: Access = "update" if flags & WRITING else "read"
        if flags & os.O_TRUNC:
            access = "replace"
        if flags & os.O_CREAT and flags & os.O_EXCL:
            access = "create"
        return self._one_path(access, True, real, path, flags, *args, **kwargs)

    def _open(self, real: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        """An opener leaves the file its name."""
        if not self.is_on():
            opened = real(file, mode, *args, **kwargs)
            if opened.writable() and not self._thread.is_direct:
                self.opened.add(opened)
            return opened
        if len(args) < 6 and kwargs.get("opener") is None:
            kwargs["opener"] = lambda path, flags: os.open(path, flags, 0o666)
        self._thread.is_opening = True
        try:
            return real(file, mode, *args, **kwargs)
        finally:
            self._thread.is_opening = False

    def _getcwd(self, real: Any) -> str:
        return self.layer.apparent(real())

    def _remove(self, is_folder: bool, real: Any, path: Any, *, dir_fd: Any = None) -> None:
        self.layer.remove(self._text(path, dir_fd), is_folder)

    def _rename(self, real: Any, src: Any, dst: Any, **folders: Any) -> None:
        source = self._text(src, folders.get("src_dir_fd"))
        self.layer.rename(source, self._text(dst, folders.get("dst_dir_fd")))

    def _symlink(self, real: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        made = self.layer.locate(self._text(dst, kwargs.pop("dir_fd", None)), "create")
        real(src, made, *args, **kwargs)

    def _link(self, real: Any, src: Any, dst: Any, **options: Any) -> None:
        source = self.layer.locate(self._text(src, options.get("src_dir_fd")), "update")
        real(source, self.layer.locate(self._text(dst, options.get("dst_dir_fd")), "create"))

    def _names(self, path: Any) -> list[Any] | None:
        names = self.layer.names(os.fsdecode(path))
        return list(map(os.fsencode, names)) if names and isinstance(path, bytes) else names

    def _listdir(self, real: Any, path: Any = None) -> Any:
        names = self._names(os.curdir if path is None else path)
        return real(path) if names is None else names

    def _scandir(self, real: Any, path: Any = None) -> Any:
        folder = os.curdir if path is None else os.fspath(path)
        names = self._names(folder)
        return real(path) if names is None else _Entries(folder, names)

    def _rmtree(self, real: Any, *args: Any, **kwargs: Any) -> None:
        if self.is_on():  # It walks by descriptors where it can, which show only the real entries.
            options = vars(shutil)
            options.update(_use_fd_functions=False, _rmtree_impl=options["_rmtree_unsafe"])
        real(*args, **kwargs)


class _Entry:
    """As an `os.DirEntry`, which cannot be made."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Entries:
    """As what `os.scandir` returns."""

    def __init__(self, folder: Any, names: list[Any]) -> None:
        self._left = (_Entry(folder, name) for name in names)

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return next(self._left)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._left.close()


def path_of(descriptor: int) -> str:
    try:
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(descriptor, _F_GETPATH, bytes(1024)).rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        raise _refusal(f"file descriptor {descriptor}") from None


def _refusal(path: str) -> PermissionError:
    return PermissionError(errno.EACCES, "autofix lets the code change no file", path)
