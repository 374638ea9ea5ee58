"""The indexed files of a project, and the files that use each."""

import ast
import os
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from autofix.index.definitions import Reaching, reaching_definitions
from autofix.index.imports import Imports
from autofix.index.scopes import File, Scope, last_name
from autofix.index.users import Users
from autofix.source.errors import SourceError
from autofix.source.file import SourceFile
from autofix.source.notebook import Notebook
from autofix.source.project import Project

# Trees by path, with their texts. They outlive an index, so that an edit parses one file.
ParsedFiles = dict[str, tuple[str, ast.Module]]

_FEW_FILES = 8
_IMPORTS_BY_NAME = (
    "import_module", "__import__", "locate", "resolve_name", "run_module", "run_path",
    "spec_from_file_location", "load_source",
)  # fmt: skip


class Index:
    def __init__(self, project: Project, parsed: ParsedFiles) -> None:
        self.project, self.imports = project, Imports(project)
        self.users = Users(project)
        self._parsed = parsed
        self._files: dict[str, File | None] = {}
        self._reaching: dict[Scope, Reaching] = {}
        self._tables: dict[ast.AST, bool] = {}
        self.shared: dict[type, Any] = {}
        """What its users derive from the whole project, by its class. It holds no nodes."""

    def forget(self) -> None:
        """Let go of the files, whose scopes take much memory."""
        self._files, self._reaching, self._tables = {}, {}, {}

    def file(self, path: str) -> File | None:
        """None if it cannot be read."""
        if path not in self._files:
            try:
                source = self.project.pin(path)
                self._files[path] = File(source, self._tree_of(source))
            except SourceError:
                self._files[path] = None
        return self._files[path]

    def tree(self, path: str) -> ast.Module | None:
        """Without its scopes, which cost more than parsing does. It stays among the parsed."""
        if file := self._files.get(path):
            return file.tree
        try:
            source = self.project.pin(path)
            self._parsed[path] = source.text, self._tree_of(source)
        except SourceError:
            return None
        return self._parsed[path][1]

    def _tree_of(self, source: SourceFile) -> ast.Module:
        known = self._parsed.get(source.path)
        return known[1] if known and known[0] == source.text else source.parse()

    def is_whole(self, path: str) -> bool:
        """All of its code was read, to the last cell."""
        file = self.file(path)
        return file is not None and not (isinstance(file.source, Notebook) and file.source.skipped)

    def definitions(self, file: File, use: ast.Name) -> Iterable[ast.AST]:
        """The bindings that may reach a use. None do for a builtin or a name from `import *`."""
        scope = file.scope_of(use)
        frame, owner = scope.frame, scope.owner_of(use.id)
        if owner is not frame:
            return owner.bindings.get(use.id, ())
        if frame not in self._reaching:
            self._reaching[frame] = reaching_definitions(frame)
        return self._reaching[frame].get(use) or owner.bindings.get(use.id, ())

    def assigned(self, file: File, use: ast.Name) -> Iterator[ast.expr | None]:
        """For each of those the value of `name = value`, or None if it is bound in another way."""
        for each in self.definitions(file, use):
            statement = file.parents[each]
            yield statement.value if isinstance(statement, ast.Assign) else None

    def only_value(self, file: File, use: ast.Name) -> ast.expr | None:
        """That of the one assignment that reaches a use."""
        values = list(self.assigned(file, use))
        return values[0] if len(values) == 1 else None

    def files_with(self, word: str) -> list[str]:
        """The files and configs that may use a name. This only chooses which to parse."""
        return self.project.words.files_with(word)

    def may_provide(self, path: str, name: str) -> bool:
        """Whether `import *` from a module is worth parsing it for."""
        return self.project.words.may_provide(path, name)

    def is_smaller_than(self, lines: int) -> bool:
        counts = (self.project.words.data(each).count(b"\n") for each in self.project.files)
        return all(total <= lines for total in accumulate(counts))

    def is_constant_table(self, file: File, display: ast.expr) -> bool:
        """It is the value of a global that every file only looks things up in."""
        match file.parents[display]:
            case ast.Assign([ast.Name(name) as target]) if self.project.owns(file.path):
                if target not in self._tables:
                    paths = self.files_with(name)
                    users = map(self.file, paths) if len(paths) <= _FEW_FILES else [None]
                    self._tables[target] = all(e and _only_looks_up(e, name, target) for e in users)
                return self._tables[target]
        return False

    def computed_imports(self, path: str) -> Iterator[str]:
        """The files that import a module by a name that could be this one's."""
        parts = os.path.splitext(os.path.relpath(path, self.project.root))[0].split(os.sep)
        names = [".".join(parts[start:]) for start in range(len(parts))]
        self.project.words.look_up(_IMPORTS_BY_NAME)
        for other in dict.fromkeys(each for w in _IMPORTS_BY_NAME for each in self.files_with(w)):
            file = self.file(other) if other.endswith((".py", ".ipynb")) else None
            for call in file.calls if file else ():
                if last_name(call.func) in _IMPORTS_BY_NAME and call.args:
                    is_path = last_name(call.func) in _IMPORTS_BY_NAME[-3:]
                    prefix = "" if is_path else known_prefix(call.args[0]).lstrip(".")
                    if any(each.startswith(prefix) or prefix.startswith(each) for each in names):
                        yield other


def _only_looks_up(file: File, table: str, definition: ast.AST) -> bool:
    statements = (each for each, words in file.words_of.items() if table in words)
    for node in (each for statement in statements for each in ast.walk(statement)):
        if isinstance(node, ast.alias) and node.name == table and node.asname:
            return False
        if last_name(node) == table and node is not definition:
            match file.parents[node]:
                case ast.Subscript(ctx=ast.Load()) | ast.Compare():
                    pass
                case ast.Attribute(attr="get" | "keys" | "values" | "items"):
                    pass
                case _:
                    return False
    return True


def known_prefix(node: ast.expr) -> str:
    """What a computed string starts with: `conv` for `f"conv{i}"` and `"conv%d" % i`."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr([first, *_]) | ast.BinOp(first, ast.Add()):
            return known_prefix(first)
        case ast.BinOp(ast.Constant(str(text)), ast.Mod()):
            return text.partition("%")[0]
        case ast.Call(ast.Attribute(ast.Constant(str(text)), "format")):
            return text.partition("{")[0]
    return ""
