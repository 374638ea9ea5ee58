"""Attributes of modules, classes and instances."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from autofix.index.scopes import File, last_name
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.syntax import constant_index
from autofix.tracebacks.slicing.values import MAY_BE_TENSORS, Definition, Frame, Site, Value, Values

if TYPE_CHECKING:
    from autofix.tracebacks.slicing.slicer import Slicer

MAX_FILES = 12
_NO_TENSORS = frozenset("shape ndim dtype device requires_grad training is_cuda".split())
_VIEWS = frozenset("T mT H mH real imag".split())
_REGISTERS = ("register_buffer", "register_parameter", "add_module", "register_module")


def attribute(
    slicer: "Slicer", owner: Value, name: str, site: Site, frame: Frame | None
) -> Iterator[Value]:
    unresolved = Value("unresolved", site, frame)
    if owner.kind == "external":
        yield owner._replace(site=site, name=f"{owner.name}.{name}")
    elif owner.kind == "module":
        yield from _of_module(slicer, owner.name, name, site) or [unresolved]
    elif owner.kind == "plain" or (name in _NO_TENSORS and owner.kind != "instance"):
        yield Value("plain", site)
    elif found := of_object(slicer, owner, name):
        yield from found
    elif name in ("weight", "bias"):
        yield Value("weight", site, frame)
    elif name in _VIEWS and owner.kind in MAY_BE_TENSORS:
        yield owner.viewed()
    elif name in ("data", "grad") and owner.kind != "instance":
        yield Value("result", site, frame, "Tensor.clone")  # It has a version of its own.
    else:
        yield owner._replace(is_part=True) if owner.kind in ("result", "unresolved") else unresolved


@lru_cache(maxsize=32)
def stores_in(file: File, name: str) -> list[Site]:
    """The targets that give that attribute to any object but `self`."""
    found = (n for n in file.parents if type(n) is ast.Attribute and type(n.ctx) is ast.Store)
    return [Site(file, n) for n in found if n.attr == name and last_name(n.value) != "self"]


def imported(slicer: "Slicer", binding: Site) -> Iterator[Value]:
    alias, statement = binding.node, binding.parent.node
    assert isinstance(alias, ast.alias)
    resolve, importer = slicer.index.imports.resolve, binding.file.path
    if isinstance(statement, ast.ImportFrom):
        dotted = f"{statement.module or ''}.{alias.name}"
        path = resolve(importer, statement.module or "", statement.level)
        found = _of_module(slicer, path, alias.name, binding) if path else []
    else:
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        path = resolve(importer, dotted)
        found = [Value("module", binding, name=path)] if path else []
    yield from found or [Value("external", binding, name=dotted)]


def _of_module(slicer: "Slicer", path: str, name: str, site: Site) -> list[Value]:
    file = slicer.index.file(path) if path.endswith(".py") else None
    found = slicer.global_of(file, name) if file else []
    inner = None if found else slicer.index.imports.submodule(path, name)
    return [Value("module", site, name=inner)] if inner else found


def star_imported(slicer: "Slicer", file: File, name: str) -> Values:
    def search() -> Iterator[Value]:
        index = slicer.index
        is_own = index.project.owns(file.path)
        for each in file.star_imports[: None if is_own else MAX_FILES]:
            path = index.imports.resolve(file.path, each.module or "", each.level)
            if path and index.may_provide(path, name) and (other := index.file(path)):
                yield from slicer.global_of(other, name)

    return slicer.remembered(("star", file, name), search) if file.star_imports else ()


def lineage(slicer: "Slicer", kind: Site) -> tuple[Site, ...]:
    """A class and those of its bases that have a source."""

    def bases() -> Iterator[Site]:
        assert isinstance(kind.node, ast.ClassDef)
        for base in kind.node.bases:
            for each in slicer.values(kind.at(base)):
                if each.kind == "class":
                    yield from lineage(slicer, each.site)

    return tuple(dict.fromkeys([kind, *slicer.remembered(("bases", kind.node), bases)]))


def subclasses(slicer: "Slicer", kind: Site) -> tuple[Site, ...]:
    def search() -> Iterator[Site]:
        for file in files_with(slicer, name, kind.file):
            for node in file.scopes:
                if isinstance(node, ast.ClassDef) and name in map(last_name, node.bases):
                    if kind in lineage(slicer, Site(file, node))[1:]:
                        yield Site(file, node)

    name = getattr(kind.node, "name", "")
    return slicer.remembered(("subclasses", kind.node), search)


def files_with(slicer: "Slicer", word: str, home: File) -> list[File]:
    """The nearest few that may use a name."""
    index = slicer.index
    nearest = index.users.naming(word, home.path) if index.project.owns(home.path) else []
    return list(dict.fromkeys([home, *filter(None, map(index.file, nearest[:MAX_FILES]))]))


def of_object(slicer: "Slicer", owner: Value, name: str, after: Site | None = None) -> list[Value]:
    """Of an instance or a class. `after` is the class whose `super()` is asked."""
    if owner.kind not in ("instance", "class"):
        return []
    kinds = lineage(slicer, owner.site)
    kinds = kinds[kinds.index(after) + 1 :] if after in kinds else kinds
    found = list(_stored(slicer, owner, kinds, name)) if owner.kind == "instance" else []
    found = found or list(_defined(slicer, owner, kinds, name))
    is_open = after is None and owner.kind == "instance" and owner.owner is None
    if is_open and all(map(_is_abstract, found)):
        for each in subclasses(slicer, owner.site):
            found += _stored(slicer, owner._replace(site=each), (each,), name)
            found += _defined(slicer, owner._replace(site=each), (each,), name)
    return found


def _is_abstract(member: Value) -> bool:
    body = member.site.node.body if isinstance(member.site.node, Definition) else [None]
    return len(body) <= 2 and isinstance(body[-1], ast.Raise | ast.Pass)  # One is the docstring.


def _defined(slicer: "Slicer", owner: Value, kinds: tuple[Site, ...], name: str) -> Iterator[Value]:
    scope = next((s for k in kinds if name in (s := k.file.scopes[k.node]).bindings), None)
    for node in scope.bindings[name] if scope else ():
        assert scope is not None
        site = Site(scope.file, node)
        if not isinstance(node, Definition):
            yield from slicer.values(site)
            continue
        marks = set(map(last_name, node.decorator_list))
        is_instance = owner.kind == "instance"
        is_bound = "staticmethod" not in marks if is_instance else "classmethod" in marks
        method = Value("function", site, owner=owner if is_bound else None)
        if marks.isdisjoint(("property", "cached_property")):
            yield method
        else:
            yield from calls.returned(slicer, slicer.frame(method, None, None))


def _stored(slicer: "Slicer", owner: Value, kinds: tuple[Site, ...], name: str) -> Iterator[Value]:
    for kind in kinds:
        for store in stores_of(kind).get(name, ()):
            frame = frame_for(slicer, owner, store)
            if isinstance(store.node, ast.Call):
                yield from slicer.values(store.at(store.node.args[1]), frame)
            else:
                key = store.node, frame, "stored"
                yield from slicer.remembered(key, partial(slicer.stored, store, frame))


def frame_for(slicer: "Slicer", owner: Value, store: Site) -> Frame:
    """That of the method that holds a store. A constructor's has the instance's arguments."""
    function = store.at(store.scope.node)
    first = next(_defined(slicer, owner, lineage(slicer, owner.site), "__init__"), None)
    built = owner.owner if first is not None and first.site == function else None
    method = Value("function", function, owner=owner)
    return slicer.frame(method, built.site if built else None, built.frame if built else None)


@lru_cache(maxsize=64)
def stores_of(kind: Site) -> dict[str, list[Site]]:
    """By name, the targets `self.name`, and the calls that register a buffer or a layer."""
    found = defaultdict(list)
    for node in ast.walk(kind.node):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                found[name].append(kind.at(node))
            case ast.Call(ast.Attribute(ast.Name("self"), method), [key, _, *_]):
                if method in _REGISTERS:
                    found[str(constant_index(key))].append(kind.at(node))
    return found
