"""Find the file that an import means, in the project or among its installed packages."""

import glob
import os
import re
import sys
from functools import cached_property

from autofix.source.project import Project

# Their operations are described by the table or by hand, not by their source.
_DESCRIBED = ("torch", "numpy", "einops")
_KNOWN_BY_NAME = frozenset({*_DESCRIBED, *sys.stdlib_module_names})
_IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from) torch\b", re.MULTILINE)


class Imports:
    """A module is named by its file, and a namespace package by its folder."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._exists: dict[str, bool] = {}
        self._search_paths: dict[str, list[str]] = {}
        self._installed: dict[str, str | None] = {}

    def resolve(self, importer: str, name: str, level: int = 0) -> str | None:
        """The module that `importer` means by a dotted name."""
        parts = name.split(".") if name else []
        folder = os.path.dirname(importer)
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            return self._find(folder, parts)
        if parts[0] in _DESCRIBED:
            return None
        candidates = (self._find(base, parts) for base in self._search_path(folder, parts[0]))
        return next(filter(None, candidates), None)

    def submodule(self, package: str, name: str) -> str | None:
        folder, file = os.path.split(package)
        if file.endswith(".py") and file != "__init__.py":
            return None
        return self._find(folder if file == "__init__.py" else package, [name])

    def project_path(self, folder: str) -> list[str]:
        """The folders above the importer that are not packages, then those that are."""
        root, above = self.project.root, []
        while folder.startswith(root) and folder != os.path.dirname(folder):
            above.append(folder)
            folder = os.path.dirname(folder)
        above.sort(key=self.is_package)
        return [*above, *(os.path.join(each, "src") for each in above)]

    def is_package(self, folder: str) -> bool:
        return self.is_file(os.path.join(folder, "__init__.py"))

    def is_file(self, path: str) -> bool:
        if path not in self._exists:
            self._exists[path] = self.project.exists(path)
        return self._exists[path]

    def _search_path(self, folder: str, top: str) -> list[str]:
        if folder not in self._search_paths:
            self._search_paths[folder] = self.project_path(folder)
        bases = self._search_paths[folder]
        if top in _KNOWN_BY_NAME:
            # Only a script's own folder comes before the standard library.
            return [] if self.is_package(folder) else [folder]
        if any(self._find(base, [top], namespaces=False) for base in bases):
            return bases
        return [*bases, *filter(None, [self._installed_base(top) or self._top_level.get(top)])]

    @cached_property
    def _top_level(self) -> dict[str, str | None]:
        """Where the project keeps its one package or module of each name, off the usual paths."""
        files, found = set(self.project.files), dict[str, str | None]()
        for path in files:
            stem = path.removesuffix(os.sep + "__init__.py").removesuffix(".py")
            base, name = os.path.split(stem)
            if os.path.join(base, "__init__.py") not in files:
                found[name] = None if name in found else base
        return found

    def _installed_base(self, top: str) -> str | None:
        """Where a package is installed, if it builds on torch."""
        if top not in self._installed:
            paths = self.project.environment.paths
            bases = (base for base in paths if self._find(base, [top], False))
            base = next(bases, None)
            self._installed[top] = base if base and _uses_torch(os.path.join(base, top)) else None
        return self._installed[top]

    def _find(self, base: str, parts: list[str], namespaces: bool = True) -> str | None:
        stem = os.path.join(base, *parts)
        for path in (os.path.join(stem, "__init__.py"), *[stem + ".py"] * bool(parts)):
            if self.is_file(path):
                return path
        return stem if namespaces and os.path.isdir(stem) else None


def _uses_torch(stem: str) -> bool:
    stem = glob.escape(stem)
    for pattern in (stem + ".py", os.path.join(stem, "*.py"), os.path.join(stem, "*", "*.py")):
        for path in sorted(glob.glob(pattern))[:40]:
            try:
                with open(path, "rb") as file:
                    if _IMPORTS_TORCH.search(file.read(4096)):
                        return True
            except OSError:
                continue
    return False
