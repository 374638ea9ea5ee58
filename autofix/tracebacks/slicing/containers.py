"""What a list, a dict or a container of layers holds, and the parts of a tensor."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from autofix.index.scopes import Scope, last_name
from autofix.tracebacks.slicing.operations import traits
from autofix.tracebacks.slicing.syntax import (
    assigned_to,
    class_of,
    constant_index,
    is_optional,
    nodes_of,
)
from autofix.tracebacks.slicing.values import Frame, Site, Value, Values

if TYPE_CHECKING:
    from autofix.tracebacks.slicing.slicer import Slicer

SEQUENTIAL = "Sequential"
# The calls that give a container of what their first argument holds.
WRAPPERS = frozenset(
    "list tuple set dict reversed sorted iter deque OrderedDict defaultdict ModuleList ModuleDict "
    "ParameterList ParameterDict".split()
)
# Those that give a tuple for each item.
PAIRING = ("zip", "enumerate")
PAIRS, _PAIR = "items", "pair"
ADDS = ("append", "insert", "add_module", "add", "appendleft")
Key = int | str | None


class Member(NamedTuple):
    site: Site
    values: Values
    is_optional: bool = False
    key: Key = None


def items(slicer: "Slicer", whole: Value, key: Key, is_unpacked: bool = False) -> Iterator[Value]:
    """With a key of None, any of them."""
    if whole.kind == "container":
        yield from _of_container(slicer, whole, key)
    elif whole.kind == "result" and is_unpacked:
        facts = traits(whole.name)
        is_tuple = facts is not None and any(len(f.outputs) > 1 for f in facts.entry.forms)
        yield whole if is_tuple else whole.viewed("piece")
    elif whole.kind in ("result", "weight"):
        yield whole.viewed()
    elif whole.kind in ("unresolved", "argument"):
        part = whole._replace(is_part=True)
        yield part if is_unpacked or isinstance(key, str) else part.viewed()
    else:
        yield Value("plain" if whole.kind == "plain" else "unresolved", whole.site, whole.frame)


def _of_container(slicer: "Slicer", whole: Value, key: Key) -> Iterator[Value]:
    if whole.name in (*PAIRING, PAIRS):
        yield whole._replace(name=_PAIR, owner=whole)
    elif whole.name == _PAIR and whole.owner is not None:
        for each in _paired(slicer, whole.owner, key):
            yield from items(slicer, each, None)
    else:
        found = members(slicer, whole)
        is_fixed = isinstance(whole.site.node, ast.Tuple) or not any(m.is_optional for m in found)
        if isinstance(key, int) and is_fixed and -len(found) <= key < len(found):
            found = (found[key],)
        elif key is not None:
            found = tuple(each for each in found if each.key == key) or found
        yield from (value for each in found for value in each.values)
        if not found:  # Other code fills it.
            yield Value("unresolved", whole.site, whole.frame)


def _paired(slicer: "Slicer", pairs: Value, key: Key) -> Values:
    """The container from which one part of each tuple comes."""
    if pairs.name != "zip" and key == 0:
        return (Value("plain", pairs.site),)
    if pairs.name == PAIRS:
        return (pairs.owner,) if pairs.owner else ()
    given = getattr(pairs.site.node, "args", [])
    chosen = given[key : key + 1] if pairs.name == "zip" and isinstance(key, int) else given[:1]
    return tuple(v for each in chosen for v in slicer.values(pairs.site.at(each), pairs.frame))


def members(slicer: "Slicer", whole: Value) -> tuple[Member, ...]:
    """In order, as far as the source shows it. One that a loop adds stands for all of them."""
    found = chain(_built_with(slicer, whole), _added(slicer, whole))
    return slicer.remembered(("members", whole), lambda: found)


def _built_with(slicer: "Slicer", whole: Value) -> Iterator[Member]:
    site, frame = whole.site, whole.frame
    match site.node:
        case ast.Call(_, [only]) if whole.name == SEQUENTIAL and _is_named(slicer, whole, only):
            for each in _spread(slicer, site.at(only), frame):
                layers = (items(slicer, v, -1) if _is_pair(v) else [v] for v in each.values)
                yield each._replace(values=tuple(chain.from_iterable(layers)))
        case ast.Call(_, given, keywords) if whole.name != SEQUENTIAL:
            for first in given[:1] if whole.name != "defaultdict" else ():
                yield from _spread(slicer, site.at(first), frame)
            yield from (_member(slicer, site.at(k.value), frame, k.arg) for k in keywords)
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts) | ast.Call(_, parts):
            for part in parts:
                if isinstance(part, ast.Starred):
                    yield from _spread(slicer, site.at(part.value), frame)
                else:
                    yield _member(slicer, site.at(part), frame)
        case ast.Dict(keys, parts):
            for key, part in zip(keys, parts, strict=True):
                yield _member(slicer, site.at(part), frame, constant_index(key) if key else None)
        case ast.ListComp(part) | ast.GeneratorExp(part) | ast.DictComp(_, part):
            yield _member(slicer, site.at(part), frame)._replace(is_optional=True)


def _is_named(slicer: "Slicer", whole: Value, only: ast.expr) -> bool:
    values = slicer.values(whole.site.at(only), whole.frame)
    return any(each.name == "OrderedDict" for each in values)


def _is_pair(value: Value) -> bool:
    return value.kind == "container" and isinstance(value.site.node, ast.Tuple)


def _member(slicer: "Slicer", site: Site, frame: Frame | None, key: Key = None) -> Member:
    return Member(site, slicer.values(site, frame), key=key)


def _spread(slicer: "Slicer", site: Site, frame: Frame | None) -> Iterator[Member]:
    for each in slicer.values(site, frame):
        if each.kind == "container" and each.name not in (*PAIRING, PAIRS):
            yield from members(slicer, each)
        else:
            yield Member(site, tuple(items(slicer, each, None)), is_optional=True)


def _added(slicer: "Slicer", whole: Value) -> Iterator[Member]:
    if (holder := assigned_to(whole.site)) is None:
        return
    for change, added, is_spread in additions(whole.site.at(holder)):
        if isinstance(holder, ast.Name):
            use = next(n for n in ast.walk(change.node) if last_name(n) == holder.id)
            if isinstance(use, ast.Name) and not _reaches(slicer, holder, change.at(use)):
                continue
        frame = whole.frame if change.scope is whole.site.scope else None
        optional = is_optional(change, whole.site) or isinstance(change.node, ast.Assign)
        found = _spread(slicer, added, frame) if is_spread else [_member(slicer, added, frame)]
        yield from (each._replace(is_optional=each.is_optional or optional) for each in found)


def _reaches(slicer: "Slicer", binding: ast.Name, use: Site) -> bool:
    found = slicer.bindings(use)
    return any(b.node is binding or isinstance(b.parent.node, ast.AugAssign) for b in found)


def additions(holder: Site) -> list[tuple[Site, Site, bool]]:
    """The code that puts something into a variable or an attribute, and what it puts there.

    The last part says whether it adds the items of that.
    """
    kind = class_of(holder.scope) if isinstance(holder.node, ast.Attribute) else None
    return _additions_in(kind or holder.scope).get(last_name(holder.node), [])


@lru_cache(maxsize=128)
def _additions_in(scope: Scope) -> dict[str, list[tuple[Site, Site, bool]]]:
    found, at = defaultdict(list), partial(Site, scope.file)
    for node in ast.walk(scope.node) if scope.is_class else nodes_of(scope):
        match node:
            case ast.Call(ast.Attribute(owner, method), [*_, added]):
                if method in ADDS or method in ("extend", "update"):
                    found[last_name(owner)].append((at(node), at(added), method not in ADDS))
            case ast.Assign([ast.Subscript(owner)], added):
                found[last_name(owner)].append((at(node), at(added), False))
            case ast.AugAssign(owner, ast.Add(), added):
                found[last_name(owner)].append((at(node), at(added), True))
    return found
