"""A quick look at a file: its top-level units, and the lines that could be in-place writes."""

import ast
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from autofix.analysis import guesses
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
    re.compile(r"max_norm|DistributedDataParallel\(|DDP\("),
    re.compile(r"True[ \t]*\)"),
)
_NEVER_TENSORS = (ast.List, ast.Tuple, ast.JoinedStr, ast.ListComp, ast.Dict, ast.Set)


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
    source = module.source
    text = source.text

    def lines(pattern: re.Pattern[str]) -> Iterator[int]:
        return (source.position(match.start())[0] for match in pattern.finditer(text))

    writes = [n for n in lines(_UNDERSCORE_CALL) if _WRITING_METHOD.search(source.line(n))]
    writes += lines(_OUT)
    writes += lines(_STEP)
    writes += lines(_BACKWARD_HOOK)  # It can make a package's write an error.
    writes += lines(_RELOAD) if ".backward(" in text else ()
    writes += _assignments(module.tree)
    flags = [*lines(_FLAGS[0]), *lines(_FLAGS[1])]
    flags += (n for n in lines(_FLAGS[2]) if guesses.TAKES_A_FLAG.search(source.line(n)))
    bindings = module.scope.bindings or {}
    units = {name: each[0] for name, each in bindings.items() if isinstance(each[0], _DEFINITIONS)}
    script = [each for each in module.tree.body if not _only_defines(each)]
    calls = sorted([*lines(_BACKWARD), *lines(_GRADIENTS)])
    backwards = [n for n in calls if not _IS_QUOTED.match(source.line(n))]
    found = Survey(module, units, script, sorted(writes), sorted(flags), backwards)
    _drop_bookkeeping(found)
    return found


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


def _assignments(scope: ast.Module | ast.FunctionDef) -> Iterator[int]:
    """The lines of augmented and indexed assignments that may be to a tensor."""
    writes: list[ast.Assign | ast.AugAssign] = []
    bindings: list[ast.Assign] = []
    pending: list[ast.AST] = [scope]
    while pending:
        owner = pending.pop()
        for field in ("body", "orelse", "handlers", "finalbody", "cases"):
            for node in getattr(owner, field, ()):
                if type(node) is ast.Assign and not any(map(_is_indexed, node.targets)):
                    bindings.append(node)
                elif type(node) is ast.Assign or type(node) is ast.AugAssign:
                    writes.append(node)
                elif type(node) is ast.FunctionDef:
                    yield from _assignments(node)
                elif type(node) is not ast.Expr and type(node) is not ast.Return:
                    pending.append(node)
    writes = [each for each in writes if _may_be_numeric(each)]
    if writes and isinstance(scope, ast.FunctionDef):
        sources: dict[str, list[ast.expr]] = defaultdict(list)
        for each in (*bindings, *writes):
            sources[_name_of(each)].append(each.value)
        if scope.name == "__init__":
            writes = [w for w in writes if _is_to_a_weight(_name_of(w, True), sources)]
        else:
            given = {each.arg for each in scope.args.args}
            counters = {n for n, values in sources.items() if all(map(_is_integer, values))}
            counters &= {_name_of(each) for each in bindings} - given - {""}
            writes = [each for each in writes if _name_of(each) not in counters]
    yield from (each.lineno for each in writes)


def _may_be_numeric(node: ast.Assign | ast.AugAssign) -> bool:
    if isinstance(node.value, ast.Constant):
        return isinstance(node.value.value, (int, float))
    return isinstance(node, ast.Assign) or not isinstance(node.value, _NEVER_TENSORS)


def _is_integer(node: ast.expr) -> bool:
    return type(node) is ast.Constant and type(node.value) is int


def _name_of(node: ast.Assign | ast.AugAssign, through_index: bool = False) -> str:
    target = node.target if isinstance(node, ast.AugAssign) else node.targets[0]
    while through_index and isinstance(target, ast.Subscript):
        target = target.value
    if type(target) is ast.Name:
        return target.id
    return ast.unparse(target) if isinstance(target, ast.Attribute) else ""


def _is_to_a_weight(name: str, sources: dict[str, list[ast.expr]]) -> bool:
    """A constructor has no graph yet, so only a write to a weight can go wrong there."""
    texts = [name, *map(ast.unparse, sources.get(name, ()))]
    return not name or any(
        "Parameter" in each or guesses.TOUCHES_WEIGHTS.search(each) for each in texts
    )


def _is_indexed(target: ast.expr) -> bool:
    if type(target) is ast.Subscript:
        index = target.slice
        is_text = type(index) is ast.Constant and isinstance(index.value, str)
        return not is_text and type(index) is not ast.JoinedStr
    return isinstance(target, (ast.Tuple, ast.List)) and any(map(_is_indexed, target.elts))


def _any_within(lines: list[int], node: ast.stmt) -> bool:
    position = bisect_left(lines, node.lineno)
    return position < len(lines) and lines[position] <= (node.end_lineno or node.lineno)
