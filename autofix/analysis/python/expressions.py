"""Evaluating expressions."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from autofix.analysis.domain.frames import Operands
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.values import (
    FALSE,
    NONE,
    Choice,
    Const,
    Function,
    Perhaps,
    Seq,
    Unknown,
    Value,
    plain,
)
from autofix.analysis.execution.branches import (
    Branch,
    as_value,
    choose,
    decide,
    fork,
    only_side,
    skip,
    under,
)
from autofix.analysis.execution.machine import NEXT, Machine
from autofix.analysis.limits import MAX_ELEMENTS, SAMPLE
from autofix.analysis.python import attributes, containers, names, operators, reflection
from autofix.analysis.python.call_sites import evaluate_call
from autofix.analysis.python.definitions import enclosing
from autofix.analysis.pytorch.models import module_methods
from autofix.analysis.pytorch.ops.iteration import bounded, holds_code, items_of

_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def _constant(vm: Machine, node: ast.Constant) -> Value:
    value = node.value
    return NONE if value is None else FALSE if value is False else Const(value)


def _name(vm: Machine, node: ast.Name) -> Value:
    value = vm.frame.scope.slots.get(node.id) or names.lookup(vm, node.id)
    return _narrowed(vm, value) if type(value) is Choice else value


def _narrowed(vm: Machine, choice: Choice) -> Value:
    path_condition = vm.paths.path_condition
    if path_condition:
        live = vm.paths.live(choice)
        if len(live) == 1 and live[0][0] <= path_condition:
            return live[0][1]
    return choice


def _attribute(vm: Machine, node: ast.Attribute) -> Value:
    owner = vm.eval(node.value)
    vm.node = node
    value = attributes.read(vm, owner, node.attr)
    return _narrowed(vm, value) if type(value) is Choice else value


def _binary(vm: Machine, node: ast.BinOp) -> Value:
    left, right = vm.eval(node.left), vm.eval(node.right)
    vm.node, vm.operands = node, [(node.left, left), (node.right, right)]
    return operators.binary(vm, type(node.op), left, right)


def _unary(vm: Machine, node: ast.UnaryOp) -> Value:
    operand = vm.eval(node.operand)
    vm.node, vm.operands = node, [(node.operand, operand)]
    return operators.unary(vm, node.op, operand, node.operand)


def _compare(vm: Machine, node: ast.Compare) -> Value:
    if node in vm.loop.settled:
        return as_value(vm.loop.settled[node])
    left, right = vm.eval(node.left), vm.eval(node.comparators[0])
    vm.node, vm.operands = node, []
    if len(node.ops) > 1:
        return plain()
    return operators.compare(vm, type(node.ops[0]), left, right, node)


def _boolean(vm: Machine, node: ast.BoolOp, position: int = 0) -> Value:
    value = vm.eval(node.values[position])
    if position == len(node.values) - 1:
        return value
    outcome = decide(vm, value, node.values[position])

    def first() -> Value:
        return _narrowed(vm, value) if type(value) is Choice else value

    def rest() -> Value:
        return _boolean(vm, node, position + 1)

    is_and = isinstance(node.op, ast.And)
    return choose(vm, outcome, rest if is_and else first, first if is_and else rest)


def _conditional(vm: Machine, node: ast.IfExp) -> Value:
    outcome = decide(vm, vm.eval(node.test), node.test)
    if type(outcome) is not bool and (side := only_side(vm, outcome)) is not None:
        return vm.eval(node.body if side else node.orelse)
    return choose(vm, outcome, lambda: vm.eval(node.body), lambda: vm.eval(node.orelse))


def _subscript(vm: Machine, node: ast.Subscript) -> Value:
    if (namespace := reflection.namespace_of(vm, node.value)) is not None:
        return reflection.call_getattr(vm, [namespace, vm.eval(node.slice)], {})
    owner, index = vm.eval(node.value), vm.eval(node.slice)
    vm.node, vm.operands = node, index_operands(node, owner, index)
    return containers.get_item(vm, owner, index)


def index_operands(node: ast.Subscript, owner: Value, index: Value) -> Operands:
    if isinstance(node.slice, ast.Tuple) and type(index) is Seq:
        return [(node.value, owner), *zip(node.slice.elts, index.slots, strict=False)]
    return [(node.value, owner), (node.slice, index)]


def _slice(vm: Machine, node: ast.Slice) -> Value:
    bounds = []
    for part in (node.lower, node.upper, node.step):
        value = vm.eval(part) if part else NONE
        bounds.append(value.value if type(value) is Const else ...)
    return Const(slice(*bounds))


def _sequence(vm: Machine, node: ast.List | ast.Tuple | ast.Set) -> Value:
    items: list[Value] = []
    is_open = False
    for position, each in enumerate(node.elts):
        if position == MAX_ELEMENTS and not holds_code(items):
            is_open = True
            break
        if type(each) is ast.Starred:
            more, may_go_on = items_of(vm, vm.eval(each.value))
            items += more
            is_open |= may_go_on
        else:
            items.append(vm.eval(each))
    return vm.seq("tuple" if type(node) is ast.Tuple else "list", items, is_open)


def _dict(vm: Machine, node: ast.Dict) -> Value:
    made = vm.mapping({})
    for position, (key, value) in enumerate(zip(node.keys, node.values, strict=True)):
        if position == MAX_ELEMENTS and not holds_code(made.slots.values()):
            made.open = True
            break
        if key is None:
            containers.update(vm, made, [vm.eval(value)], {})
        else:
            containers.set_item(vm, made, vm.eval(key), vm.eval(value))
    return made


def _comprehension(vm: Machine, node: _Comprehension) -> Value:
    wanted, vm.unpacking = vm.unpacking or SAMPLE, 0
    made, frame = vm.seq("list", []), vm.frame
    outer = frame.scope
    frame.scope = Scope(outer.module, outer, vm.paths.clock, outer.prefix)
    try:
        _generate(vm, node, made, wanted, 0)
    finally:
        frame.scope = outer
    return containers.to_dict(vm, [made], {}) if isinstance(node, ast.DictComp) else made


def _generate(vm: Machine, node: _Comprehension, made: Seq, wanted: int, level: int) -> int:
    """Run the `for` clauses from `level` on, and append the items to `made`."""
    if level == len(node.generators):
        if isinstance(node, ast.DictComp):
            item: Value = vm.seq("tuple", [vm.eval(node.key), vm.eval(node.value)])
        else:
            item = vm.eval(node.elt)
        module_methods.append(vm, made, item)
        return NEXT
    clause, inner = node.generators[level], partial(_generate, vm, node, made, wanted, level + 1)
    items, is_open = items_of(vm, vm.eval(clause.iter), wanted)
    kept = bounded(items, MAX_ELEMENTS)
    made.open |= is_open or len(kept) < len(items)
    for item in kept:
        vm.assign(clause.target, item.value if type(item) is Perhaps else item)
        path_condition = item.path_condition if type(item) is Perhaps else frozenset()
        under(vm, path_condition, partial(_if_all, vm, clause.ifs, inner))
    return NEXT


def _if_all(vm: Machine, tests: list[ast.expr], then: Branch) -> int:
    if not tests:
        return then()
    outcome = decide(vm, vm.eval(tests[0]), tests[0])
    return fork(vm, outcome, partial(_if_all, vm, tests[1:], then), skip)


def _formatted(vm: Machine, node: ast.JoinedStr) -> Value:
    template, fields = "", list[ast.expr]()
    for part in node.values:
        match part:
            case ast.FormattedValue(value, _, None):
                template, fields = template + "{}", [*fields, value]
            case ast.FormattedValue(value, _, ast.JoinedStr([ast.Constant(form)])):
                template, fields = f"{template}{{:{form!s}}}", [*fields, value]
            case ast.Constant(str(text)) if " " not in text:
                template += text
            case _:
                return plain()
    if not all(isinstance(each, (ast.Name, ast.Attribute, ast.BinOp)) for each in fields):
        return plain()
    return containers.formatted(Const(template), list(map(vm.eval, fields)), False)


def _lambda(vm: Machine, node: ast.Lambda) -> Value:
    scope = enclosing(vm)
    return Function(node, scope, scope.prefix + "<lambda>")


def _named(vm: Machine, node: ast.NamedExpr) -> Value:
    value = vm.eval(node.value)
    vm.assign(node.target, value)
    return value


def _yield(vm: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = vm.eval(node.value) if node.value else NONE
    items = [value] if isinstance(node, ast.Yield) else items_of(vm, value)[0]
    vm.frame.yields = bounded([*(vm.frame.yields or ()), *items], MAX_ELEMENTS)
    return Unknown()


def _inner(vm: Machine, node: ast.Await | ast.Starred) -> Value:
    return vm.eval(node.value)


EVALUATORS: dict[type[ast.AST], Callable[[Machine, Any], Value]] = {
    ast.Constant: _constant,
    ast.Name: _name,
    ast.Attribute: _attribute,
    ast.Call: evaluate_call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Dict: _dict,
    ast.JoinedStr: _formatted,
    ast.Lambda: _lambda,
    ast.NamedExpr: _named,
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), _sequence),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), _yield),
    **dict.fromkeys((ast.Await, ast.Starred), _inner),
}
