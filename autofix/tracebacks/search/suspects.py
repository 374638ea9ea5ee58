"""The suspects for each kind of error: first near the frames, and farther off only if need be."""

import ast
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from heapq import nlargest

from autofix.index.facts import Facts, is_constant
from autofix.index.scopes import FunctionNode, Scope, last_name
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import lost_graph, overwritten, passes, refusals, savers
from autofix.tracebacks.search.overwritten import AT_THE_SAVE, Account
from autofix.tracebacks.search.reach import CALLED, Reach
from autofix.tracebacks.search.suspect import RIVAL, Suspect, suspect
from autofix.tracebacks.search.usage import NAMED
from autofix.tracebacks.search.writes import Write, writes_in
from autofix.tracebacks.slicing.operations import position_of
from autofix.tracebacks.slicing.syntax import argument, may_precede

MAX_SUSPECTS = 12
LATER = 0.1
"""For a write that a running function had not got to. An earlier call of it may have."""
Group = tuple[float, list[Write]]
"""The writes of one function, with the likelihood that it has run."""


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


def _other_scopes(reach: Reach, first: Container[str]) -> dict[Scope, bool]:
    """Each with whether its file sets `inplace=True`."""
    found: dict[Scope, bool] = {}
    for path in reach.files_to_search(first):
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
