"""What code that did not run means for a verdict, read from its syntax without the analysis."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from autofix.source.file import SourceError, SourceFile
from autofix.source.project import Project
from autofix.verify.protocol import Argument, Job, Text
from autofix.verify.verdict import Verdict

_CALLED_THROUGH_AN_OBJECT = ("forward", "__call__", "__init__")
_LIBRARIES = ("torch", "F", "nn", "np")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
NO_CALLER = "the function no longer writes to its argument, and nothing in the project calls it"


def with_callers(project: Project, job: Job, verdict: Verdict) -> Verdict:
    """A fix that stops a write to an argument is verified only as far as the callers ran."""
    found, answer = verdict.verification, verdict.answer
    if answer.in_argument and answer.entry and not _is_used(project, job, answer.entry[1]):
        found = replace(found, status="verified", reason=NO_CALLER)
    doubts = (_caller_that_reads(project, job, each, answer.callers) for each in answer.stopped)
    if found.status == "verified" and (doubt := next(filter(None, doubts), None)):
        reason = f"{doubt}; check that call, or pass --run with a command that makes it"
        found = replace(found, status="unverified", reason=reason)
    return replace(verdict, verification=found)


def flag_users(before: Text, changed: set[int], path: str) -> Iterator[int]:
    """The lines that may rely on the write of a layer whose `inplace=True` is on a changed line."""
    if "inplace" not in before.code and "True" not in before.code:
        return
    tree = SourceFile(path, before.code).parse()
    for scope in (each for each in ast.walk(tree) if isinstance(each, (ast.ClassDef, ast.Module))):
        own = ast.walk(scope) if isinstance(scope, ast.ClassDef) else scope.body
        layers = {
            ast.unparse(node.targets[0])
            for node in own
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
            if not changed.isdisjoint(before.lines[node.lineno - 1 : node.end_lineno])
            if re.search(r"inplace=|\(True\)", ast.unparse(node.value))
        }
        for call, statement, function in _calls(scope, scope) if layers else ():
            if ast.unparse(call.func) in layers and _may_rely(call.args[:1], statement, function):
                yield before.lines[statement.lineno - 1]


def _is_used(project: Project, job: Job, function: str) -> bool:
    *owners, name = function.split(".")
    name = owners[-1] if owners and name in _CALLED_THROUGH_AN_OBJECT else name
    for _, tree, _ in _files_with(project, job, name):
        # `super(Block, self)` and `Block.__init__(self)` make no object.
        calls = (each for each in ast.walk(tree) if isinstance(each, ast.Call))
        idle = {id(n) for c in calls if getattr(c.func, "id", "") == "super" for n in c.args}
        for node in ast.walk(tree):
            if isinstance(node, ast.alias) and node.name == name and node.asname:
                return True
            if isinstance(getattr(node, "ctx", None), ast.Load) and id(node) not in idle:
                if _last_name(node) == name and _first_name(node) not in _LIBRARIES:
                    return True
    return False


def _caller_that_reads(
    project: Project, job: Job, argument: Argument, ran: list[tuple[str, int]]
) -> str | None:
    name = argument.function.rpartition(".")[2]
    if name in _CALLED_THROUGH_AN_OBJECT:
        return None  # Its calls have the names of objects.
    for path, tree, lines in _files_with(project, job, name):
        for call, statement, scope in _calls(tree, tree):
            if _last_name(call.func) != name or _first_name(call.func) in _LIBRARIES:
                continue
            passed = call.args[argument.position : argument.position + 1]
            passed += [each.value for each in call.keywords if each.arg == argument.name]
            own = range(statement.lineno, (statement.end_lineno or 0) + 1)
            did_run = any((path, lines[n - 1] if lines else n) in ran for n in own)
            if not did_run and _may_rely(passed, statement, scope):
                place = f"{os.path.basename(path)}:{call.lineno}"
                return f"`{name}` no longer writes to `{argument.name}`, and {place} may rely on it"
    return None


def _may_rely(passed: list[ast.expr], statement: ast.stmt, scope: ast.AST) -> bool:
    """Whether what is passed can be read again, other than through the call's result."""
    rebound = {ast.unparse(each) for each in getattr(statement, "targets", ())}
    for value in passed:
        name = _first_name(value)
        if isinstance(value, ast.Attribute | ast.Subscript) and ast.unparse(value) not in rebound:
            return True
        if isinstance(value, ast.Name) and name not in rebound:
            uses = [n for n in ast.walk(scope) if isinstance(n, ast.Name) and n.id == name]
            later = [n for n in uses if n.lineno > (statement.end_lineno or 0)]
            first = min(later, key=lambda n: (n.lineno, -n.col_offset), default=None)
            if isinstance(statement, ast.Expr) or (first and isinstance(first.ctx, ast.Load)):
                return True
    return False


def _calls(parent: ast.AST, scope: ast.AST) -> Iterator[tuple[ast.Call, ast.stmt, ast.AST]]:
    """Each with its statement, and the function or file that it is in."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.expr) and isinstance(parent, ast.stmt):
            yield from ((n, parent, scope) for n in ast.walk(node) if isinstance(n, ast.Call))
        else:
            yield from _calls(node, node if isinstance(node, _FUNCTIONS) else scope)


def _files_with(
    project: Project, job: Job, word: str
) -> Iterator[tuple[str, ast.Module, list[int] | None]]:
    for path in dict.fromkeys([*job.before, *project.files]):
        text = job.before.get(path)
        with suppress(SourceError):
            source = SourceFile(path, text.code) if text else project.read(path)
            if word in source.text:
                yield path, source.parse(), text.lines if text else None


def _last_name(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _first_name(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", None)
