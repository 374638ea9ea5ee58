"""Which files the user named, and which project they belong to."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from autofix.source.gitignore import MARKERS, Ignored

SUFFIXES = (".py", ".ipynb")
YAML_SUFFIXES = (".yaml", ".yml")
# How the lock files of editors begin, and the attributes that macOS puts in an archive.
LITTER = (".#", ".~", "~$", "._")
EXCLUDED_FOLDERS = frozenset(
    ".bzr .direnv .eggs .git .git-rewrite .hg .ipynb_checkpoints .mypy_cache .nox .pants.d "
    ".pytest_cache .pytype .ruff_cache .svn .tox .venv .autofix_cache __pycache__ "
    "__pypackages__ _build buck-out dist node_modules site-packages venv".split()
)
_PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


def walk(
    folder: str,
    keeps: Callable[[str], bool],
    ignored: Ignored | None,
    unreadable: Callable[[OSError], None] | None = None,
    ignored_files: bool = False,
    suffixes: tuple[str, ...] = SUFFIXES,
) -> Iterator[str]:
    """The source files under a folder. `keeps` is asked about each file and folder on the way."""
    rules = {folder: ignored}
    for parent, folders, names in os.walk(folder, onerror=unreadable):
        ignored = rules.pop(parent)
        if parent != folder and ("pyvenv.cfg" in names or "conda-meta" in folders):
            folders.clear()
            continue
        if ignored is not None and not (MARKERS.isdisjoint(names) and ".git" not in folders):
            ignored = ignored.entering(parent)
        prefix = os.path.join(parent, "")
        folders[:] = [
            name
            for name in sorted(folders)
            if keeps(prefix + name) and not (ignored and ignored.covers(prefix + name, True))
        ]
        rules.update((prefix + name, ignored) for name in folders)
        named = (name for name in names if name.lower().endswith(suffixes))
        for path in sorted(prefix + name for name in named if not name.startswith(LITTER)):
            if keeps(path) and (ignored_files or not (ignored and ignored.covers(path))):
                yield path


def is_config(path: str) -> bool:
    return path.endswith((*YAML_SUFFIXES, ".json"))


def python_files(
    folder: str, root: str | None = None, suffixes: tuple[str, ...] = SUFFIXES
) -> Iterator[str]:
    """Code that is not reported on may still be a caller, so the settings have no say here.

    Folders that git ignores are left out, since they often hold data by the million.
    """

    def keeps(path: str) -> bool:
        return path.rpartition(os.sep)[2] not in EXCLUDED_FOLDERS

    return walk(folder, keeps, Ignored.above(folder, root or folder), None, True, suffixes)


def without_twins(files: Iterable[str]) -> list[str]:
    """A link and its target are one file, which must not be reported or edited twice."""
    real_folder = cache(os.path.realpath)
    chosen: dict[str, str] = {}
    for file in files:
        folder, name = os.path.split(file)
        if os.path.islink(file):
            chosen.setdefault(os.path.normcase(os.path.realpath(file)), file)
        else:
            chosen[os.path.normcase(os.path.join(real_folder(folder), name))] = file
    return list(chosen.values())


def project_root(path: str) -> str:
    """The nearest folder with a project marker; failing that, the one above the top package."""
    start = folder = path if os.path.isdir(path) else os.path.dirname(path)
    home, here = os.path.expanduser("~"), os.getcwd()
    while folder not in (home, os.path.dirname(folder)):
        if any(os.path.exists(os.path.join(folder, name)) for name in _PROJECT_MARKERS):
            return folder
        folder = os.path.dirname(folder)
    if here not in (home, os.path.dirname(here)) and is_within(start, here):
        start = here
    while os.path.exists(os.path.join(start, "__init__.py")) and start != os.path.dirname(start):
        start = os.path.dirname(start)
    return start


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def shown(path: str) -> str:
    """Relative to the working directory, with forward slashes."""
    try:
        return os.path.relpath(path).replace(os.sep, "/")
    except ValueError:  # Another drive.
        return path.replace(os.sep, "/")
