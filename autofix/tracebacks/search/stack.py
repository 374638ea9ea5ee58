"""The frames of the traceback as calls in the syntax, and the graph of the loss that failed."""

import ast
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from autofix.hazard import Call
from autofix.index.facts import dotted
from autofix.index.scopes import FunctionNode, last_name
from autofix.tracebacks.program import Line
from autofix.tracebacks.slicing import calls, members, parameters
from autofix.tracebacks.slicing.dependencies import Graph, graph_of
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import (
    argument,
    class_of,
    end_of,
    method_at,
    qualified_name,
    shared_loop,
)
from autofix.tracebacks.slicing.values import Frame, Site

# The slice of the loss runs through a save, or passes it by.
ON_THE_GRAPH, OFF_THE_GRAPH = 2.0, 0.2
# The methods whose result a trainer, such as Lightning's, backpropagates.
_GIVE_THE_LOSS = ("training_step", "compute_loss")


class Running(NamedTuple):
    """A frame of the traceback."""

    site: Site
    """The call that it was making, or else its statement."""
    frame: Frame | None


class Stack:
    def __init__(self, slicer: Slicer, lines: list[Line]) -> None:
        self.slicer = slicer
        self.running: list[Running] = []
        """Outermost first, with the frames of installed packages."""
        for sites in filter(None, map(self._sites_at, lines)):
            function = sites[0].at(sites[0].scope.node)
            frame = self._enter(function) if isinstance(function.node, FunctionNode) else None
            backward = (each for each in sites if is_backward(each.node))
            self.running.append(Running(next(backward, sites[0]), frame))
        owns = slicer.index.project.owns
        self.own = [each.site for each in self.running if owns(each.site.file.path)]

    def _sites_at(self, line: Line) -> list[Site]:
        """The calls that the line may be making, outermost first, and then its statement."""
        if (file := self.slicer.index.file(line.path)) is None:
            return []
        nodes = (each for each in file.parents if isinstance(each, ast.Call | ast.stmt))
        there = [each for each in nodes if each.lineno <= line.number <= end_of(each)[0]]
        statements = [each for each in there if isinstance(each, ast.stmt)]
        if not statements:
            return []
        statement = max(statements, key=lambda each: (each.lineno, each.col_offset))
        own = [n for n in there if isinstance(n, ast.Call) and file.statement_of(n) is statement]
        return [Site(file, each) for each in (*own, statement)]

    def _enter(self, function: Site) -> Frame:
        """The traceback shows which call of the last line leads there, resolved or not."""
        if not self.running:
            return self.slicer.frame(method_at(function), None, None)
        caller, outer = self.running[-1]
        for call in (caller.at(n) for n in ast.walk(caller.node) if isinstance(n, ast.Call)):
            for frame in calls.entered(self.slicer, call, outer):
                if frame.function == function:
                    self.running[-1] = Running(call, outer)
                    return frame
        binds = getattr(function.node, "name", "") in (last_name(caller.callee.node), "forward")
        return self.slicer.frame(method_at(function), caller, outer, binds)

    def comes_later(self, site: Site) -> bool:
        """Its function was running, and had not got there."""
        own = [each.site for each in self.running if each.site.scope is site.scope]
        is_passed = (end_of(site.node) <= end_of(each.statement.node) for each in own)
        return bool(own) and not any(is_passed) and not any(shared_loop(site, s) for s in own)

    @cached_property
    def graph(self) -> Graph:
        """That of the loss whose backward pass failed."""
        return graph_of(self.slicer, list(self._losses()), [each.site for each in self.running])

    def _losses(self) -> Iterator[tuple[Site, Frame | None]]:
        for site, frame in reversed(self.running):
            if site in self.own and is_backward(site.node) and (loss := self._loss(site, frame)):
                yield loss, frame
                return
        for name in _GIVE_THE_LOSS if self.own else ():
            for file in members.files_with(self.slicer, name, self.own[-1].file):
                functions = (s.node for s in file.scopes.values() if s.name == name)
                for function in functions:
                    yield from ((each, None) for each in calls.returns_of(Site(file, function)))

    def _loss(self, call: Site, frame: Frame | None) -> Site | None:
        """A tensor's own method takes a gradient, and that of torch or of a trainer the loss."""
        given = argument(call.node, 0, "outputs") or argument(call.node, 0, "tensors")
        receiver = getattr(call.callee.node, "value", None)
        values = self.slicer.values(call.at(receiver), frame) if receiver else ()
        is_own = given is None or any(each.kind == "result" for each in values)
        loss = receiver if is_own else given
        return call.at(loss) if loss else None

    def graph_weight(self, save: Site) -> float:
        """The slice may miss a whole function, if it meets a model, and seldom a running one."""
        if save.node in self.graph.nodes:
            return ON_THE_GRAPH
        sources = self.graph.sources
        is_whole = bool(sources) and all(each.is_leaf for each in sources)
        is_running = any(each.site.scope is save.scope for each in self.running)
        return OFF_THE_GRAPH if self.graph.nodes and (is_running or is_whole) else 1.0


def is_backward(node: ast.AST) -> bool:
    name = dotted(node.func) if isinstance(node, ast.Call) else ""
    return name.endswith((".backward", ".manual_backward", "autograd.grad")) or name == "grad"


def route_to(slicer: Slicer, site: Site, frame: Frame | None) -> list[Site]:
    """The calls that lead to a site, outermost first, and the site itself."""
    found = [site]
    while isinstance(function := found[0].scope.node, FunctionNode):
        if frame is None or frame.entry is None or frame.function.node is not function:
            frame = next(iter(parameters.callers(slicer, found[0].at(function))), None)
        if frame is None or frame.entry is None or frame.entry in found:
            break
        found.insert(0, frame.entry)
        frame = frame.outer
    return found


def calls_along(route: list[Site]) -> tuple[Call, ...]:
    def call(site: Site) -> Call:
        kind, function = class_of(site.scope), qualified_name(site.scope)
        owner = (site.file.path, kind.name) if kind else None
        callee = site.callee.text if isinstance(site.node, ast.Call) else ""
        return Call(site.file.path, function, site.span.line, owner, callee=callee)

    return tuple(map(call, route))
