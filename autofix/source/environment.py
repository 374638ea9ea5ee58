"""A Python environment as its files describe it. Its interpreter is never run."""

import contextlib
import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from autofix.hazard import Release
from autofix.source import pyenv

_INTERPRETERS = (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",), ("bin", "python3"))
_PYTHON_RELEASE = re.compile(r"python(\d)\.(\d+)")
_TORCH_RELEASE = re.compile(r"""^__version__\b.*?['"](\d+)\.(\d+)""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Environment:
    python: str
    paths: tuple[str, ...] = ()
    """Where its imports are looked for, in order."""
    python_release: Release | None = None
    torch: Release | None = None
    origin: str = ""
    """Why it was chosen, such as "the active conda environment". Empty for autofix's own."""


def own_environment() -> Environment:
    paths = tuple(filter(None, sys.path))
    return Environment(sys.executable, paths, sys.version_info[:2], _torch_release(paths))


def read_environment(name: str, origin: str) -> Environment:
    """`name` is an interpreter's path, a command, or an environment's folder."""
    within = (os.path.join(name, *place) for place in _INTERPRETERS)
    found = next(filter(os.path.isfile, within), None) or shutil.which(name)
    if found is None:
        return Environment(name, origin=origin)
    # Following a link would leave a virtual environment.
    python = pyenv.behind_shim(os.path.abspath(found))
    prefix = _prefix(python)
    if prefix == _prefix(sys.executable) and os.path.samefile(python, sys.executable):
        return own_environment()
    release = _python_release(python, prefix)
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sites = filter(os.path.isdir, _site_folders(prefix, release))
    paths = (*map(os.path.abspath, given), *(each for site in sites for each in _with_pth(site)))
    return Environment(python, tuple(dict.fromkeys(paths)), release, _torch_release(paths), origin)


def _prefix(python: str) -> str:
    above = os.path.dirname(os.path.dirname(python))
    if os.path.isfile(os.path.join(above, "pyvenv.cfg")):
        return os.path.realpath(above)
    return _installed_in(os.path.dirname(os.path.realpath(python)))


def _installed_in(folder: str) -> str:
    """On Windows the interpreter lies in the prefix itself."""
    return os.path.dirname(folder) if os.path.basename(folder) == "bin" else folder


def _venv_settings(prefix: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in _text(prefix, "pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _python_release(python: str, prefix: str) -> Release | None:
    venv = _venv_settings(prefix)
    names = [
        "python" + venv.get("version", venv.get("version_info", "")),
        os.path.basename(os.path.realpath(python)),
        # conda links `python3.1` to `python3.10`.
        *map(os.path.realpath, glob.glob(os.path.join(glob.escape(prefix), "lib", "python?.*"))),
    ]
    found = next(filter(None, (_PYTHON_RELEASE.match(os.path.basename(n)) for n in names)), None)
    return (int(found[1]), int(found[2])) if found else None


def _site_folders(prefix: str, release: Release | None) -> list[str]:
    """As the `site` module lays them out, Debian's too."""
    lib = "python{}.{}".format(*release) if release else "python3"

    def under(top: str) -> list[str]:
        places = (
            f"lib/{lib}/site-packages",
            f"lib64/{lib}/site-packages",
            "Lib/site-packages",
            f"local/lib/{lib}/dist-packages",
            "lib/python3/dist-packages",
        )
        return [os.path.realpath(os.path.join(top, each)) for each in places]

    venv = _venv_settings(prefix)
    if venv and venv.get("include-system-site-packages", "").lower() != "true":
        return under(prefix)
    user = [] if os.environ.get("PYTHONNOUSERSITE") else under(os.path.expanduser("~/.local"))[:1]
    if not venv:
        return [*user, *under(prefix)]
    return [*under(prefix), *user, *under(_installed_in(venv.get("home", prefix)))]


def _with_pth(site: str) -> Iterator[str]:
    """The folder, and those that its `.pth` files list. Their `import` lines are not run."""
    yield site
    for name in sorted(glob.glob("*.pth", root_dir=site)):
        listed = (os.path.join(site, line.rstrip()) for line in _text(site, name).splitlines())
        yield from map(os.path.normpath, filter(os.path.isdir, listed))


def _torch_release(paths: tuple[str, ...]) -> Release | None:
    matches = (_TORCH_RELEASE.search(_text(path, "torch", "version.py")) for path in paths)
    found = next(filter(None, matches), None)
    return (int(found[1]), int(found[2])) if found else None


def _text(*parts: str) -> str:
    """Empty unless it is a regular file that can be read."""
    path = os.path.join(*parts)
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as f:
            return f.read()
    return ""
