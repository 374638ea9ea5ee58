"""What a parameter may be: the argument of the running call, or of any caller."""

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from autofix.index.scopes import File, FunctionNode, last_name
from autofix.tracebacks.slicing import calls, members
from autofix.tracebacks.slicing.syntax import argument, class_of
from autofix.tracebacks.slicing.values import Frame, Site, Value

if TYPE_CHECKING:
    from autofix.tracebacks.slicing.slicer import Slicer

MAX_CALLERS = 6
_PLAIN_TYPES = frozenset("int float str bool list dict List Dict ndarray".split())


def values(slicer: "Slicer", parameter: Site, frame: Frame | None) -> Iterator[Value]:
    function = parameter.parent.parent
    assert isinstance(parameter.node, ast.arg) and isinstance(function.node, FunctionNode)
    signature = function.node.args
    if parameter.node.arg in ("self", "cls") and (kind := class_of(parameter.scope)):
        frames = [frame] if frame else slicer.seen_calls.get(function.node, [])
        own = Value("class" if parameter.node.arg == "cls" else "instance", parameter.at(kind.node))
        yield from [each.receiver for each in frames if each.receiver] or [own]
    elif parameter.node in (signature.vararg, signature.kwarg):
        yield Value("argument", parameter)
    else:
        frames = [frame] if frame and frame.call else list(callers(slicer, function))
        default = _default(parameter.node, signature)
        for each in frames:
            if (given := passed(parameter, each)) is not None:
                yield from slicer.values(given, each.outer)
            elif default is None or _spreads(each):
                yield Value("argument", parameter)
        if default is not None and not (frames and all(passed(parameter, f) for f in frames)):
            yield from slicer.values(parameter.at(default))
        if not frames and not _is_a_number(parameter.node, default):
            yield Value("argument", parameter)


def passed(parameter: Site, frame: Frame) -> Site | None:
    assert isinstance(parameter.node, ast.arg) and isinstance(frame.function.node, FunctionNode)
    signature = frame.function.node.args
    positional = [*signature.posonlyargs, *signature.args][frame.receiver is not None :]
    position = positional.index(parameter.node) if parameter.node in positional else None
    given = argument(frame.call.node, position, parameter.node.arg) if frame.call else None
    return frame.call.at(given) if frame.call and given else None


def callers(slicer: "Slicer", function: Site) -> tuple[Frame, ...]:
    """Those in the failing program, or else those nearby that name the function or its class."""
    seen = [each for each in slicer.seen_calls.get(function.node, ()) if each.call]
    found = seen or slicer.remembered(("callers", function.node), lambda: _search(slicer, function))
    return tuple(found[:MAX_CALLERS])


def _search(slicer: "Slicer", function: Site) -> Iterator[Frame]:
    name, kind = getattr(function.node, "name", ""), class_of(function.scope)
    is_implicit = kind is not None and name in ("forward", "__call__")
    words = [name]
    if kind and (is_implicit or name == "__init__"):
        heirs = members.subclasses(slicer, function.at(kind.node))[:MAX_CALLERS]
        words = [kind.name, *(getattr(each.node, "name", "") for each in heirs)]
    files = (f for w in words if w for f in members.files_with(slicer, w, function.file))
    for file in list(dict.fromkeys(files))[: members.MAX_FILES]:
        holders = {*words, name, *_holders(file, words)}
        for call in file.calls:
            callee = call.func.value if isinstance(call.func, ast.Subscript) else call.func
            if last_name(callee) in holders or (is_implicit and isinstance(callee, ast.Name)):
                frames = calls.entered(slicer, Site(file, call), None)
                yield from (each for each in frames if each.function == function and each.call)


def _holders(file: File, kinds: list[str]) -> Iterator[str]:
    """The names that an instance of one of the classes is given."""
    for call in file.calls:
        if last_name(call.func) in kinds:
            yield from map(last_name, getattr(file.statement_of(call), "targets", ()))


def _default(parameter: ast.arg, signature: ast.arguments) -> ast.expr | None:
    positional = [*signature.posonlyargs, *signature.args]
    defaults: dict[ast.arg, ast.expr | None] = {
        **dict(zip(reversed(positional), reversed(signature.defaults), strict=False)),
        **dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True)),
    }
    return defaults.get(parameter)


def _spreads(frame: Frame) -> bool:
    call = frame.call.node if frame.call else None
    given = [*call.args, *call.keywords] if isinstance(call, ast.Call) else []
    return any(isinstance(each, ast.Starred) or getattr(each, "arg", "") is None for each in given)


def _is_a_number(parameter: ast.arg, default: ast.expr | None) -> bool:
    """Or a string or a list, to go by its default or its annotation."""
    is_given = isinstance(default, ast.Constant) and default.value is not None
    hint = parameter.annotation
    kind = hint.value if isinstance(hint, ast.Subscript) else hint
    return is_given or last_name(kind) in _PLAIN_TYPES
