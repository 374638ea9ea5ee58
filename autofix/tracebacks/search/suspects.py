"""The suspects for each kind of error."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nlargest

from autofix.hazard import Span
from autofix.index.facts import Facts, is_constant
from autofix.index.scopes import FunctionNode, Scope, last_name
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import lost_graph, overwritten, passes, refusals, savers
from autofix.tracebacks.search.overwritten import Account
from autofix.tracebacks.search.reach import CALLED, Reach
from autofix.tracebacks.search.suspect import RIVAL, Suspect, suspect
from autofix.tracebacks.search.usage import NAMED
from autofix.tracebacks.search.writes import Write, writes_at, writes_in
from autofix.tracebacks.slicing.operations import position_of
from autofix.tracebacks.slicing.syntax import argument, may_precede
from autofix.tracebacks.slicing.values import Site

MAX_SUSPECTS = 12
LATER = 0.1
"""For a write that a running function had not got to. An earlier call of it may have."""
Group = tuple[float, list[Write]]
"""The writes of one function, with the likelihood that it has run."""


def suspects_of(reach: Reach, failure: Failure, to_beat: float) -> Iterator[Suspect]:
    """Code that no known call leads to is searched only if it could weigh `to_beat` or more."""
    if failure.kind == "no-graph":
        yield from lost_graph.suspects(reach)
    elif failure.kind == "freed":
        yield from passes.freed(reach)
    elif failure.at_write and reach.stack.running:
        yield from _refused(reach, failure, refusals.at_the_last_frame(reach, failure))
    else:
        yield from _searched(reach, failure, to_beat)


def suspects_at(reach: Reach, failure: Failure, place: Span) -> list[Suspect]:
    """The search's own account of one write."""
    file = reach.index.file(place.path)
    nodes = (n for n in (file.parents if file else ()) if isinstance(n, ast.stmt | ast.Call))
    sites = [Site(file, each) for each in nodes if file and each.lineno == place.line]
    writes = [write for each in sites for write in writes_at(reach.slicer, each, None)]
    accounts = _accounts(reach, failure, [(CALLED, writes)])
    return [Suspect(e.weight, overwritten.hazard_of(reach, failure, e)) for e in accounts]


def _searched(reach: Reach, failure: Failure, to_beat: float) -> list[Suspect]:
    """In rings, each wider and dearer than the last."""
    found: list[Suspect] = []

    def is_open(most: float) -> bool:
        rival = max([to_beat, *(each.weight * RIVAL for each in found)])
        return rival < most or bool(reach.program.save_places)

    if failure.kind == "saved":
        found += [*passes.updates(reach, failure), *passes.broadcasts(reach, failure)]
    if not found or is_open(CALLED):
        found += _among(reach, failure, dict.fromkeys(reach.called, True))
    if is_open(NAMED if reach.stack.running else CALLED):
        found += _among(reach, failure, _other_scopes(reach))
    return found


def _among(reach: Reach, failure: Failure, scopes: dict[Scope, bool]) -> Iterator[Suspect]:
    groups = _writes(reach, scopes)
    if failure.kind != "saved":
        fits = ((weight * refusals.fit(failure, w), w) for weight, writes in groups for w in writes)
        yield from _refused(reach, failure, fits)
        return
    for each in nlargest(
        MAX_SUSPECTS, _accounts(reach, failure, groups), key=lambda each: each.weight
    ):
        yield from filter(
            None, [suspect(reach, each.weight, overwritten.hazard_of(reach, failure, each))]
        )


def _refused(
    reach: Reach, failure: Failure, fits: Iterable[tuple[float, Write]]
) -> Iterator[Suspect]:
    for weight, write in nlargest(MAX_SUSPECTS, fits, key=lambda each: each[0]):
        yield from filter(None, [suspect(reach, weight, refusals.hazard_of(reach, failure, write))])


def _accounts(reach: Reach, failure: Failure, groups: Iterable[Group]) -> Iterator[Account]:
    """The best for each write. Of the writes that hit one save, the first is the one to fix."""
    for weight, writes in groups:
        memories = {
            w.site: frozenset(savers.roots(reach.slicer, w.target)) for w in writes if w.target
        }
        repeats = Counter(memories.values())
        best: dict[object, Account] = {}
        for write in writes:
            count = repeats[memories[write.site]] if memories.get(write.site) else 1
            for each in overwritten.accounts_of(reach, failure, write, count):
                key = write.site, write.flag
                if each.weight > (best[key].weight if key in best else 0):
                    best[key] = each
        for each in best.values():
            if not any(_comes_first(other, each) for other in best.values()):
                factor = (
                    1.0
                    if not reach.stack.comes_later(each.write.site)
                    else LATER * each.write.site.scope.is_function
                )
                yield each._replace(weight=each.weight * weight * factor)


def _comes_first(first: Account, second: Account) -> bool:
    is_same = first.maker.site == second.maker.site and first.is_result and second.is_result
    if first.maker.is_part:  # Two parts of one result are two tensors.
        targets = (each.write.target for each in (first, second))
        is_same &= len({each and each.text for each in targets}) == 1
    return (
        is_same
        and first.weight >= second.weight
        and may_precede(first.write.site, second.write.site)
    )


def _writes(reach: Reach, scopes: dict[Scope, bool]) -> Iterator[Group]:
    for scope, has_flags in scopes.items():
        if weight := reach.weight(scope):
            frames = reach.frames_of(scope)
            yield (
                weight,
                [w for frame in frames for w in writes_in(reach.slicer, scope, frame, has_flags)],
            )


def _other_scopes(reach: Reach) -> dict[Scope, bool]:
    """Each with whether its file sets `inplace=True`."""
    found: dict[Scope, bool] = {}
    for path in reach.files():
        facts = reach.usage.facts(path)
        has_flags = "inplace" in facts.attributes or any(map(_sets_a_flag, facts.calls))
        if (
            (facts.writes or has_flags)
            and _may_hold_tensors(facts)
            and (file := reach.index.file(path))
        ):
            own = (s for s in file.scopes.values() if isinstance(s.node, FunctionNode | ast.Module))
            found |= {each: has_flags for each in own if each not in reach.called}
    return found


def _may_hold_tensors(facts: Facts) -> bool:
    """Code without torch can write to a tensor too, and is then found through its callers."""
    return (
        "forward" in facts.defined
        or bool(facts.every(ast.ImportFrom) and "*" in facts.imported)
        or any(each.partition(".")[0] == "torch" for each in facts.imported)
    )


def _sets_a_flag(call: ast.Call) -> bool:
    position = (
        position_of(f"nn.{last_name(call.func)}", "inplace") if call.args or call.keywords else None
    )
    if position is not None and any(each.arg is None for each in call.keywords):
        return True
    flag = argument(call, position, "inplace")
    return flag is not None and not is_constant(flag, False)
