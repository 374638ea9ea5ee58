"""An inspection whose hazards may come from the search that starts at a traceback."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

from autofix.fixing.candidate import Candidate
from autofix.hazard import Effects, Hazard
from autofix.pipeline.inspection import Inspection
from autofix.rule import Rule


@dataclass
class Suspected(Inspection):
    read: Inspection | None = None
    """That of the same files, with the hazards that reading found."""

    @classmethod
    def of(cls, read: Inspection, hazards: list[Hazard]) -> "Suspected":
        own = read.with_hazards(
            [h if _was_read(read, h) else _as_visited(read, h) for h in hazards]
        )
        return cls(**{each.name: getattr(own, each.name) for each in fields(own)}, read=read)

    def candidates(self, hazard: Hazard, rule: Rule) -> Iterator[Candidate]:
        from autofix.fixing import traced_candidates  # The prover is slow to import.

        assert self.read is not None
        finder = self.read.finder
        if _was_read(self.read, hazard):
            found = self.read.candidates(hazard, rule)
        elif hazard.is_of_a_loop:
            repairs = finder.loops.for_traced(hazard, [hazard])
            found = (replace(e, safe=False) for e in repairs if e.strategy in rule.unsafe_fixes)
        else:
            found = traced_candidates.candidates(hazard, rule, finder, has_run=False)
        yield from (e for e in found if all(self.project.pin(x.path).accepts(x) for x in e.edits))
        self.withheld.update(self.read.withheld)


def _was_read(read: Inspection, hazard: Hazard) -> bool:
    """The search may have added saves to it."""
    return any(each.write == hazard.write for each in read.analysis.hazards)


def _as_visited(read: Inspection, hazard: Hazard) -> Hazard:
    """Where reading ran the write, it saw what a fix must keep, though it saw no harm."""
    write = hazard.write
    seen: list[Effects] = [
        visit.effects
        for outcome in read.analysis.outcomes
        for visit in outcome.visits
        if visit.span == write.span and visit.effects.target == hazard.effects.target
    ]
    if not seen or write.form in ("call", "flag") or hazard.is_of_a_loop:
        return hazard
    effects = replace(seen[0])
    for each in seen[1:]:
        effects.merge(each)
    # Reading may have taken it for a list or a number, and then says nothing of dtype and layout.
    own = hazard.effects
    effects.name, effects.whole = own.name, own.whole
    effects.mixes_tensors |= own.mixes_tensors
    effects.strided |= own.strided
    return replace(hazard, effects=effects)
