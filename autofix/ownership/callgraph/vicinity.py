"""The least code that a question about a definition can be answered from.

Anybody may call what is public, with anything, which covers all that other callers could show. So
the definition is read only with what can change it: its bases and subclasses, the functions that
build it, those of its file that may change any layer, and what meddling.py finds.

That is all for a library that no script of the project runs, whose program is elsewhere. A program
comes to it if the code around the whole file is too much work.
"""

import ast
import os
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from autofix.index.project import Index
from autofix.index.scopes import File, last_name
from autofix.index.users import module_name
from autofix.ownership.callgraph.chains import call_chains_in
from autofix.ownership.callgraph.extent import (
    MAX_FILES,
    SMALL_PROJECT,
    Extent,
    add_hooks,
)
from autofix.ownership.callgraph.meddling import SETTERS
from autofix.portable.syntax.trees import DEFINITIONS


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


def vicinity_of(index: Index, definitions: dict[ast.stmt, File], is_library: bool) -> Extent:
    extent = Extent(list(dict.fromkeys(definitions.values())), is_library=is_library)
    meddling = SETTERS | call_chains_in(index).leading_to_hooks(by_methods=False)
    followed = list(definitions.items())
    for node, file in followed:
        extent.statements[node] = file
        if not isinstance(node, DEFINITIONS):
            continue
        others = _other_users(index, file.path, node.name)
        more: list[tuple[ast.stmt, File]] = []
        if node.name.startswith("_") and not others and not file.module.introspects:
            extent.hidden.add(node)
            more += ((each, file) for each, words in file.words_of.items() if node.name in words)
        if isinstance(node, ast.ClassDef):
            bases = set(map(last_name, node.bases))
            extent.statements |= {e: file for e in file.tree.body if getattr(e, "name", 0) in bases}
            calls = (each for each in file.calls if last_name(each.func) in meddling)
            extent.meddlers += ((file, each) for each in calls if file.top_level(each) is not node)
            for user in filter(None, (file, *map(index.file, others[:MAX_FILES]))):
                for use in _uses(user, node):
                    if isinstance(user.parents[use], ast.ClassDef):
                        more.append((user.top_level(use), user))
                    elif isinstance(user.parents[use], ast.Tuple):
                        extent.meddlers += _members_given_to_type(user, use)
                    elif user.top_level(use) is not node:
                        extent.meddlers.append((user, use))
        followed += (each for each in more if each not in followed)
    extent.open = set(extent.statements.values())
    if not is_library:
        add_hooks(index, extent)
    return extent


def _packages(index: Index, path: str) -> list[Path]:
    """Those around a file, from the innermost."""
    return list(takewhile(lambda each: index.imports.is_package(str(each)), Path(path).parents))


def _other_users(index: Index, path: str, name: str) -> list[str]:
    """The files that may import the name, from its module or from a package around that."""
    packages = (
        e for e in _packages(index, path) if index.may_provide(str(e / "__init__.py"), name)
    )
    return index.users.importing(name, path, [module_name(path), *(e.name for e in packages)])


def _uses(file: File, kind: ast.ClassDef) -> Iterator[ast.expr]:
    """Those that derive from the class, build it or set something on it."""
    names = file.aliases_of({kind.name})
    own = file.module.bindings.get(kind.name, ())
    if kind in own or not own:
        names.add(kind.name)
    plain = (each for each in file.parents if type(each) is ast.Name and each.id in names)
    for use in (*plain, *file.attributes.get(kind.name, ())):
        match file.parents[use]:
            case ast.ClassDef() | ast.Attribute(ctx=ast.Store()):
                yield use
            case ast.Call(callee) if callee is use:
                yield use
            case ast.Tuple() as bases:
                yield from [use] * (last_name(getattr(file.parents[bases], "func", 0)) == "type")


def _members_given_to_type(file: File, base: ast.expr) -> Iterator[tuple[File, ast.AST]]:
    """A node of each function that may be a method of the subclass."""
    words = file.words_of[file.top_level(base)]
    yield file, base
    for each in file.tree.body:
        if isinstance(each, ast.FunctionDef) and each.name in words:
            yield file, each.body[0]
