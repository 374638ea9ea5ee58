"""An editable install finds every file, so only this notices one that a wheel would lack."""

import tomllib
from importlib import import_module
from pathlib import Path

from support import REPOSITORY

SETUPTOOLS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_package_is_listed():
    found = {
        ".".join([name, *each.parent.relative_to(REPOSITORY / folder).parts])
        for name, folder in SETUPTOOLS["package-dir"].items()
        for each in (REPOSITORY / folder).rglob("__init__.py")
    }
    assert set(SETUPTOOLS["packages"]) == found


def test_every_data_file_is_listed():
    listed = {
        file
        for package, globs in SETUPTOOLS["package-data"].items()
        for glob in globs
        for file in Path(import_module(package).__file__).resolve().parent.glob(glob)
    }
    files = (REPOSITORY / "autofix").rglob("*")
    assert listed == {each for each in files if each.suffix in (".json", ".md", ".typed")}
