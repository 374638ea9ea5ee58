"""A throwaway layer over the file system: writes go to it, and reads see it first.

It is a folder that mirrors the paths of the changed files, so several processes can share it.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from typing import Literal, NamedTuple

from autofix.guard.landlock import SHARED_MEMORY

Access = Literal["read", "create", "replace", "update"]
"""`create` fails if the file exists, and only `update` needs its old content."""
# The most that is copied for one update or move.
MAX_BYTES = 1 << 30
_MAX_LINKS = 40
_REMOVED = ".autofix-removed."
_SYSTEM = ("/dev/", "/proc/", "/sys/")


class _Place(NamedTuple):
    path: str
    """Absolute, and free of links."""
    layered: bool
    """The layer has an entry for it."""
    hidden: bool
    """It or a folder above it was removed, so the real entry no longer shows."""


class Layer:
    """Its methods need the real functions of `os`. Paths within `writable` are left as they are."""

    def __init__(self, folder: str, writable: Iterable[str]) -> None:
        self._writable = tuple(os.path.join(os.path.realpath(each), "") for each in writable)
        self._root = os.path.realpath(folder)

    def is_writable(self, real: str) -> bool:
        real = os.path.join(real, "")
        is_system = real.startswith(_SYSTEM) and not real.startswith(SHARED_MEMORY + "/")
        return is_system or real.startswith(self._writable)

    def is_used(self) -> bool:
        return os.path.isdir(self._root)

    def clear(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def apparent(self, stored: str) -> str:
        """The path that the user's code knows a path within the layer by."""
        if not stored.startswith(self._root + os.sep):
            return stored
        drive, _, rest = stored[len(self._root) + 1 :].partition(os.sep)
        return drive[1:].replace("=", ":").replace("+", os.sep) + os.sep + rest

    def locate(self, path: str, access: Access, follow: bool = True) -> str:
        """The path to use in its place."""
        if path in ("", os.devnull) or (access == "read" and not self.is_used()):
            return path
        place = self._find(path, follow and access != "create")
        stored = self._stored(place)
        if access == "read" or self.is_writable(place.path):
            return stored
        if access == "create" and os.path.lexists(stored):
            raise _error(errno.EEXIST, path)
        is_special = os.path.exists(stored) and not (os.path.isfile(stored) or _is_folder(stored))
        if follow and is_special:  # A pipe holds nothing to lose.
            return stored
        return self._take(place, keep=access == "update")

    def names(self, path: str) -> list[str] | None:
        """A folder's entries. None if the layer has no bearing on them."""
        if not path or not self.is_used():
            return None
        place = self._find(path, follow=True)
        if not (place.layered or place.hidden) and os.path.realpath(path) == place.path:
            return None
        return self._names(place)

    def remove(self, path: str, is_folder: bool) -> None:
        place = self._find(path, follow=False)
        stored, delete = self._stored(place), os.rmdir if is_folder else os.remove
        if self.is_writable(place.path):
            return delete(stored)
        if stat.S_ISDIR(os.lstat(stored).st_mode) != is_folder:
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self._names(place):
            raise _error(errno.ENOTEMPTY, path)
        return self._hide(place)

    def rename(self, source: str, target: str) -> None:
        old, new = self._find(source, follow=False), self._find(target, follow=False)
        is_folder = stat.S_ISDIR(os.lstat(self._stored(old)).st_mode)
        if old.path == new.path:
            return
        moved = old.path if self.is_writable(old.path) else self._take_whole(old, MAX_BYTES)[0]
        if self.is_writable(new.path):
            os.replace(moved, new.path)
        else:
            if os.path.lexists(self._stored(new)):
                self.remove(target, is_folder)
            os.replace(moved, self._take(self._find(target, follow=False), keep=False))
        if not self.is_writable(old.path):
            self._hide(old)

    def _find(self, path: str, follow: bool) -> _Place:
        trail: list[_Place] = []
        pending: list[str] = []

        def enter(way: str) -> None:
            drive, rest = os.path.splitdrive(way.replace(os.altsep or os.sep, os.sep))
            if rest.startswith(os.sep):
                top = drive + os.sep
                trail[:] = [_Place(top, os.path.isdir(self._upper(top)), False)]
            pending.extend(name for name in rest.split(os.sep)[::-1] if name not in ("", "."))

        enter(path if os.path.isabs(path) else os.path.join(self.apparent(os.getcwd()), path))
        links = 0
        while pending:
            name = pending.pop()
            if name == os.pardir:
                del trail[max(len(trail) - 1, 1) :]
                continue
            place = self._child(trail[-1], name)
            if place.path == "/proc":  # Its links are not paths.
                return _Place(os.path.join(place.path, *pending[::-1]), False, False)
            stored = self._stored(place)
            if not ((pending or follow) and os.path.islink(stored)):
                trail.append(place)
            elif (links := links + 1) > _MAX_LINKS:
                raise _error(errno.ELOOP, path)
            else:
                enter(os.readlink(stored))
        return trail[-1]

    def _child(self, folder: _Place, name: str) -> _Place:
        path = os.path.join(folder.path, name)
        if not folder.layered:
            return _Place(path, False, folder.hidden)
        hidden = folder.hidden or os.path.lexists(self._tombstone(path))
        return _Place(path, os.path.lexists(self._upper(path)), hidden)

    def _upper(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        name = "@" + drive.replace(":", "=").replace(os.sep, "+")
        return os.path.join(self._root, name) + rest.rstrip(os.sep)

    def _tombstone(self, path: str) -> str:
        folder, name = os.path.split(self._upper(path))
        return os.path.join(folder, _REMOVED + name)

    def _stored(self, place: _Place) -> str:
        """A folder that has entries in both is known by the real one."""
        if place.hidden or (place.layered and not _is_folder(place.path)):
            return self._upper(place.path)
        return place.path

    def _names(self, place: _Place) -> list[str]:
        names = dict.fromkeys(os.listdir(self._stored(place)))
        own = os.listdir(self._upper(place.path)) if place.layered else []
        for name in (each for each in own if each.startswith(_REMOVED)):
            names.pop(name, None)
            names.pop(name[len(_REMOVED) :], None)
        return list(dict.fromkeys([*names, *(n for n in own if not n.startswith(_REMOVED))]))

    def _take(self, place: _Place, keep: bool) -> str:
        """Its path in the layer, where it now exists if it existed before."""
        upper, stored = self._upper(place.path), self._stored(place)
        if not os.path.isdir(self._stored(self._find(os.path.dirname(place.path), follow=True))):
            raise _error(errno.ENOENT, place.path)
        os.makedirs(os.path.dirname(upper), exist_ok=True)
        if stored == upper or not os.path.lexists(stored):
            return upper
        if os.path.islink(stored):
            os.symlink(os.readlink(stored), upper)
        elif os.path.isdir(stored):
            os.makedirs(upper, exist_ok=True)
        elif keep and os.path.isfile(stored):
            _spend(MAX_BYTES, stored)
            handle, partial = tempfile.mkstemp(dir=self._root)  # Another rank may be reading.
            os.close(handle)
            shutil.copy2(stored, partial)
            if not os.path.lexists(upper):
                os.replace(partial, upper)
        else:
            open(upper, "ab").close()
        return upper

    def _take_whole(self, place: _Place, room: int) -> tuple[str, int]:
        """With all that is within it. Also returns how many more bytes may be copied."""
        stored = self._stored(place)
        room = room if place.layered else _spend(room, stored)
        names = self._names(place) if _is_folder(stored) else []
        upper = self._take(place, keep=True)
        for name in names:
            room = self._take_whole(self._child(place._replace(layered=True), name), room)[1]
        return upper, room

    def _hide(self, place: _Place) -> None:
        upper = self._upper(place.path)
        os.makedirs(os.path.dirname(upper), exist_ok=True)
        open(self._tombstone(place.path), "ab").close()
        if _is_folder(upper):
            shutil.rmtree(upper)
        elif os.path.lexists(upper):
            os.remove(upper)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _spend(room: int, path: str) -> int:
    room -= os.lstat(path).st_size
    if room < 0:
        raise PermissionError(errno.EACCES, "autofix cannot change a copy of so large a file", path)
    return room


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
