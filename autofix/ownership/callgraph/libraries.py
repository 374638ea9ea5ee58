"""The extent of a question about a library that no script of the project runs.

Its program is elsewhere and may call any public definition with anything, which covers all that
the library's own calls could show. So a definition is read only with what can change it: its bases
and subclasses, the functions of its file that build it or may hook any layer, and what meddling.py
finds.
"""

import ast
import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from autofix.index.project import Index, module_name, nearest_first
from autofix.index.scopes import File, last_name
from autofix.ownership.callgraph.extent import (
    DEFINITIONS,
    MAX_FILES,
    SMALL_PROJECT,
    Extent,
)
from autofix.ownership.callgraph.meddling import meddling_in
from autofix.source.words import PACKAGE_IMPORT


def is_of_a_library(index: Index, file: File) -> bool:
    """A script outside the packages counts if it names this one, and one inside if it trains."""
    words, root = index.project.words, index.project.root
    packages = _packages(index, file.path)
    if not packages or packages[-1] in Path(root, "_").parents:
        return False
    outside = (e for e in index.project.files if not index.imports.is_package(os.path.dirname(e)))
    wanted = (module_name(file.path), "backward")
    return not (
        index.is_smaller_than(SMALL_PROJECT)
        or any(words.has(each, packages[-1].name) for each in outside)
        or any(words.has_any(each, wanted) for each in index.files_with("__main__"))
    )


def extent_within(index: Index, definitions: dict[ast.stmt, File]) -> Extent:
    extent = Extent(list(dict.fromkeys(definitions.values())), is_library=True)
    hooking = meddling_in(index).leading_to_hooks(by_methods=False)
    followed = list(definitions.items())
    for node, file in followed:
        extent.statements[node] = file
        if not isinstance(node, DEFINITIONS):
            continue
        users = [each for each in file.tree.body if node.name in file.words_of[each]]
        others = _other_users(index, file.path, node.name)
        more = [(each, file) for each in users if node.name in _bases(each)]
        if node.name.startswith("_") and not others:
            extent.hidden.add(node)
            more += ((each, file) for each in users)
        if isinstance(node, ast.ClassDef):
            bases = (e for e in file.tree.body if getattr(e, "name", None) in _bases(node))
            patches = (each for each in users if not isinstance(each, DEFINITIONS))
            extent.statements |= dict.fromkeys([*bases, *patches], file)
            wanted = {node.name, "setattr", "add_module", *hooking}
            calls = (each for each in file.calls if last_name(each.func) in wanted)
            extent.meddlers += ((file, each) for each in calls if file.top_level(each) is not node)
            more += (e for path in others[:MAX_FILES] for e in _subclasses(index, path, node.name))
        followed += (each for each in more if each not in followed)
    extent.open = set(extent.statements.values())
    return extent


def _packages(index: Index, path: str) -> list[Path]:
    """Those around a file, from the innermost."""
    return list(takewhile(lambda each: index.imports.is_package(str(each)), Path(path).parents))


def _other_users(index: Index, path: str, name: str) -> list[str]:
    """The files that spell the name, and a module that may provide it."""
    modules = {module_name(path), PACKAGE_IMPORT}
    for each in _packages(index, path):
        if index.may_provide(str(each / "__init__.py"), name):
            modules.add(each.name)
    spelling = (each for each in index.files_with(name) if each != path)
    return nearest_first(path, (e for e in spelling if index.project.words.has_any(e, modules)))


def _subclasses(index: Index, path: str, name: str) -> Iterator[tuple[ast.stmt, File]]:
    if path.endswith(".py") and (tree := index.tree(path)):
        imports = (e for node in tree.body if isinstance(node, ast.ImportFrom) for e in node.names)
        names = {name, *(each.asname for each in imports if each.name == name)}
        is_another = any(getattr(each, "name", None) == name for each in tree.body)
        for node in tree.body:
            plain = {each.id for each in getattr(node, "bases", ()) if isinstance(each, ast.Name)}
            if (_bases(node) & names) - ({name} & plain if is_another else set()):
                yield from ((node, file) for file in filter(None, [index.file(path)]))


def _bases(node: ast.stmt) -> set[str]:
    return set(map(last_name, getattr(node, "bases", ())))
