"""Assume that unknown code saves what it takes and returns, once an error says that something does.

Without a traceback, unknown code saves nothing. With one, each write to the result or to an
argument of an unknown call is a suspect, which is kept only if it fits that error. If the
error is about a backward hook that is not in sight, every layer is taken to have one.
"""

import ast
from dataclasses import replace
from typing import Literal

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import MAYBE, TENSOR, Node, SaveEvent, sharing
from autofix.analysis.domain.paths import Paths
from autofix.analysis.domain.scopes import Module
from autofix.analysis.domain.values import (
    ALWAYS,
    FRESH,
    YES,
    Choice,
    Const,
    External,
    Guard,
    Instance,
    Layer,
    Partial,
    Seq,
    Site,
    Tensor,
    Unknown,
    Value,
)
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.wiring import Interpreter
from autofix.analysis.python import containers
from autofix.analysis.pytorch import sizes
from autofix.analysis.pytorch.tensors import nodes_of, promote, sureness, tensors_of
from autofix.analysis.pytorch.writes import after_write, write
from autofix.hazard import BACKWARD_HOOK
from autofix.rule import quoted

_KNOWN_LIBRARIES = ("builtins.", "math.", "numpy.", "torch.", "copy.", "einops.")


class SuspectingInterpreter(Interpreter):
    def __init__(self, modules: Modules, module: Module, budget: int) -> None:
        super().__init__(modules, module, budget)
        self._in_place: dict[Value, Site] = {}
        """Unknown layers that were built with `inplace=True`, and where that stands."""

    def eval(self, node: ast.expr) -> Value:
        value, statement = super().eval(node), self.frame.statement
        if isinstance(node, ast.Subscript) and self.operands and self.node is node:
            self._share_saves(self.operands[0][1], value)
        elif isinstance(node, ast.Attribute) and type(value) is Unknown and value.derived:
            self._share_saves(value.derived.get("receiver"), value)
        if _is_written_like_a_tensor(node, statement):
            self._take_for_a_tensor(value)
        elif isinstance(statement, ast.AugAssign) and _is_numeric(statement):
            if node is getattr(statement.target, "value", None):
                self._take_for_a_tensor(self._written_part(value, statement.target))
        return self._unpacked(node, value)

    def _take_for_a_tensor(self, value: Value | None) -> None:
        for _, each in _alternatives(self.paths, value) if value else ():
            tensor = each.tensor if type(each) is Unknown else each
            if type(tensor) is Tensor and any(save.assumed for save in tensor.memory.saves):
                tensor.memory.kind = TENSOR

    def _written_part(self, owner: Value, target: ast.expr) -> Value | None:
        """The target of `self.code -= 1` or `features[0] += x`, which is not evaluated whole."""
        match target:
            case ast.Attribute(_, name) if type(owner) is Instance:
                return owner.slots.get(name)
            case ast.Subscript(_, ast.Name() | ast.Constant() | ast.BinOp() as index):
                if type(owner) is Seq or (type(owner) is Unknown and sureness(owner) == MAYBE):
                    part = containers.get_item(self, owner, super().eval(index))
                    self._share_saves(owner, part)
                    return part
        return None

    def _share_saves(self, whole: Value | None, part: Value) -> SaveEvent | None:
        """An unknown call may return a tuple, a dict or an object that holds what it saved."""
        held = whole.tensor if type(whole) is Unknown else None
        if held is None or type(part) is not Unknown or part.plain or part.tensor is not None:
            return None
        saves = [each for each in held.memory.saves if each.assumed and each.role == "output"]
        if not saves or held.history.node is None:
            return None
        part.grad, part.nodes = YES, (held.history.node,)
        tensor = promote(self, part, MAYBE)
        tensor.memory.perhaps_of = held.memory.perhaps_of
        event = replace(saves[0], tensor=tensor, is_result=False, spoiled=[], released=[])
        event.variable = None
        self.graph.save(held.history.node, event)
        return event

    def _unpacked(self, node: ast.expr, value: Value) -> Value:
        """In `output, state = layer(x)`, either may be what was saved."""
        statement, whole = self.frame.statement, getattr(value, "tensor", None)
        if not isinstance(statement, ast.Assign) or node is not statement.value or not whole:
            return value
        target = statement.targets[0]
        is_own = any(each.assumed and each.site[1] is node for each in whole.memory.saves)
        if not is_own or not isinstance(target, ast.Tuple):
            return value
        items: Args = [Unknown(False, YES, nodes_of(whole)) for _ in target.elts]
        # Two results may be one tensor, so only the sole one that is used can get a copy.
        used = [each for each in target.elts if getattr(each, "id", "") != "_"]
        for name, item in zip(target.elts, items, strict=True):
            event = self._share_saves(value, item)
            if event is not None and used == [name] and isinstance(name, ast.Name):
                event.variable = name
        return self.seq("tuple", items)

    def call(self, callee: Value, args: Args, kwargs: Kwargs) -> Value:
        node, operands, saves = self.node, self.operands, len(self.graph.saves)
        if type(callee) is Unknown and callee.plain and Tensor in map(type, args):
            callee = Unknown()  # What `globals()[name]` gives is no tensor, and may be a layer.
        if callee in self._in_place and args and type(args[0]) is Tensor:
            name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            write(self, args[0], ALWAYS, "flag", name, self._in_place[callee])
            return after_write(args[0])
        if self.modules.project.unseen_saver == BACKWARD_HOOK:
            if type(callee) is Layer and callee.hooked is None:
                callee.hooked = self.site
            return super().call(callee, args, kwargs)
        result = super().call(callee, args, kwargs)
        flag = kwargs.get("inplace")
        if type(result) is Unknown and type(flag) is Const and flag.value is True:
            self._in_place[result] = flag.site or self.site
        if self.mode.grad_enabled and isinstance(node, ast.Call) and _may_be_unknown(callee):
            self.node, self.operands = node, operands
            if not any(each.assumed for each in self.graph.saves[saves:]):
                self._assume_saves(node, result, [*args, *kwargs.values()])
        return result

    def _assume_saves(self, call: ast.Call, result: Value, inputs: Args) -> None:
        name, saver = quoted(ast.unparse(call.func)), self.modules.project.unseen_saver
        given = [found for each in inputs for found in tensors_of(self, each)]
        for guard, value in _alternatives(self.paths, result):
            if type(value) is not Unknown or value.plain or not value.grad or value in inputs:
                continue
            tensor = promote(self, value, MAYBE)
            node = tensor.history.node = tensor.history.node or Node([])
            value.nodes = (node,)
            tensor.history.grad = YES  # The error shows it.
            if saver and not (guesses.NORM_NAME.search(name) and "norm" not in saver.lower()):
                doubt = f"{name} ends in `{saver}`, as the traceback suggests"
                self._save(node, tensor, guard, saver, "output", doubt)
                source = next((t for _, t in given if t.memory is not tensor.memory), None)
                if source is not None:
                    made_here = source.memory.site[1] is call and source.memory.origin == FRESH
                    _follow(tensor, source, made_here)
            for inner, each in given:
                doubt = f"{name} saves its input, as the traceback suggests"
                self._save(node, each, guard | inner, name.strip("`"), "input", doubt)

    def _save(
        self,
        node: Node,
        tensor: Tensor,
        guard: Guard,
        operation: str,
        role: Literal["input", "output"],
        doubt: str,
    ) -> None:
        event = SaveEvent(
            tensor, self.paths.guard | guard, YES, operation, role, self.site, self.frame,
            self.operands, self.loop.running, doubt, assumed=True,
        )  # fmt: skip
        self.graph.save(node, event)


def _follow(result: Tensor, source: Tensor, is_inner: bool) -> None:
    """The call may return its argument. Within a `Sequential`, nothing else holds that."""
    result.shape = sizes.like(source)
    if is_inner:
        result.memory.origin = FRESH
    elif result.memory not in sharing(source.memory):
        result.memory.perhaps_of = result.memory.perhaps_of or source


def _is_numeric(statement: ast.AugAssign) -> bool:
    return not isinstance(statement.value, (ast.List, ast.Tuple, ast.ListComp))


def _is_written_like_a_tensor(node: ast.expr, statement: ast.stmt | None) -> bool:
    """`features[0] = ...` and `losses += [...]` are as likely to change a list."""
    if isinstance(statement, ast.AugAssign) and node is statement.target:
        return _is_numeric(statement)
    if not isinstance(statement, (ast.Assign, ast.AugAssign)):
        return False
    target = statement.target if isinstance(statement, ast.AugAssign) else statement.targets[0]
    if not isinstance(target, ast.Subscript) or node is not target.value:
        return False
    is_key = isinstance(getattr(target.slice, "value", None), str)
    value = statement.value.operand if isinstance(statement.value, ast.UnaryOp) else statement.value
    is_number = isinstance(value, ast.Constant) and type(value.value) in (int, float)
    return isinstance(target.slice, (ast.Tuple, ast.Compare)) or (is_number and not is_key)


def _may_be_unknown(callee: Value) -> bool:
    if type(callee) is Choice:
        return any(_may_be_unknown(each) for _, each in callee.alternatives)
    if type(callee) is Partial:
        return _may_be_unknown(callee.function)
    if type(callee) is External:
        return not callee.name.startswith(_KNOWN_LIBRARIES)
    return (type(callee) is Unknown and not callee.plain) or type(callee) is Instance


def _alternatives(paths: Paths, value: Value) -> list[tuple[Guard, Value]]:
    return paths.live(value) if type(value) is Choice else [(ALWAYS, value)]
