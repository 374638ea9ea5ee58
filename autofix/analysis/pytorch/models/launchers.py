"""Accelerate, Fabric and Apex, which hand back the models and optimizers that they are given."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.values import Function, Optimizer, Partial, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.weights import is_module


def handed_back(vm: Machine, method: ast.Attribute, callee: Value, args: Args) -> Value | None:
    """None if the call is not one of theirs. Their source is too large to follow."""
    owner = guesses.HANDS_BACK.get(method.attr)
    if owner is None or not args:
        return None
    if owner not in unparsed(method.value).lower() and not _takes_models(vm, owner, args):
        return None
    function = callee.function if type(callee) is Partial else callee
    if type(function) is Function and function.scope.module.owned:
        return None
    vm.built.mixes_precision |= owner == "amp"
    return args[0] if len(args) == 1 else vm.seq("tuple", list(args))


def _takes_models(vm: Machine, launcher: str, args: Args) -> bool:
    """In a file that imports the launcher, its object may have any name."""
    is_imported = any(launcher in name.lower() for name in vm.site[0].scope.bindings or ())
    return is_imported and any(is_module(each) or type(each) is Optimizer for each in args)
