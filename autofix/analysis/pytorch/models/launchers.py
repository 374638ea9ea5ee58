"""Accelerate, Fabric and Apex, which hand back the models and optimizers that they are given."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.values import Function, Partial, Value
from autofix.analysis.execution.machine import Machine


def handed_back(vm: Machine, method: ast.Attribute, callee: Value, args: Args) -> Value | None:
    """None if the call is not one of theirs. Their source is too large to follow."""
    owner = guesses.HANDS_BACK.get(method.attr)
    if owner is None or not args or owner not in unparsed(method.value).lower():
        return None
    function = callee.function if type(callee) is Partial else callee
    if type(function) is Function and function.scope.module.owned:
        return None
    vm.built.mixes_precision |= owner == "amp"
    return args[0] if len(args) == 1 else vm.seq("tuple", list(args))
