"""Where a loss that "does not require grad and does not have a grad_fn" lost its graph."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from autofix.hazard import Hazard, Write
from autofix.index.facts import is_constant
from autofix.tracebacks.search import names
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.stack import calls_along
from autofix.tracebacks.search.suspect import Suspect
from autofix.tracebacks.slicing.dependencies import Source
from autofix.tracebacks.slicing.syntax import (
    argument,
    disables_gradients,
    nodes_of,
    without_gradients,
)
from autofix.tracebacks.slicing.values import Site

# Targets are often detached or computed without gradients on purpose. A rebuilt tensor seldom is.
_CUTS = {"rebuilt": 1.0, "number": 1.0, "discrete": 0.8, "no_grad": 0.35, "detached": 0.35}
UNSEEN = 0.4
"""For a cut before a call that is not known to have weights."""
MEANT = 0.4
"""For each sign that a cut is on purpose."""
_SWITCHES = re.compile(r"requires_grad|set_grad_enabled")


def suspects(reach: Reach) -> Iterator[Suspect]:
    """Every way from the loss to a weight is cut, or the weights that it reaches are frozen."""
    if not reach.stack.own:
        return
    blocks = filter(None, map(without_gradients, reach.stack.own))
    yield from (_suspect(reach, 8.0, "no_grad", each) for each in blocks)
    sources = reach.stack.graph.sources
    uncut = [each for each in sources if not each.path.cuts]
    reaches_weights = any(each.is_seen for each in uncut)
    for source in (each for each in sources if each.path.cuts):
        yield _of_cut(reach, source, 0.03 if reaches_weights else 1.0)
    weight = 1.0 if reaches_weights else UNSEEN if uncut else 0.015
    for share, operation, site in _switches(reach):
        yield _suspect(reach, weight * share, operation, site)


def _of_cut(reach: Reach, source: Source, weight: float) -> Suspect:
    """The graph is lost at the cut nearest to the weights. The later ones have to go too."""
    *later, first = source.path.cuts
    weight *= max(_CUTS[each.kind] for each in source.path.cuts)
    # A metric or a target takes an index first, and is then cut again.
    is_meant = _is_a_target(source), first.kind == "discrete" and bool(later)
    weight *= MEANT ** sum(is_meant) * (1.0 if source.is_seen else UNSEEN)
    found = _suspect(reach, weight, first.kind, first.site)
    others = tuple(each.site.span for each in reversed(later))
    return found._replace(hazard=replace(found.hazard, aliases=others))


def _is_a_target(source: Source) -> bool:
    holder = source.path.holder
    spelled = source.path.site.callee.text, holder.text if holder else ""
    return any(map(names.REFERENCE_NAME.search, spelled))


def _switches(reach: Reach) -> Iterator[tuple[float, str, Site]]:
    """The statements that have run and that freeze weights, or switch gradients off for good."""
    paths = (p for p in sorted(reach.usage.imported) if reach.usage.facts(p).has(_SWITCHES))
    scopes = [*reach.called, *(file.module for file in map(reach.index.file, paths) if file)]
    own = (each for each in dict.fromkeys(scopes) if reach.index.project.owns(each.file.path))
    for site in (Site(scope.file, each) for scope in own for each in nodes_of(scope)):
        is_off = disables_gradients(site.node) and isinstance(site.parent.node, ast.Expr)
        if is_off and not reach.stack.comes_later(site):
            yield 2.0, "no_grad", site
        elif (frozen := _frozen_by(site.node)) and not reach.stack.comes_later(site):
            is_weight = any(each.kind == "weight" for each in reach.slicer.values(site.at(frozen)))
            yield 1.0 if is_weight or isinstance(site.node, ast.Call) else 0.3, "frozen", site


def _frozen_by(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Assign([ast.Attribute(owner, "requires_grad")], flag):
            return None if is_constant(flag, True) else owner
        case ast.Call(ast.Attribute(owner, "requires_grad_")):
            given = argument(node, 0, "requires_grad")
            return None if given is None or is_constant(given, True) else owner
    return None


def _suspect(reach: Reach, weight: float, operation: str, site: Site) -> Suspect:
    write = Write(site.span, "call", operation, site.text, stack=reach.calls_to(site, None))
    route = reach.stack.own
    return Suspect(
        weight,
        Hazard("no-graph", write, backward=route[-1].span, backward_stack=calls_along(route)),
    )
