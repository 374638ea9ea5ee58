"""A quick look at a file: its top-level units, and the lines that could be in-place writes."""

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from autofix.analysis import guesses
from autofix.analysis.assignment_lines import assignment_lines
from autofix.analysis.outline import Marks
from autofix.analysis.scopes import Module

SCRIPT = "<script>"
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

# Each pattern starts with a literal, which lets the regex engine skip ahead quickly.
_UNDERSCORE_CALL = re.compile(r"_[ \t]*\((?<!__\()")
_WRITING_METHOD = re.compile(r"(?<!init)\.(?!requires_grad_)\w*[^\W_]_[ \t]*\(")
_OUT = re.compile(r"out=(?<=[(, ]out=)(?!=)")
_STEP = re.compile(r"\.step\(")
_BACKWARD = re.compile(r"\.(?:manual_)?backward\(")
_GRADIENTS = re.compile(r"autograd\.grad\(")
_IS_QUOTED = re.compile(r"\s*(#|>>>|\.\.\.)|.*`")
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign)
_BACKWARD_HOOK = re.compile(r"\.register_full_backward_")
_RELOAD = re.compile(r"\.load_state_dict\(")
_FLAGS = (
    re.compile(r"inplace[\"']?[ \t]*[=:](?![ \t]*False)"),
    re.compile(r"max_norm"),
    re.compile(r"DistributedDataParallel\("),
    re.compile(r"DDP\("),
)
_TRUE = re.compile(r"True[ \t]*\)")


@dataclass
class Survey:
    module: Module
    units: dict[str, Definition]
    script: list[ast.stmt]
    writes: list[int]
    flags: list[int]
    backwards: list[int]

    @cached_property
    def uses_torch(self) -> bool:
        text = self.module.source.text
        return "torch" in text or guesses.HANDLES_TENSORS.search(text) is not None

    @cached_property
    def holds_only_optimizers(self) -> bool:
        return guesses.holds_only_optimizers(self.module.source.text)

    @cached_property
    def texts(self) -> dict[str, str]:
        return {name: "".join(map(self.text, self.parts(name))) for name in self.names()}

    def may_write(self, node: ast.stmt) -> bool:
        return _any_within(self.writes, node) or self.sets_flag(node)

    def trains(self, node: ast.stmt) -> bool:
        return _any_within(self.backwards, node)

    def is_root(self, unit: str) -> bool:
        return any(self.may_write(each) or self.trains(each) for each in self.parts(unit))

    def methods(self, kind: ast.ClassDef) -> dict[str, ast.FunctionDef]:
        self.module.complete(kind)
        return {each.name: each for each in kind.body if isinstance(each, ast.FunctionDef)}

    def tables_of(self, callee: str) -> list[str]:
        """Variables such as `BLOCKS = {"basic": Block}`, whose users do the calling."""
        return [
            name
            for name, statements in (self.module.scope.bindings or {}).items()
            if name not in self.units and type(first := statements[0]) in _ASSIGNMENTS
            if any(callee in self.text(each) for each in statements) and _holds_callables(first)
            if any(getattr(n, "id", "") == callee for s in statements for n in ast.walk(s))
        ]

    def sets_flag(self, node: ast.stmt) -> bool:
        return _any_within(self.flags, node)

    def flagged_names(self) -> list[str]:
        """Variables such as `act = partial(F.relu, inplace=True)`, whose users do the writing."""
        bindings = self.module.scope.bindings or {}
        return [
            name
            for name, statements in (bindings.items() if self.flags else ())
            if name not in self.units and any(map(self.sets_flag, statements))
        ]

    def text(self, node: ast.stmt) -> str:
        first = (getattr(node, "decorator_list", None) or [node])[0].lineno
        return self.module.source.lines(first, node.end_lineno or node.lineno)

    def parts(self, unit: str) -> list[ast.stmt]:
        return self.script if unit == SCRIPT else [self.units[unit]]

    def names(self) -> list[str]:
        return [*self.units, *[SCRIPT] * bool(self.script)]


def survey(module: Module) -> Survey:
    bindings = module.scope.bindings or {}
    units = {name: each[0] for name, each in bindings.items() if isinstance(each[0], _DEFINITIONS)}
    script = [each for each in module.top_level if not _only_defines(each)]
    if module.outline is not None and module.outline.marks is not None:
        return Survey(module, units, script, *module.outline.marks)
    marks = _marks(module)
    found = Survey(module, units, script, *marks)
    _drop_bookkeeping(found)
    if module.outline is not None:
        module.outline.marks = marks
    return found


def _marks(module: Module) -> Marks:
    source = module.source
    text = source.text

    def lines(pattern: re.Pattern[str]) -> Iterator[int]:
        return (source.position(match.start())[0] for match in pattern.finditer(text))

    writes = [n for n in lines(_UNDERSCORE_CALL) if _WRITING_METHOD.search(source.line(n))]
    writes += lines(_OUT)
    writes += lines(_STEP)
    writes += lines(_BACKWARD_HOOK)  # It can make a package's write an error.
    writes += lines(_RELOAD) if ".backward(" in text else ()
    writes += assignment_lines(module.tree)
    flags = [n for each in _FLAGS for n in lines(each)]
    flags += (n for n in lines(_TRUE) if guesses.TAKES_A_FLAG.search(source.line(n)))
    calls = sorted([*lines(_BACKWARD), *lines(_GRADIENTS)])
    backwards = [n for n in calls if not _IS_QUOTED.match(source.line(n))]
    return Marks(sorted(writes), sorted(flags), backwards)


def _drop_bookkeeping(found: Survey) -> None:
    lines = found.writes
    for unit in found.units.values():
        members = unit.body if type(unit) is ast.ClassDef else [unit]
        for node in members if _any_within(lines, unit) else ():
            if type(node) is ast.FunctionDef and _any_within(lines, node):
                start = node.body[
                    -1 if len(node.body) == 1 else bool(ast.get_docstring(node, False))
                ]
                end = node.end_lineno or node.lineno
                body = found.module.source.lines(start.lineno, end)
                if node.name != "forward" and guesses.only_keeps_books(body):
                    del lines[bisect_left(lines, node.lineno) : bisect_left(lines, end + 1)]


def _holds_callables(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    if type(value) is not ast.Call:
        return True
    return ast.unparse(value.func).endswith(("partial", "dict", "Dict", "script", "compile"))


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.If, ast.Try)):
        return all(map(_only_defines, statement.body))
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, (*_DEFINITIONS, ast.Import, ast.ImportFrom))


def _any_within(lines: list[int], node: ast.stmt) -> bool:
    position = bisect_left(lines, node.lineno)
    return position < len(lines) and lines[position] <= (node.end_lineno or node.lineno)
