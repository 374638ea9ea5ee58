"""Join the hazards that a run showed with those that reading found."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from autofix.findings import Finding
from autofix.fixing.candidate import Candidate, offered
from autofix.hazard import Hazard
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.severity import breaks_here
from autofix.rule import Rule
from autofix.tracing.hazards import with_saves
from autofix.tracing.places import contains

ONLY_BY_RUNNING = "only the run shows this; to fix it, use `autofix apply --run COMMAND`"


class Evidence:
    """Where both have a hazard, the analysis's stands: it knows what a fix must keep."""

    def __init__(
        self,
        read: Inspection,
        traced: Iterable[Hazard],
        only_traced: bool,
        misread: Container[object] = (),
    ) -> None:
        self.read = read
        self.rejected: set[tuple[object, Candidate]] = set()
        self.guessed: set[object] = set()
        """The keys of the hazards that only the run showed."""
        self.seen: dict[object, Hazard] = {}
        """By the key of each hazard that the run showed, the run's own account of it."""
        trusted = [each for each in read.analysis.hazards if each.key not in misread]
        hazards = {} if only_traced else {each.key: each for each in trusted}
        for hazard in traced:
            known = [h for h in accounts_of(hazard, trusted) if breaks_here(h, read.project)]
            if not known:
                self.guessed.add(hazard.key)
            for each in known or [hazard]:
                self.seen.setdefault(each.key, hazard)
                hazards[each.key] = _confirmed(hazards.get(each.key, each), hazard)
        ordered = sorted(hazards.values(), key=lambda each: each.write.span)
        self.inspection = read.with_hazards(ordered)

    def candidates(self, hazard: Hazard, rule: Rule) -> Iterator[Candidate]:
        from autofix.fixing import traced_candidates  # The codemods are slow to import.

        if hazard.key in self.guessed:
            found = traced_candidates.candidates(hazard, rule, self.read.finder)
            if hazard.is_of_a_loop:
                guessed = [h for h in self.inspection.analysis.hazards if h.key in self.guessed]
                repairs = self.read.finder.loops.for_traced(hazard, guessed)
                found = chain((r for r in repairs if r.strategy in rule.unsafe_fixes), found)
        else:
            found = self.read.candidates(hazard, rule)
        if hazard.key in self.seen:  # The command runs the callees that reading cannot resolve.
            found = (_trusting_the_run(each, rule) for each in found)
        return (each for each in found if (hazard.key, each) not in self.rejected)

    def findings(self) -> list[Finding]:
        """A guess is not shown as a fix, since nothing has tried it."""
        found = []
        for hazard, rule in self.inspection.claimed:
            guessed = hazard.key in self.guessed
            fixes = [] if guessed else offered(self.read.candidates(hazard, rule))
            finding = self.inspection.describe(hazard, rule, *fixes)
            hint = [ONLY_BY_RUNNING] if guessed and (rule.fixes or hazard.is_of_a_loop) else []
            found.append(replace(finding, notes=(*finding.notes, *hint)))
        return found


def _trusting_the_run(candidate: Candidate, rule: Rule) -> Candidate:
    is_settled = candidate.proof.needs_a_run and candidate.strategy in rule.fixes
    return replace(candidate, safe=True) if is_settled else candidate


def accounts_of(traced: Hazard, hazards: Iterable[Hazard]) -> list[Hazard]:
    """Those that are the same. Like layers of one container differ in where they are built."""
    same = [each for each in hazards if is_same(each, traced)]
    built = traced.write.configured
    exact = [
        h for h in same if built and h.write.configured and contains(built, h.write.configured)
    ]
    return exact or same


def is_same(hazard: Hazard, traced: Hazard) -> bool:
    own, other = hazard.write, traced.write
    if hazard.effects.target is None and own.configured and other.configured:
        # A container's call can run several in-place layers, and be made from several lines.
        if contains(other.configured, own.configured):
            return True
        # The analysis points at where the flag's value comes from, which may be far away.
        return own.span == other.span and own.operation == other.operation
    # The calls of a chain such as `x.mul_(2).add_(1)` start at one place.
    return own.span[:3] == other.span[:3]


def _confirmed(hazard: Hazard, traced: Hazard) -> Hazard:
    lines = {save.span[:2] for save in hazard.saves}
    more = [save for save in traced.saves if save.span[:2] not in lines]
    packages = [span for span in traced.write.callers[-1:] if hazard.write.form == "call"]
    callers = tuple(dict.fromkeys([*hazard.write.callers, *packages]))
    return replace(
        with_saves(hazard, more),
        condition=None,
        silent=hazard.silent or traced.silent,
        write=replace(hazard.write, callers=callers),
    )
