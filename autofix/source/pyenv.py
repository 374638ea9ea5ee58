"""The interpreter that a shim of pyenv would start, found from pyenv's files as pyenv does."""

import os
import re
from pathlib import Path


def behind_shim(program: str) -> str:
    """Any other program, or a shim whose version is not installed, is returned as it is."""
    shim = Path(program)
    root = shim.parent.parent
    if shim.parent.name != "shims" or not (root / "versions").is_dir():
        return program
    installed = sorted(os.listdir(root / "versions"), key=_numbers, reverse=True)
    for wanted in _selected(root):
        # `3.10` means the latest `3.10.x`. Only listed names count, as a project may give a path.
        latest = (each for each in installed if re.fullmatch(rf"{re.escape(wanted)}(\.\d+)+", each))
        for name in [wanted] if wanted in installed else latest:
            if (found := root / "versions" / name / "bin" / shim.name).is_file():
                return str(found)
    return program


def _selected(root: Path) -> list[str]:
    if given := os.environ.get("PYENV_VERSION"):
        return given.split(":")
    local = (folder / ".python-version" for folder in (Path.cwd(), *Path.cwd().parents))
    for file in (*local, root / "version"):
        if os.path.isfile(file) and os.access(file, os.R_OK):
            lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            return [word for line in lines for word in line.split()[:1]]
    return []


def _numbers(name: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", name)]
