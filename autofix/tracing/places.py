"""From a traced frame to the user's source: whose code it is, and which syntax it was running."""

import ast
import os
import re
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass

from autofix.hazard import Call, Span
from autofix.probe.events import Stack, TracedFrame
from autofix.source.file import SourceError, SourceFile
from autofix.source.project import Project

SyntaxNode = ast.expr | ast.stmt
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = re.compile(r"/lib/python3\.\d+t?/")  # Of the command's Python, or any other.
_OWN_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True, slots=True)
class Place:
    span: Span
    text: str
    within: tuple[SyntaxNode, ...]
    """The syntax around the span, outermost first. The last is its own, if the source has one."""

    @property
    def node(self) -> SyntaxNode | None:
        return self.within[-1] if self.within else None


def in_torch(frame: TracedFrame, *parts: str) -> bool:
    return os.path.join(os.sep + "torch", *parts or [""]) in frame.path and is_installed(frame.path)


def is_installed(path: str) -> bool:
    if path.startswith((_OWN_PACKAGE, sysconfig.get_path("stdlib") + os.sep, "<frozen")):
        return True
    if _STANDARD_LIBRARY.search(path):
        return True
    folder = os.path.dirname(path)
    is_launcher = os.path.basename(folder) == "bin" and not path.endswith(".py")
    return is_launcher or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


class Places:
    """`original` maps a span of the code that ran to the same place in the code as it was read."""

    def __init__(
        self,
        project: Project,
        ran: Project | None = None,
        original: Callable[[Span], Span] = lambda span: span,
    ) -> None:
        self._project, self._ran, self._original = project, ran or project, original
        self._trees: dict[str, ast.Module | None] = {}

    def users(self, stack: Stack) -> list[int]:
        """Which frames are the user's: the project's, or else the nearest thing to that."""
        readable = [n for n, each in enumerate(stack) if self.has_source(each)]
        mine = [n for n in readable if not is_installed(stack[n].path)]
        owned = [n for n in mine if self._project.owns(stack[n].path)]
        return owned or mine or [n for n in readable if not in_torch(stack[n])] or readable

    def has_source(self, frame: TracedFrame) -> bool:
        try:
            return frame.end_line <= len(self._ran.pin(frame.path).line_starts)
        except SourceError:
            return False

    def calls(self, stack: Stack) -> tuple[Call, ...]:
        return tuple(self._call(stack[n]) for n in self.users(stack))

    def innermost(self, stack: Stack) -> Place | None:
        users = self.users(stack)
        return self.of(stack[users[-1]]) if users else None

    def of(self, frame: TracedFrame) -> Place:
        span = self._original(_span(self._ran.pin(frame.path), frame))
        source, within = self._project.pin(frame.path), self._around(span)
        # A store into a subscript is a part of its statement, as the analysis has it.
        if within and isinstance(getattr(within[-1], "ctx", None), ast.Store):
            last = max(n for n, each in enumerate(within) if isinstance(each, ast.stmt))
            within = within[: last + 1]
        span = source.span(within[-1]) if within else span
        return Place(span, source.excerpt(span), within)

    def span(self, path: str, node: SyntaxNode) -> Span:
        return self._project.pin(path).span(node)

    def _call(self, frame: TracedFrame) -> Call:
        kind = frame.function.rpartition(".")[0]
        owner = (frame.path, kind) if kind and "<" not in kind else None
        return Call(frame.path, frame.function, self.of(frame).span.line, owner)

    def _around(self, span: Span) -> tuple[SyntaxNode, ...]:
        source = self._project.pin(span.path)
        if span.path not in self._trees:
            try:
                self._trees[span.path] = source.parse()
            except SourceError:
                self._trees[span.path] = None
        found: list[SyntaxNode] = []
        pending: list[ast.AST] = list(filter(None, [self._trees[span.path]]))
        while pending:
            for node in ast.iter_child_nodes(pending.pop()):
                if not isinstance(node, (ast.expr, ast.stmt)):
                    pending.append(node)
                elif node.lineno <= span.line and contains(source.span(node), span):
                    found.append(node)
                    pending = [node]
                    break
        return tuple(found)


def contains(outer: Span, inner: Span) -> bool:
    return outer.path == inner.path and outer[1:3] <= inner[1:3] and inner[3:] <= outer[3:]


def _span(source: SourceFile, frame: TracedFrame) -> Span:
    first, last = source.line(frame.line), source.line(frame.end_line)
    if frame.column < 0:
        start, end = len(first) - len(first.lstrip()), len(last.rstrip())
    else:
        start = len(first.encode()[: frame.column].decode(errors="ignore"))
        end = len(last.encode()[: frame.end_column].decode(errors="ignore"))
    return Span(frame.path, frame.line, start + 1, frame.end_line, end + 1)
