"""A file's scopes and what each binds, from one walk of its tree."""

import ast
import weakref
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import get_args

from autofix.source.file import SourceFile

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
ScopeNode = ast.Module | ast.ClassDef | FunctionNode | Comprehension

# These exhaust a generator before they return.
_CONSUMERS = frozenset(
    "sum list tuple set dict min max any all sorted join extend ModuleList ParameterList "
    "OrderedDict".split()
)
_INTROSPECTION = frozenset({"locals", "globals", "vars", "eval", "exec"})
_CHANGE_SCOPE = frozenset(
    (*get_args(ScopeNode), ast.arguments, ast.arg, ast.comprehension, ast.NamedExpr)
)
_WITHOUT_CODE = frozenset(
    "ctx op ops id attr name arg asname module level simple is_async conversion rest kwd_attrs "
    "type_comment type_ignores".split()
)
_MAY_BIND = frozenset(
    (ast.Name, ast.arg, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.alias,
     ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)
)  # fmt: skip
_NOTED = _MAY_BIND.union(
    (ast.Attribute, ast.keyword, ast.Constant, ast.Call, ast.Global, ast.Nonlocal, ast.Yield,
     ast.YieldFrom, ast.ImportFrom)
)  # fmt: skip


@dataclass(eq=False, repr=False, slots=True)
class Scope:
    node: ScopeNode
    parent: "Scope | None"
    file_ref: "weakref.ref[File]"
    """Weak, so that a file is freed without the collector."""
    bindings: dict[str, list[ast.AST]] = field(default_factory=lambda: defaultdict(list))
    """For each of its variables, the nodes that bind it."""
    captured: set[str] = field(default_factory=set)
    """Its variables that an inner function can reach."""
    rebound_inside: set[str] = field(default_factory=set)
    """Those that an inner function declares `global` or `nonlocal`."""
    declared: dict[str, ast.Global | ast.Nonlocal] = field(default_factory=dict)
    is_deferred: bool = False
    """A generator or a coroutine, whose body runs after the call has returned."""
    introspects: bool = False
    """It can reach variables without naming them, as by `locals()` or `eval`."""
    is_function: bool = field(init=False)
    is_class: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_function = isinstance(self.node, FunctionNode)
        self.is_class = isinstance(self.node, ast.ClassDef)

    @property
    def file(self) -> "File":
        file = self.file_ref()
        assert file is not None
        return file

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")

    @property
    def frame(self) -> "Scope":
        """The function, class or module as part of which it runs."""
        if self.is_function or self.is_class or self.parent is None:
            return self
        return self.parent.frame

    def outwards(self) -> Iterator["Scope"]:
        yield self
        if self.parent is not None:
            yield from self.parent.outwards()

    def owner_of(self, name: str) -> "Scope":
        """Whose variable a name is here. The module stands for builtins too."""
        scope = self
        while scope.parent is not None:
            if name in scope.declared and type(scope.declared[name]) is ast.Global:
                return self.file.module
            if name in scope.bindings and (scope is self or not scope.is_class):
                break
            scope = scope.parent
        return scope


class File:
    def __init__(self, source: SourceFile, tree: ast.Module) -> None:
        self.source, self.path, self.tree = source, source.path, tree
        self.module = Scope(tree, None, weakref.ref(self))
        self.scopes: dict[ast.AST, Scope] = {tree: self.module}
        """By the node that opens each."""
        self.parents: dict[ast.AST, ast.AST] = {}
        self.calls: list[ast.Call] = []
        self.attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        """By their names."""
        self.star_imports: list[ast.ImportFrom] = []
        self.words_of: dict[ast.stmt, set[str]] = {}
        """For each top-level statement, its identifiers and the strings that could be one."""
        self._scope_of: dict[ast.AST, Scope] = {}
        self._bound: list[tuple[Scope, str, ast.AST]] = []
        self._walk()
        self._resolve()

    def scope_of(self, node: ast.AST) -> Scope:
        """The scope that the node is evaluated in."""
        return self._scope_of[node]

    def aliases_of(self, names: Container[str]) -> set[str]:
        """The globals that it imports under one of the names."""
        bindings = ((name, e) for name, nodes in self.module.bindings.items() for e in nodes)
        return {name for name, e in bindings if isinstance(e, ast.alias) and e.name in names}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        parent = self.parents[statement]
        blocks = (getattr(parent, name, []) for name in ("body", "orelse", "finalbody"))
        return next(each for each in blocks if statement in each)

    def top_level(self, node: ast.AST) -> ast.stmt:
        while (parent := self.parents[node]) is not self.tree:
            node = parent
        assert isinstance(node, ast.stmt)
        return node

    def _walk(self) -> None:
        for statement in self.tree.body:
            self._walk_statement(statement)

    def _walk_statement(self, statement: ast.stmt) -> None:
        words = self.words_of[statement] = set()
        pending: list[tuple[ast.AST, ast.AST, Scope]] = [(statement, self.tree, self.module)]
        while pending:
            node, parent, scope = pending.pop()
            self.parents[node], self._scope_of[node] = parent, scope
            if type(node) is ast.Name:  # The commonest by far.
                words.add(node.id)
                if type(node.ctx) is not ast.Load:
                    self._bound.append((scope, node.id, node))
                continue
            if type(node) in _NOTED:
                self._note(node, scope, words)
            if type(node) in _CHANGE_SCOPE:
                inner = self._open(node, scope) or scope
                pending += [(e, node, self._scope_for(e, node, inner)) for e in children(node)]
            else:
                for each in children(node):
                    pending.append((each, node, scope))

    def _open(self, node: ast.AST, outer: Scope) -> Scope | None:
        if not isinstance(node, ast.ClassDef | FunctionNode | Comprehension):
            return None
        scope = self.scopes[node] = Scope(node, outer, outer.file_ref)
        scope.is_deferred = isinstance(node, ast.AsyncFunctionDef) or (
            isinstance(node, ast.GeneratorExp) and not _is_consumed(self.parents[node])
        )
        return scope

    def _scope_for(self, child: ast.AST, node: ast.AST, scope: Scope) -> Scope:
        """Decorators, bases, defaults and a comprehension's first iterable belong outside."""
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                is_outside = isinstance(child, ast.expr | ast.keyword)
            case ast.arguments() | ast.arg():
                is_outside = isinstance(child, ast.expr)
            case ast.comprehension():
                is_outside = child is node.iter and node is getattr(scope.node, "generators")[0]  # noqa: B009
            case ast.NamedExpr():
                return scope.frame if child is node.target else scope
            case _:
                return scope
        return scope.parent if is_outside and scope.parent else scope

    def _note(self, node: ast.AST, scope: Scope, words: set[str]) -> None:
        if type(node) in _MAY_BIND and (name := bound_name(node)):
            self._bound.append((scope, name, node))
        match node:
            case ast.Attribute(_, word):
                words.add(word)
                self.attributes[word].append(node)
            case ast.keyword(str(word)):
                words.add(word)
            case ast.alias(word) if word != "*":
                words.add(word)
            case ast.Constant(str(word)) if word.isidentifier():
                words.add(word)
            case ast.Call(callee):
                self.calls.append(node)
                if isinstance(callee, ast.Name) and callee.id in _INTROSPECTION:
                    scope.frame.introspects |= callee.id != "vars" or not node.args
                    self.module.introspects |= callee.id in ("globals", "eval", "exec")
            case ast.Global(names) | ast.Nonlocal(names):
                scope.declared |= dict.fromkeys(names, node)
            case ast.Yield() | ast.YieldFrom():
                scope.frame.is_deferred = True
            case ast.ImportFrom(names=[ast.alias("*")]):
                self.star_imports.append(node)

    def _resolve(self) -> None:
        for scope, name, node in sorted(self._bound, key=lambda each: each[1] in each[0].declared):
            owner = scope.owner_of(name) if name in scope.declared else scope
            owner.bindings[name].append(node)
            if owner is not scope:
                owner.rebound_inside.add(name)
        for node, scope in self._scope_of.items():
            if type(node) is ast.Name and (owner := scope.owner_of(node.id)) is not scope:
                if node.id in owner.captured:
                    continue
                for each in scope.outwards():
                    if each is owner:
                        break
                    if each.is_deferred or each.frame is each:
                        owner.captured.add(node.id)


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, less contexts and operators, in a third of the time."""
    found: list[ast.AST] = []
    kind: type = type(node)
    for name in fields_with_code(kind):
        child = getattr(node, name)
        if type(child) is list:
            found += filter(None, child)  # `**rest` in a dict has None for a key.
        elif child is not None:
            found.append(child)
    return found


@cache
def fields_with_code(kind: type) -> tuple[str, ...]:
    """Those that hold nodes, other than contexts and operators."""
    if kind in (ast.Constant, ast.MatchSingleton, ast.Global, ast.Nonlocal):
        return ()
    return tuple(each for each in getattr(kind, "_fields", ()) if each not in _WITHOUT_CODE)


def bound_name(node: ast.AST) -> str | None:
    if type(node) not in _MAY_BIND:
        return None
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return name
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.alias(name, alias) if name != "*":
            return alias or name.partition(".")[0]
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def defined(statement: ast.AST) -> set[str]:
    """The names that it binds in its own scope, other than by importing."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom | ast.Lambda | ast.comprehension):
        return set()
    own = {name} if (name := bound_name(statement)) else set()
    return own.union(*map(defined, children(statement)))


def last_name(node: object) -> str:
    """`b` of `a.b`, and of `b`."""
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _is_consumed(parent: ast.AST) -> bool:
    match parent:
        case ast.Call(callee):
            return last_name(callee) in _CONSUMERS
        case ast.Starred() | ast.Assign([ast.Tuple() | ast.List()]):
            return True
    return False


def is_unpacked(file: File, node: ast.expr) -> bool:
    """It is the value of `a, b = ...`."""
    match file.parents[node]:
        case ast.Assign([ast.Tuple(parts) | ast.List(parts)], value) if value is node:
            return not any(isinstance(each, ast.Starred) for each in parts)
    return False
