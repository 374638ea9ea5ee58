"""Which hazards account for the error in a traceback, and the report that puts them first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from autofix.analysis.selection.survey import SCRIPT
from autofix.findings import Finding, Report
from autofix.hazard import BACKWARD_HOOK, Hazard, Span
from autofix.pipeline.inspection import Inspection, inspect
from autofix.pipeline.traced.evidence import Evidence
from autofix.source.discovery import shown
from autofix.tracebacks import likelihood, nodes, refusal
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.likelihood import Account
from autofix.tracebacks.program import Program
from autofix.tracing.hazards import hazards_of, identity
from autofix.tracing.places import Places

# What a hazard loses for resting on a save that was not seen, or on a condition.
_SUSPECT, _CONDITIONAL = 5, 1
_TRACE = "`autofix trace -- COMMAND` finds the write in a real run"
Fixer = Callable[[Inspection, frozenset[object]], Report]
"""Repairs the hazards with these keys, and reports on all of the inspection's, in order."""


@dataclass
class Explanation:
    """Within one target."""

    read: Inspection
    program: Program
    source: Inspection
    """The analysis that found the causes, which may have assumed more than `read`."""
    causes: list[Hazard] = field(default_factory=list)
    """They fit the error equally well."""
    points: int = 0
    refused: list[Finding] = field(default_factory=list)
    """A write that only the traceback shows."""

    def report(self, fix: Fixer | None = None, with_others: bool = True) -> Report:
        keys = frozenset(each.key for each in self.causes)
        others = [each for each in self.read.analysis.hazards if each.key not in keys]
        rest = self.read.with_hazards(others) if keys else self.read
        # A baseline accepts a finding, and not the crash that it causes.
        source = replace(self.source, settings=replace(self.source.settings, baseline=None))
        causes = source.with_hazards(self.causes)
        if fix is not None and causes.claimed:
            own = fix(source.with_hazards([*self.causes, *self._on_the_way(keys)]), keys)
        else:
            own = causes.report(causes.findings())
        found = [*own.findings[: len(causes.claimed)], *self.refused]
        report = rest.report(rest.findings() if with_others else [], own.patch)
        silenced = (each for each in self.causes if all(each is not h for h, _ in causes.claimed))
        return replace(
            report,
            findings=(
                *(replace(f, explains=True, severity="error") for f in found),
                *report.findings,
            ),
            errors=tuple(dict.fromkeys([*report.errors, *own.errors])),
            notes=(*report.notes, *map(self._silenced, silenced)),
            texts={**report.texts, **own.texts, **self.read.texts_for(self.refused)},
        )

    def _on_the_way(self, keys: frozenset[object]) -> list[Hazard]:
        """Another bug in the same run would fail the check of a fix, unless fixed there too."""
        met = {
            each.hazard.key
            for outcome in self.source.analysis.outcomes
            if any(each.hazard.key in keys for each in outcome.suspicions)
            for each in outcome.suspicions
        }
        return [each for each in self.read.analysis.hazards if each.key in met - keys]

    def _silenced(self, hazard: Hazard) -> str:
        place = self.where(*hazard.write.span[:2])
        return f"the write at {place} would explain the error, but a setting or `# noqa` hides it"

    def where(self, path: str, line: int) -> str:
        place = self.read.project.pin(path).locate(Span(path, line, 1, line, 1), shown(path))
        return f"{place.path}:{f'cell {place.cell}:' if place.cell else ''}{place.line}"


def explain(failure: Failure, reads: Sequence[Inspection], jobs: int | None) -> list[Explanation]:
    """One for each inspection. Only the best of them all keep their causes."""
    found = [_best(failure, each, Program(each.project, failure), each) for each in reads]
    if any(each.program.places for each in found):
        # The other projects had no part in the run, unless it imports them.
        found = [
            replace(e, points=e.points - likelihood.USED * (not e.program.places)) for e in found
        ]
    best = max((each.points for each in found), default=0)
    if (failure.kind == "saved" or _is_about_a_hook(failure)) and best < _settled(found):
        for position, each in enumerate(found):
            again = _best(failure, each.read, each.program, _suspecting(failure, each, jobs))
            if again.causes and (not each.causes or again.points > each.points):
                found[position] = again
    best = max((each.points for each in found if each.causes), default=0)
    found = [each if each.points == best else replace(each, causes=[]) for each in found]
    for each in found if not any(each.causes for each in found) else ():
        project = each.read.project
        traced = hazards_of(refusal.sightings_of(failure, each.program, project), Places(project))
        named = [hazard for hazard in traced if hazard.write.span.path in each.read.files]
        each.refused = Evidence(each.read.with_hazards([]), named, only_traced=True).findings()
    return found


def _is_about_a_hook(failure: Failure) -> bool:
    return failure.at_write and nodes.key(failure.node or "") == nodes.BACKWARD_HOOK


def _settled(found: list[Explanation]) -> int:
    """The points that no suspect can beat."""
    knows_the_save = any(each.program.save_places for each in found)
    return likelihood.AT_THE_FRAME + likelihood.NAMED - 1 + likelihood.AT_THE_SAVE * knows_the_save


def _best(failure: Failure, read: Inspection, program: Program, source: Inspection) -> Explanation:
    accounts: dict[object, list[Account]] = {}
    for outcome in source.analysis.outcomes:
        script = outcome.path if outcome.unit == SCRIPT else None
        for each in outcome.suspicions:
            accounts.setdefault(each.hazard.key, []).append(Account(each.hazard, script))
            if each.hazard.write.configured is not None:
                accounts.setdefault(each.hazard.write.configured, []).append(
                    Account(each.hazard, script)
                )
    scored = []
    for hazard in source.analysis.hazards:
        # The effects are those of every visit, which no one account has.
        own = [
            each._replace(hazard=replace(each.hazard, effects=hazard.effects))
            for each in accounts.get(identity(hazard), [Account(hazard, None)])
        ]
        if (points := likelihood.points(failure, program, own)) is not None:
            is_suspect = bool(hazard.saves) and all(save.assumed for save in hazard.saves)
            doubt = _SUSPECT if is_suspect else _CONDITIONAL * bool(hazard.condition)
            scored.append((points - doubt, hazard))
    best = max((points for points, _ in scored), default=0)
    # Backward starts at the end, so of two like bugs it meets the later first.
    causes = [hazard for points, hazard in reversed(scored) if points == best]
    return Explanation(read, program, source, causes, best)


def _suspecting(failure: Failure, known: Explanation, jobs: int | None) -> Inspection:
    """Read again, with the saves of unknown code and of the releases that can have printed this."""
    read, program, node = known.read, known.program, failure.node or ""
    project = read.project.with_texts({})
    project.unseen_saver = nodes.operation_of(node) if nodes.may_save_result(node) else ""
    if _is_about_a_hook(failure):
        project.unseen_saver = BACKWARD_HOOK
    settings = read.settings
    if settings.target_torch is None:
        settings = replace(settings, target_torch=failure.oldest_release)
    is_narrow = program.places and not program.loads_by_name
    files = [path for path in read.files if not is_narrow or path in program.imported]
    again = inspect(project, files, jobs, settings=settings, environment=project.environment)
    # Where a hook that was only assumed is registered, nothing shows.
    hazards = [
        replace(each, origin=None) if each.origin_operation == BACKWARD_HOOK else each
        for each in again.analysis.hazards
    ]
    return replace(again.with_hazards(hazards), files=read.files)


def with_verdict(report: Report, failure: Failure, found: Sequence[Explanation]) -> Report:
    explaining = [each for each in report.findings if each.explains]
    return replace(
        report,
        findings=(*explaining, *(each for each in report.findings if not each.explains)),
        notes=(*report.notes, *_advice(failure, found, len(explaining))),
        explained=bool(explaining),
    )


def _advice(failure: Failure, found: Sequence[Explanation], explaining: int) -> Iterator[str]:
    saves = [e.where(*min(e.program.save_places[-1])) for e in found if e.program.save_places]
    anomaly = "a traceback made under `torch.autograd.set_detect_anomaly(True)`"
    if explaining > 1 and failure.kind == "saved" and not saves:
        yield f"{explaining} writes fit the error equally well; {anomaly} tells them apart"
    if explaining:
        return
    if found and all(each.program.is_elsewhere for each in found):
        yield "no frame of the traceback is in this project; run autofix in the code that failed"
    if saves:
        yield f"the tensor is saved at {saves[0]}, and overwritten after that line has run"
    yield f"no finding explains the traceback; {_TRACE}"
