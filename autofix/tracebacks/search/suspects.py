"""The suspects for each kind of error: first near the frames, and farther off only if need be."""

import ast
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from heapq import nlargest
from itertools import product
from typing import TypeVar

from autofix.hazard import Hazard
from autofix.index.facts import is_constant
from autofix.index.scopes import FunctionNode, Scope, last_name
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import lost_graph, overwritten, passes, refusals, savers
from autofix.tracebacks.search.overwritten import AT_THE_SAVE, Account
from autofix.tracebacks.search.reach import CALLED, Reach
from autofix.tracebacks.search.suspect import RIVAL, Suspect, suspect
from autofix.tracebacks.search.usage import NAMED
from autofix.tracebacks.search.writes import Write, writes_at
from autofix.tracebacks.slicing.operations import position_of
from autofix.tracebacks.slicing.syntax import argument, may_precede, nodes_of
from autofix.tracebacks.slicing.values import Site

MAX_SUSPECTS = 12
LATER = 0.1
"""For a write that a running function had not got to. An earlier call of it may have."""
_Item = TypeVar("_Item")


def near(reach: Reach, failure: Failure) -> list[Suspect]:
    """In the code that a chain of calls leads to from the traceback's frames."""
    if failure.kind == "no-graph":
        return list(lost_graph.suspects(reach))
    if failure.kind == "freed":
        return list(passes.freed(reach))
    if failure.at_write and reach.stack.running:
        return list(_refused(reach, failure, refusals.at_the_last_frame(reach, failure)))
    found = []
    if failure.kind == "saved":
        found = [*passes.updates(reach, failure), *passes.broadcasts(reach, failure)]
    if _could_rival(reach, CALLED, found):
        found += _among(reach, failure, dict.fromkeys(reach.called, True))
    return found


def may_be_farther(reach: Reach, failure: Failure, found: Iterable[Suspect]) -> bool:
    """Whether code that no known call leads to could hold as likely a cause as one of these."""
    if not reach.stack.running:
        return True
    return not failure.at_write and _is_of_a_write(failure) and _could_rival(reach, NAMED, found)


def farther(reach: Reach, failure: Failure, first: Container[str]) -> list[Suspect]:
    """In that code. Of too many files, those that are `first` are sure to be searched."""
    scopes = _other_scopes(reach, first) if _is_of_a_write(failure) else {}
    return list(_among(reach, failure, scopes))


def _is_of_a_write(failure: Failure) -> bool:
    return failure.kind not in ("no-graph", "freed")


def _could_rival(reach: Reach, weight: float, found: Iterable[Suspect]) -> bool:
    """Whether a perfect fit could, in a function of that weight."""
    best = weight * (AT_THE_SAVE if reach.program.save_places else 1)
    return all(each.weight * RIVAL < best for each in found)


def _among(reach: Reach, failure: Failure, scopes: dict[Scope, bool]) -> Iterator[Suspect]:
    """Each scope comes with whether its file may set `inplace=True`."""
    weights = {scope: weight for scope in scopes if (weight := reach.weight(scope))}
    groups = ((weight, _writes(reach, scope, scopes[scope])) for scope, weight in weights.items())
    if failure.kind != "saved":
        fits = ((weight * refusals.fit(failure, w), w) for weight, writes in groups for w in writes)
        return _refused(reach, failure, fits)
    accounts = ((w * a.weight, a) for w, own in groups for a in _accounts(reach, failure, own))
    return _likeliest(reach, accounts, partial(overwritten.hazard_of, reach, failure))


def _refused(
    reach: Reach, failure: Failure, fits: Iterable[tuple[float, Write]]
) -> Iterator[Suspect]:
    return _likeliest(reach, fits, partial(refusals.hazard_of, reach, failure))


def _likeliest(
    reach: Reach, weighed: Iterable[tuple[float, _Item]], hazard_of: Callable[[_Item], Hazard]
) -> Iterator[Suspect]:
    for weight, each in nlargest(MAX_SUSPECTS, weighed, key=lambda each: each[0]):
        yield from filter(None, [suspect(reach, weight, hazard_of(each))])


def _accounts(reach: Reach, failure: Failure, writes: list[Write]) -> Iterator[Account]:
    """The best for each write of a function. Of those that hit one save, the first is to fix."""
    memories = {w.site: frozenset(savers.roots(reach.slicer, w.target)) for w in writes if w.target}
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
            site = each.write.site
            factor = LATER * site.scope.is_function if reach.stack.comes_later(site) else 1.0
            yield each._replace(weight=each.weight * factor)


def _comes_first(first: Account, second: Account) -> bool:
    is_same = first.maker.site == second.maker.site and first.is_result and second.is_result
    if first.maker.is_part:  # Two parts of one result are two tensors.
        targets = (each.write.target for each in (first, second))
        is_same &= len({each and each.text for each in targets}) == 1
    is_earlier = is_same and may_precede(first.write.site, second.write.site)
    return is_earlier and first.weight >= second.weight


def _writes(reach: Reach, scope: Scope, has_flags: bool) -> list[Write]:
    sites = product(reach.frames_of(scope), (Site(scope.file, n) for n in nodes_of(scope)))
    return [w for frame, site in sites for w in writes_at(reach.slicer, site, frame, has_flags)]


def _other_scopes(reach: Reach, first: Container[str]) -> dict[Scope, bool]:
    found: dict[Scope, bool] = {}
    for path in reach.files_to_search(first):
        facts = reach.usage.facts(path)
        has_flags = "inplace" in facts.attributes or any(map(_sets_a_flag, facts.calls))
        if (facts.writes or has_flags) and (file := reach.index.file(path)):
            own = (s for s in file.scopes.values() if isinstance(s.node, FunctionNode | ast.Module))
            found |= {each: has_flags for each in own if each not in reach.called}
    return found


def _sets_a_flag(call: ast.Call) -> bool:
    position = position_of(f"nn.{last_name(call.func)}", "inplace")
    if position is not None and any(each.arg is None for each in call.keywords):
        return True
    flag = argument(call, position, "inplace")
    return flag is not None and not is_constant(flag, False)
