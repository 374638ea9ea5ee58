"""Replace files so that each is wholly old or wholly new, and a group of them all or none."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autofix.source.errors import SourceError


class FileUpdate(NamedTuple):
    path: str
    old: bytes | None
    """What the file must still hold. None lets it hold anything, or not exist."""
    new: bytes


class WriteError(SourceError):
    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


def replace(changes: Sequence[FileUpdate]) -> None:
    """Whatever needs room on the disk is done first, so that the rest is only renaming."""
    with contextlib.ExitStack() as temporaries:
        staged = []
        for change in changes:
            with _blaming(change.path):
                target = os.path.realpath(change.path)
                _check(target, change.old)
                new = temporaries.enter_context(_beside(target, change.new))
                old = None
                if len(changes) > 1 and change.old is not None:
                    old = temporaries.enter_context(_beside(target, change.old))
                staged.append((change, target, new, old))
        try:
            for change, target, new, _ in staged:
                with _blaming(change.path):
                    _check(target, change.old)
                    os.replace(new, target)
        except BaseException:
            for change, target, new, old in staged:
                if old is not None and not os.path.exists(new):
                    with _blaming(change.path, "holds part of a fix, and cannot be restored"):
                        os.replace(old, target)
            raise


@contextlib.contextmanager
def _blaming(path: str, failure: str = "cannot write") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, f"{failure}: {error.strerror}") from None
    except SourceError as error:
        raise WriteError(path, str(error)) from None


def _check(target: str, expected: bytes | None) -> None:
    if not os.path.exists(target):
        if expected is None:
            return
        raise SourceError("removed since it was read")
    # Renaming would get round a read-only file.
    if not os.access(target, os.W_OK):
        raise SourceError("the file is read-only; left alone")
    if expected is not None:
        with open(target, "rb") as file:
            if file.read(len(expected) + 1) != expected:
                raise SourceError("changed since it was read; left alone")


@contextlib.contextmanager
def _beside(target: str, data: bytes) -> Iterator[str]:
    handle, temporary = tempfile.mkstemp(".tmp", ".autofix-", os.path.dirname(target))
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _give_attributes(target, temporary)
        yield temporary
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def _give_attributes(target: str, temporary: str) -> None:
    if not os.path.exists(target):
        folder_mode = os.stat(os.path.dirname(target)).st_mode
        os.chmod(temporary, stat.S_IRUSR | stat.S_IWUSR | folder_mode & 0o044)
        return
    status = os.stat(target)
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):  # Only root can give a file away.
                os.chown(temporary, owner, group)
    # Some mounted drives have no modes to set.
    with contextlib.suppress(PermissionError):
        shutil.copystat(target, temporary)
        os.utime(temporary)
