"""The changed files of one version, in normal form."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from autofix.portable.syntax.trees import DEFINITIONS, header_lines, header_nodes
from autofix.portable.syntax.uses import names_bound
from autofix.source.file import SourceFile
from autofix.verify.changes import normal_form
from autofix.verify.changes.change import Change, Needs
from autofix.verify.changes.normal_form import Statement, last_name
from autofix.verify.changes.spellings import ACTIVATIONS, as_functions, restore_names
from autofix.verify.versions import Pair


class Located(NamedTuple):
    path: str
    statement: Statement
    rows: frozenset[int]


class Version:
    def __init__(self, pairs: Mapping[str, Pair], old: "Version | None" = None) -> None:
        """The new version is the one that is given the `old`."""
        self.added = old is not None
        self.statements: list[Located] = []
        self.imports: dict[tuple[str, str], tuple[str, int]] = {}
        self.unloaded: dict[tuple[str, str], int] = {}
        """By file and name, the line of an import or an annotation that no run evaluates."""
        self.defined: set[str] = set()
        self.bound: set[tuple[str, str]] = set()
        values: dict[str, set[str]] = defaultdict(set)
        for path, pair in pairs.items():
            text = pair.after if old else pair.before
            tree = SourceFile(path, text.code).parse()
            if old is not None:
                restore_names(tree, [n.statement for n in old.statements if n.path == path])
            self.imports.update(((path, name), source) for name, source in _imports(tree))
            self.unloaded.update(((path, name), line) for name, line in _unloaded(tree))
            for each in normal_form.statements(tree):
                rows = frozenset(text.lines[n - 1] for n in header_lines(each.source))
                self.statements.append(Located(path, each, rows))
                self.bound.update((each.scope, name) for name in bound_by(each.source))
                match each.node:
                    case ast.FunctionDef(name, arguments):
                        inner = f"{each.scope}.{name}".lstrip(".")
                        own = (n.arg for n in ast.walk(arguments) if isinstance(n, ast.arg))
                        self.bound.update((inner, n) for n in own if n != "self")
                        self.defined.add(name)
                    case ast.ClassDef(name):
                        self.defined.add(name)
                    case ast.Assign([ast.Attribute(_, name)], ast.Call(kind, [], [])):
                        values[name].add(last_name(kind))
                    case ast.Assign([ast.Attribute(_, name)]):
                        values[name].add("")
        self.attributes = set(values)
        self.layers = {
            n: min(v) for n, v in values.items() if len(v) == 1 and min(v) in ACTIVATIONS
        }
        """The attributes that are always set to one activation."""

    def spell_out_layers(self, other: "Version") -> None:
        """Unless the other version gives the attribute another meaning."""
        only_here = self.layers.keys() - other.attributes
        alike = {n: v for n, v in self.layers.items() if n in only_here or other.layers.get(n) == v}
        for each in self.statements:
            as_functions(each.statement, alike)
        self.statements = [each for each in self.statements if _attribute(each) not in only_here]

    def change(self, at: Located, what: str, needs: Needs) -> Change:
        return Change(at.path, at.statement.source.lineno, self.added, at.rows, what, needs)

    @property
    def verb(self) -> str:
        return "adds" if self.added else "loses"


def _attribute(at: Located) -> str | None:
    """The one that the statement sets."""
    node = at.statement.node
    return getattr(node.targets[0], "attr", None) if isinstance(node, ast.Assign) else None


def _imports(tree: ast.Module) -> Iterator[tuple[str, tuple[str, int]]]:
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            module = getattr(node, "module", None)
            source = f"{module}.{alias.name}" if module else alias.name
            yield alias.asname or alias.name, (source, alias.lineno)


def _unloaded(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """The worker loads a name when the code first uses it, and leaves annotations alone."""
    hints = (getattr(n, key, None) for n in ast.walk(tree) for key in ("annotation", "returns"))
    hinted = {node for each in hints if each for node in ast.walk(each)}
    names = [each for each in ast.walk(tree) if isinstance(each, ast.Name)]
    used = {each.id for each in names if each not in hinted}.union(vars(builtins))
    yield from ((each.id, each.lineno) for each in names if each.id not in used)
    for name, (_, line) in _imports(tree):
        if name.partition(".")[0] not in used:
            yield name, line


def bound_by(source: ast.stmt) -> set[str]:
    """The variables that the statement itself binds."""
    return set() if isinstance(source, DEFINITIONS) else names_bound(header_nodes(source))
