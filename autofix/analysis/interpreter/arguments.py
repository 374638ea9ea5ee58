"""Values for the parameters of a function or constructor that nobody is seen to call."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Kwargs
from autofix.analysis.domain.graph import TENSOR
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.values import (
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
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import promote
from autofix.index.facts import dotted
from autofix.optable.table import operation


def unknown_arguments(vm: Machine, function: Function, skip: int, constructor: bool) -> Kwargs:
    signature = function.node.args
    positional = signature.posonlyargs + signature.args
    defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults
    pairs = [
        *list(zip(positional, defaults, strict=True))[skip:],
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    with vm.within(function.scope):
        return {p.arg: _argument(vm, function, p, default, constructor) for p, default in pairs}


def _argument(
    vm: Machine, function: Function, parameter: ast.arg, default: ast.expr | None, constructor: bool
) -> Value:
    name = parameter.arg
    annotation = _annotation(parameter.annotation) if parameter.annotation else ""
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
    discrete = guesses.DATA_NAME.match(name) or (tensor and tensor[3] in ("Long", "Bool", "Int"))
    value = Unknown(grad=NO if discrete else ASSUMED, origin=ARGUMENT)
    if tensor and not tensor[1] and not tensor[4]:
        return promote(vm, value, TENSOR)
    value.is_input = function.name.endswith(".forward") and parameter in function.node.args.args[:2]
    return value


def _annotation(node: ast.expr) -> str:
    """Without its spaces and quotes."""
    text = dotted(node) if isinstance(node, (ast.Name, ast.Attribute)) else unparsed(node)
    return text.replace(" ", "").strip("'\"")


def _used_as_a_tensor(function: Function, name: str) -> bool:
    """The body indexes the parameter, takes an attribute of it, or gives it to an operation."""
    code = function.facts
    owners = [each.value for each in code.every(ast.Subscript)]
    owners += (each.left for each in code.every(ast.BinOp) if type(each.op) is ast.MatMult)
    owners += (each.value for each in code.members if each.attr[0].islower())
    if name in map(dotted, owners):
        return True
    callees = (
        dotted(each.func) for each in code.calls if each.args and dotted(each.args[0]) == name
    )
    known = (operation(each) for each in callees if each.startswith(("torch.", "F.")))
    forms = (each.forms[0] for each in known if each)
    return any(form.params[0] in form.tensors for form in forms if form.params)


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
    code = function.facts
    if any(dotted(each.target) in guessed for each in code.augmented):
        return True
    has_no_input = not any(getattr(each, "grad", YES) for each in arguments.values())
    return has_no_input and code.writes


def _schema(vm: Machine, function: Function, parameter: ast.arg) -> Class | None:
    """The class of a config object: as annotated here, or by the code that hands it on."""
    annotation = parameter.annotation
    if annotation is None and parameter.arg in guesses.SETTINGS_NAMES:
        others = function.scope.module.facts.around(function.node).every(ast.arg)
        given = (each.annotation for each in others if each.arg == parameter.arg)
        annotation = next((each for each in given if type(each) is ast.Name), None)
    kind = vm.eval(annotation) if isinstance(annotation, (ast.Name, ast.Attribute)) else None
    return kind if type(kind) is Class and not weights.is_module_class(kind) else None
