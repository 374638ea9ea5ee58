"""Values for the parameters of a function or constructor that nobody is seen to call."""

import ast
import re

from autofix.analysis import guesses
from autofix.analysis.machine import Frame, Kwargs, Machine
from autofix.analysis.python.definitions import text_of
from autofix.analysis.pytorch import weights
from autofix.analysis.pytorch.graph import TENSOR
from autofix.analysis.pytorch.tensors import promote
from autofix.analysis.values import (
    ARGUMENT,
    ASSUMED,
    NO,
    YES,
    Class,
    Dict,
    Function,
    Unknown,
    Value,
    option,
    plain,
)
from autofix.optable.table import operation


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
    annotation = _annotation(function, parameter.annotation) if parameter.annotation else ""
    if default is not None:
        given = vm.eval(default)
        if type(given) is Dict:
            return given
        value = option(name, given)
        if not constructor and not value.plain:
            value.origin, value.grad = ARGUMENT, NO if guesses.DATA_NAME.match(name) else ASSUMED
        value.plain |= bool(guesses.PLAIN_ANNOTATION.match(annotation))
        return value
    if constructor or name in guesses.SETTINGS_NAMES:
        value = option(name, None)
        value.plain = bool(
            guesses.PLAIN_ANNOTATION.match(annotation) or guesses.NUMBER_NAME.match(name)
        )
        value.schema = _schema(vm, function, parameter)
        return value
    if guesses.PLAIN_ANNOTATION.match(annotation):
        return plain()
    if not annotation and guesses.NUMBER_NAME.match(name) and not _used_as_a_tensor(function, name):
        return plain()
    tensor = guesses.TENSOR_ANNOTATION.match(annotation)
    is_data = guesses.DATA_NAME.match(name) and not _differentiated(function, name)
    discrete = is_data or (tensor and tensor[3] in ("Long", "Bool", "Int"))
    value = Unknown(grad=NO if discrete else ASSUMED, origin=ARGUMENT)
    if tensor and not tensor[1] and not tensor[4]:
        return promote(vm, value, TENSOR)
    value.is_input = function.name.endswith(".forward") and parameter in function.node.args.args[:2]
    return value


def _annotation(function: Function, node: ast.expr) -> str:
    """Without its spaces and quotes."""
    source = function.scope.module.source
    return "".join(source.excerpt(source.span(node)).split()).strip("'\"")


def _used_as_a_tensor(function: Function, name: str) -> bool:
    """The body indexes the parameter, calls a method of it, or gives it to an operation."""
    text = text_of(function)
    if re.search(rf"(?<![\w.]){name}(\[|\.[a-z]| @)", text):
        return True
    callees = re.findall(rf"\b((?:torch|F)\.\w+)\({name}[,)]", text)
    forms = (each.forms[0] for each in map(operation, callees) if each)
    return any(form.params[0] in form.tensors for form in forms if form.params)


def _differentiated(function: Function, name: str) -> bool:
    return re.search(rf"\b{name}\.(grad\b|detach\(|retain_grad)", text_of(function)) is not None


def rests_on_names(function: Function, arguments: Kwargs) -> bool:
    """Whether a name alone kept a write from being seen, so that a caller has to tell."""
    guessed = [
        each.arg
        for each in function.node.args.args
        if type(value := arguments.get(each.arg)) is Unknown and value.option is None
        if not value.grad and (not value.plain or not each.annotation)
    ]
    if not guessed:
        return False
    text = text_of(function)
    if any(re.search(rf"\n\s*{name} [-+*/]= ", text) for name in guessed):
        return True
    has_no_input = not any(getattr(each, "grad", YES) for each in arguments.values())
    return has_no_input and guesses.WRITES.search(text) is not None


def _schema(vm: Machine, function: Function, parameter: ast.arg) -> Class | None:
    """The class of a config object: as annotated here, or where the file annotates that name."""
    annotation = parameter.annotation
    if annotation is None and parameter.arg in guesses.SETTINGS_NAMES:
        found = guesses.annotated_as(function.scope.module.source.text, parameter.arg)
        annotation = ast.Name(found) if found else None
    kind = vm.eval(annotation) if isinstance(annotation, (ast.Name, ast.Attribute)) else None
    return kind if type(kind) is Class and not weights.is_module_class(kind) else None
