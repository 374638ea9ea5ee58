"""The code that this process has run: the project around it, and IPython's cells as a notebook."""

import linecache
import os
import sys
from typing import Any

from autofix.source.discovery import is_within, project_root
from autofix.source.notebook import Notebook
from autofix.source.project import Project
from autofix.tracing.cells import Cells

CELLS = "<ipython>"
"""The path of a finding in a cell, which is numbered as in IPython's prompt."""


def running_code() -> tuple[Project, Cells]:
    root = project_root(os.getcwd())
    shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return Project(root), Cells({}, [])
    history = shell.history_manager.input_hist_raw[1:]
    # An earlier try of the last cell would be taken for the one that fails.
    tried = [None if each == history[-1] else each for each in history[:-1]]
    notebook = Notebook.from_cells(os.path.abspath(CELLS), [*tried, *history[-1:]])
    numbers = getattr(shell.compile, "_filename_map", {})
    # IPython 7, which Colab has, keeps the cells' code in a table of its own and numbers none.
    paths = [*numbers, *getattr(linecache, "_ipython_cache", ())]
    ran = {path: "".join(linecache.getlines(path)) for path in paths}
    return Project(root, {notebook.path: notebook}), Cells(ran, [notebook], numbers)


def imported_files(project: Project) -> list[str]:
    """A notebook's folder can hold a mounted drive, which takes minutes to list."""
    modules = (vars(each) for each in list(sys.modules.values()) if isinstance(each, type(sys)))
    paths = (str(each.get("__file__")) for each in modules)
    own = (path for path in paths if path.endswith(".py") and is_within(path, project.root))
    return [*dict.fromkeys(filter(project.owns, own)), *project.overlay]
