"""Reaching definitions: the bindings whose value a use of a variable may see."""

import ast
from collections import defaultdict
from typing import Self

from autofix.index.flow import Flow
from autofix.index.scopes import Comprehension, FunctionNode, Scope, bound_name, children

Reaching = dict[ast.AST, set[ast.AST]]


def reaching_definitions(scope: Scope) -> Reaching:
    """For the uses of a function's or module's own variables in its own code.

    The target of `x += y` is both a use and a binding. A variable that an inner function rebinds
    is left out, since any of its bindings may reach any use.
    """
    flow = _Definitions(scope)
    if isinstance(scope.node, FunctionNode):
        flow.bind(scope.node.args)
    if isinstance(scope.node, ast.Lambda):
        flow.test(scope.node.body)
    elif not isinstance(scope.node, Comprehension):
        flow.run(scope.node.body)
    return dict(flow.found)


class _Bindings(dict[str, frozenset[ast.AST]]):
    def copy(self) -> Self:
        return type(self)(self)

    def join(self, other: Self) -> None:
        for name, nodes in other.items():
            if self.get(name) is not nodes:
                self[name] = self.get(name, nodes) | nodes

    def __bool__(self) -> bool:
        return True


class _Definitions(Flow[_Bindings]):
    def __init__(self, scope: Scope) -> None:
        super().__init__(_Bindings())
        self.scope = scope
        self.found: Reaching = defaultdict(set)

    def simple(self, node: ast.stmt) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            self._use(node.target)
        self._read(nodes := self._own_nodes(node))
        if not isinstance(node, ast.AnnAssign) or node.value is not None:
            self._bind(nodes)

    def test(self, node: ast.AST) -> None:
        self._read(self._own_nodes(node))

    def _read(self, nodes: list[ast.AST]) -> None:
        for each in nodes:
            # `x := y` may stand in a branch of an expression, so it only adds a binding.
            if isinstance(each, ast.NamedExpr):
                self.state.join(_Bindings({each.target.id: frozenset({each.target})}))
        for each in nodes:
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load):
                self._use(each)

    def enter(self, owner: ast.AST, node: ast.expr) -> None:
        self.test(node)

    def take(self, owner: ast.AST, target: ast.AST) -> None:
        if not isinstance(target, ast.ExceptHandler):
            self.test(target)
            self.bind(target)
        elif target.name:
            self.state[target.name] = frozenset({target})

    def bind(self, root: ast.AST) -> None:
        self._bind(self._own_nodes(root))

    def _bind(self, nodes: list[ast.AST]) -> None:
        file = self.scope.file
        for node in nodes:
            if (name := bound_name(node)) and file.scope_of(node) is self.scope:
                if not isinstance(file.parents[node], ast.NamedExpr):
                    self.state[name] = frozenset({node})

    def _use(self, node: ast.Name) -> None:
        is_own = self.scope.file.scope_of(node).owner_of(node.id) is self.scope
        if is_own and node.id in self.state and node.id not in self.scope.rebound_inside:
            self.found[node] |= self.state[node.id]

    def _own_nodes(self, root: ast.AST) -> list[ast.AST]:
        """Without those of inner functions and generators, which run at another time."""
        file, found, pending = self.scope.file, [], [root]
        while pending:
            node = pending.pop()
            scope = file.scope_of(node)
            if scope is self.scope or (scope.frame is self.scope and not scope.is_deferred):
                found.append(node)
                pending += children(node)
        return found
