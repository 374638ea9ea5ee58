"""The statements that detach a tensor, a container of tensors, or the state of many layers."""

import ast
from collections import defaultdict

from autofix.analysis.domain.graph import ARRAY
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.values import Class, Const, Dict, Instance, Seq, Unknown, Value
from autofix.analysis.pytorch.basics.tensors import sureness
from autofix.analysis.pytorch.basics.weights import is_module
from autofix.analysis.training.calls import name_of
from autofix.analysis.training.trace import AbstractTrace, Execution
from autofix.analysis.training.variables import Variable, alternatives
from autofix.fixing.syntax import Syntax
from autofix.index.scopes import File

_ITEM_NAMES = ("each", "part", "piece")


def statements(state: list[Variable], at: Execution, trace: AbstractTrace) -> list[str]:
    """Empty if some of it cannot be detached by name."""
    if method := _own_method(state, at.frame.scope):
        return [method]
    lines: list[str] = []
    layers: dict[tuple[str, Class], dict[str, Variable]] = defaultdict(dict)
    for each in state:
        kind = each.owner.kind if type(each.owner) is Instance else None
        if each.within is None:
            found = _assignment(each.text, each, at, trace)
            if not found:
                return []
            lines += found
        elif kind and each.owner and is_module(each.owner) and is_module(each.within[1]):
            layers[each.within[0], kind][each.text.rpartition(".")[2]] = each
        else:
            return []
    for (model, kind), attributes in layers.items():
        item = _unused("module", at)
        blocks = [_assignment(f"{item}.{n}", v, at, trace) for n, v in attributes.items()]
        if not all(blocks):
            return []
        lines += [f"for {item} in {model}.modules():", f"\tif {_is_instance(item, kind, at)}:"]
        lines += [f"\t\t{line}" for each in blocks for line in each]
    return lines


def _assignment(name: str, variable: Variable, at: Execution, trace: AbstractTrace) -> list[str]:
    values = alternatives(variable.value)
    absent = {each.value for each in values if type(each) is Const}
    detached = _detached(name, [each for each in values if type(each) is not Const], trace, 0)
    if detached is None:
        return []
    # Others may hold the same list.
    line = f"{name}[:] = {detached}" if detached.startswith("[") else f"{name} = {detached}"
    # One of many layers may not have run yet, and still hold its first value.
    if not absent and variable.within is None:
        return [line]
    torch = Syntax(File(at.module.source, at.module.tree)).name_of_torch()
    if torch and absent != {None} and detached == f"{name}.detach()":
        return [f"if {torch}.is_tensor({name}):", f"\t{line}"]
    return [] if absent - {None} else [f"if {name} is not None:", f"\t{line}"]


def _detached(name: str, values: list[Value], trace: AbstractTrace, depth: int) -> str | None:
    """One expression that is right for each of the values."""
    forms = {_form(name, each, trace, depth) for each in values}
    return forms.pop() if len(forms) == 1 else None


def _form(name: str, value: Value, trace: AbstractTrace, depth: int) -> str | None:
    if sureness(value) >= ARRAY or (type(value) is Unknown and value.tensor):
        return f"{name}.detach()"
    is_named = type(value) is Instance or bool(getattr(value, "fields", None))
    container = value.base if type(value) is Instance else value
    if depth == len(_ITEM_NAMES) or not isinstance(container, (Seq, Dict)):
        return None
    item = _ITEM_NAMES[depth]
    slots = container.slots.values() if type(container) is Dict else container.slots
    inner = _detached(item, [v for each in slots for v in alternatives(each)], trace, depth + 1)
    if inner is None:
        return None
    if isinstance(container, Dict):
        return f"{{key: {inner} for key, {item} in {name}.items()}}"
    items = f"{inner} for {item} in {name}"
    if is_named:
        return f"type({name})(*({items}))"
    if container.kind == "tuple":
        return f"tuple({items})"
    return f"[{items}]" if container in trace.lists else None


def _own_method(state: list[Variable], scope: Scope) -> str | None:
    """A call of the model's own method for this, if it has one that does nothing but detach."""
    roots = {each.root for each in state}
    models = alternatives(scope.slots.get(roots.pop())) if len(roots) == 1 else []
    attributes = {each.text.rpartition(".")[2] for each in state}
    shared: set[str] | None = None
    for model in models:
        kinds = model.kind.mro if type(model) is Instance and model.kind else []
        methods = (node for kind in kinds for node in kind.node.body)
        names = {
            n.name for n in methods if isinstance(n, ast.FunctionDef) and _detaches(n, attributes)
        }
        shared = names if shared is None else shared & names
    return f"{state[0].root}.{min(shared)}()" if shared else None


def _detaches(method: ast.FunctionDef, attributes: set[str]) -> bool:
    def is_detaching(node: ast.stmt) -> bool:
        match node:
            case ast.Expr(ast.Call() as call):
                return name_of(call) == "detach_"
            case ast.Assign([target], value):
                return ast.unparse(value) == f"{ast.unparse(target)}.detach()"
            case ast.If(_, body, []) | ast.For(_, _, body, []):
                return all(map(is_detaching, body))
        return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

    mentioned = {node.attr for node in ast.walk(method) if isinstance(node, ast.Attribute)}
    simple = len(method.args.args) == 1 and not method.decorator_list
    return simple and attributes <= mentioned and all(map(is_detaching, method.body))


def _is_instance(item: str, kind: Class, at: Execution) -> str:
    """With the class as this file can name it."""
    home = kind.body.module
    if home is at.module and kind.name.isidentifier():
        return f"isinstance({item}, {kind.name})"
    stem = home.path.removesuffix(".py").replace("\\", "/").rpartition("/")[2]
    for node in at.module.tree.body:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            source = getattr(node, "module", None) or ""
            if alias.name == kind.name and source.rpartition(".")[2] == stem:
                return f"isinstance({item}, {alias.asname or alias.name})"
            if alias.name.rpartition(".")[2] == stem:
                return f"isinstance({item}, {alias.asname or alias.name}.{kind.name})"
    return f'type({item}).__name__ == "{kind.node.name}"'


def _unused(name: str, at: Execution) -> str:
    scope = at.frame.function.node if at.frame.function else at.module.tree
    taken = {getattr(node, "id", None) or getattr(node, "arg", None) for node in ast.walk(scope)}
    while name in taken:
        name = f"sub{name}"
    return name
