"""Values for the parameters of a function or constructor that nobody is seen to call."""

import ast
import re

from autofix.analysis import guesses
from autofix.analysis.machine import Frame, Kwargs, Machine
from autofix.analysis.pytorch import weights
from autofix.analysis.pytorch.graph import TENSOR
from autofix.analysis.pytorch.tensors import promote
from autofix.analysis.values import (
    ARGUMENT,
    ASSUMED,
    NO,
    Class,
    Dict,
    Function,
    Unknown,
    Value,
    option,
    plain,
)

_IS_TENSOR = re.compile(r"(Optional\[)?(torch\.)?(\w*)Tensor\]?( \| None)?$")
_IS_PLAIN = re.compile(
    r"(Optional\[)?(int|float|str|bool|np\.ndarray|numpy\.ndarray)\]?( \| None)?$"
)


def unknown_arguments(vm: Machine, function: Function, skip: int, constructor: bool) -> Kwargs:
    signature = function.node.args
    positional = signature.posonlyargs + signature.args
    defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults
    pairs = [
        *list(zip(positional, defaults, strict=True))[skip:],
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    outer = vm.frame
    vm.frame = Frame(function.scope, None, None, None)
    try:
        return {p.arg: _argument(vm, function, p, default, constructor) for p, default in pairs}
    finally:
        vm.frame = outer


def _argument(
    vm: Machine, function: Function, parameter: ast.arg, default: ast.expr | None, constructor: bool
) -> Value:
    name = parameter.arg
    annotation = ast.unparse(parameter.annotation).strip("'") if parameter.annotation else ""
    if default is not None:
        given = vm.eval(default)
        if type(given) is Dict:
            return given
        value = option(name, given)
        if not constructor and not value.plain:
            value.origin, value.grad = ARGUMENT, NO if guesses.DATA_NAME.match(name) else ASSUMED
        value.plain |= bool(_IS_PLAIN.match(annotation))
        return value
    if guesses.LIST_OF_NUMBERS_NAME.match(name) and not _IS_TENSOR.match(annotation):
        return vm.seq("list", [plain(), plain()], True)
    if constructor or name in guesses.SETTINGS_NAMES:
        value = option(name, None)
        value.plain = bool(_IS_PLAIN.match(annotation) or guesses.NUMBER_NAME.match(name))
        value.schema = _schema(vm, function, parameter)
        return value
    if _IS_PLAIN.match(annotation) or (not annotation and guesses.NUMBER_NAME.match(name)):
        return plain()
    tensor = _IS_TENSOR.match(annotation)
    discrete = guesses.DATA_NAME.match(name) or (tensor and tensor[3] in ("Long", "Bool", "Int"))
    value = Unknown(grad=NO if discrete else ASSUMED, origin=ARGUMENT)
    if tensor and not tensor[1] and not tensor[4]:
        return promote(vm, value, TENSOR)
    value.is_input = function.name.endswith(".forward") and parameter in function.node.args.args[:2]
    return value


def _schema(vm: Machine, function: Function, parameter: ast.arg) -> Class | None:
    """The class of a config object: as annotated here, or where the file annotates that name."""
    annotation = parameter.annotation
    if annotation is None and parameter.arg in guesses.SETTINGS_NAMES:
        text = function.scope.module.source.text
        found = re.search(rf"[\s(]{parameter.arg}: ([A-Z]\w+)[,)\n]", text)
        annotation = ast.Name(found[1]) if found else None
    kind = vm.eval(annotation) if isinstance(annotation, (ast.Name, ast.Attribute)) else None
    return kind if type(kind) is Class and not weights.is_module_class(kind) else None
