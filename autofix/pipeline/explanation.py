"""Which hazards account for the error in a traceback, and the report that puts them first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from autofix.analysis.driver.engine import Analysis, interpreting
from autofix.analysis.selection.definitions import SCRIPT
from autofix.config.environments import choose_environment
from autofix.config.targets import Target
from autofix.findings import Finding, Report, Verification
from autofix.hazard import Hazard, Span
from autofix.index.project import Index
from autofix.pipeline import packages
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.suspected import Suspected
from autofix.source.discovery import shown
from autofix.source.environment import Environment
from autofix.tracebacks import likelihood, ranking
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.likelihood import Account
from autofix.tracebacks.program import Program, code_of
from autofix.tracebacks.search import suspects
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.suspect import Suspect
from autofix.tracing.hazards import identity

READ_WHOLE_BYTES = 50_000
"""So little code is read to the end, and all of its other findings are counted."""
# What a project without a frame loses to one that has some.
_NO_PART = 0.1
_NO_ORACLE = "the original has no gradient to compare with; run the program, and see that it learns"
Reader = Callable[[Target], Inspection]
Fixer = Callable[[Inspection, frozenset[object]], Report]
"""Repairs the hazards with these keys, and reports on all of the inspection's, in order."""


@dataclass
class Explanation:
    """Within one target."""

    failure: Failure
    read: Inspection
    program: Program
    listed: list[Suspect] = field(default_factory=list)
    """The likeliest first."""
    is_clear: bool = False
    """Those that are listed are the causes, and not just suspects."""
    unread: int = 0
    """How many files were not read, since they cannot hold a likelier cause."""
    unsearched: int = 0
    """How many files that no known call leads to were too many to search."""
    coverage: float = 1.0
    """The share of the suspects that the other files are likely to hold."""

    @property
    def causes(self) -> list[Hazard]:
        return [each.hazard for each in self.listed if self.is_clear]

    @property
    def source(self) -> Inspection:
        """With the listed hazards. A baseline accepts a finding, and never its crash."""
        found = Suspected.of(self.read, [each.hazard for each in self.listed])
        return replace(found, settings=replace(found.settings, baseline=None))

    def fits(self, hazard: Hazard) -> bool:
        """False only if the error's message rules it out."""
        return likelihood.fit(self.failure, self.program, hazard) > 0

    def report(self, fix: Fixer | None = None, with_others: bool = True) -> Report:
        source = self.source
        hazards = source.analysis.hazards
        keys = frozenset(each.key for each in hazards)
        others = [each for each in self.read.analysis.hazards if each.key not in keys]
        rest = self.read.with_hazards(others) if keys else self.read
        if fix is not None and self.is_clear and source.claimed:
            own = fix(source.with_hazards([*hazards, *self._on_the_way(keys)]), keys)
        else:
            own = source.report(source.findings())
        pairs = zip(source.claimed, own.findings, strict=False)
        found = [self._marked(hazard, finding) for (hazard, _), finding in pairs]
        # The others are only counted, so they need no fixes.
        counted = [rest.describe(*each) for each in rest.claimed] if with_others else []
        report = rest.report(counted, own.patch)
        silenced = (
            each for each in self.causes if all(each.key != h.key for h, _ in source.claimed)
        )
        return replace(
            report,
            findings=(*found, *report.findings),
            errors=tuple(dict.fromkeys([*report.errors, *own.errors])),
            notes=(*report.notes, *map(self._silenced, silenced)),
            texts={**report.texts, **own.texts},
        )

    def _marked(self, hazard: Hazard, finding: Finding) -> Finding:
        suspect = next(each for each in self.listed if each.hazard.key == hazard.key)
        package = packages.bug_in_package(self.read, self.program, suspect)
        if hazard.kind == "no-graph" and finding.verification:
            finding = replace(
                finding, verification=Verification(status="unverified", reason=_NO_ORACLE)
            )
        if not self.is_clear:
            return replace(finding, suspect=True, package=package)
        return replace(finding, explains=True, severity="error", package=package)

    def _on_the_way(self, keys: frozenset[object]) -> list[Hazard]:
        """Another bug in the same run would fail the check of a fix, unless fixed there too."""
        read = self.read.analysis
        known = {each.key for each in read.hazards}
        paths = {each.write.span.path for each in self.causes if each.key not in known}
        met = {
            each.hazard.key
            for outcome in read.outcomes
            if outcome.path in paths or any(each.hazard.key in keys for each in outcome.suspicions)
            for each in outcome.suspicions
        }
        return [each for each in read.hazards if each.key in met - keys]

    def _silenced(self, hazard: Hazard) -> str:
        place = self.where(*hazard.write.span[:2])
        return f"the write at {place} would explain the error, but a setting or `# noqa` hides it"

    def where(self, path: str, line: int) -> str:
        place = self.read.project.pin(path).locate(Span(path, line, 1, line, 1), shown(path))
        return f"{place.path}:{f'cell {place.cell}:' if place.cell else ''}{place.line}"


def explain(
    failure: Failure,
    targets: Sequence[Target],
    read: Reader,
    environment: Environment | None = None,
) -> list[Explanation]:
    """One for each target. The suspects of them all are ranked together."""
    searched = [_searched(failure, each, read, environment) for each in targets]
    found = [each for each, _ in searched]
    has_frames = any(each.program.places for each in found)
    homes: dict[object, tuple[Suspect, Explanation]] = {}
    for each, own in searched:
        for suspect in own:
            if has_frames and not each.program.places:
                suspect = suspect._replace(weight=suspect.weight * _NO_PART)
            # Targets of one project search the same code. A write is that of the one with its file.
            if suspect.hazard.key not in homes or suspect.hazard.write.span.path in each.read.files:
                homes[suspect.hazard.key] = suspect, each
    ranked = sorted((each for each, _ in homes.values()), key=lambda each: -each.weight)
    # Without a frame, the code that was not searched is as likely to have run as any.
    coverage = 1.0 if has_frames else min((each.coverage for each in found), default=1.0)
    causes = [] if failure.lost_frames else ranking.causes_among(ranked, coverage)
    for suspect in causes or ranked[: ranking.MAX_LISTED]:
        home = homes[suspect.hazard.key][1]
        home.listed.append(suspect)
        home.is_clear = bool(causes)
    return found


def _searched(
    failure: Failure, target: Target, read: Reader, environment: Environment | None
) -> tuple[Explanation, list[Suspect]]:
    """The search near the frames comes first, since it says which files are worth reading."""
    project = target.project
    project.environment = environment or choose_environment(target.settings, project.root)
    reach = Reach(Index(project, {}), Program(project, failure))
    with interpreting():
        near = suspects.near(reach, failure)
        files = _worth_reading(target, reach, near)
    # A fix may still edit any file that was named.
    inspection = replace(read(target._replace(files=files)), files=target.files)
    with interpreting():
        ranked = ranking.ranked(failure, reach, near, accounts_in(inspection.analysis))
    found = Explanation(failure, inspection, reach.program, unread=len(target.files) - len(files))
    found.unsearched, found.coverage = reach.unsearched, reach.coverage
    return found, ranked


def _worth_reading(target: Target, reach: Reach, near: list[Suspect]) -> list[str]:
    sizes = (len(code_of(target.project, each)) for each in target.files)
    if all(total <= READ_WHOLE_BYTES for total in accumulate(sizes)):
        return target.files
    if suspects.may_be_farther(reach, reach.program.failure, near):
        return list(filter(reach.may_have_run, target.files))
    paths = reach.files_near() | {each.hazard.write.span.path for each in near}
    return [each for each in target.files if each in paths]


def accounts_in(analysis: Analysis) -> Iterator[tuple[Hazard, list[Account]]]:
    """Each hazard, as each entry point reached it."""
    accounts: dict[object, list[Account]] = {}
    for outcome in analysis.outcomes:
        script = outcome.path if outcome.entry_point == SCRIPT else None
        for each in outcome.suspicions:
            for key in filter(None, (each.hazard.key, each.hazard.write.configured)):
                accounts.setdefault(key, []).append(Account(each.hazard, script))
    for hazard in analysis.hazards:
        own = accounts.get(identity(hazard), [Account(hazard, None)])
        # The effects are those of every visit, which no one account has.
        yield hazard, [e._replace(hazard=replace(e.hazard, effects=hazard.effects)) for e in own]


def with_verdict(report: Report, failure: Failure, found: Sequence[Explanation]) -> Report:
    """The report's findings are sorted by place, and those that are listed go back in order."""
    weights = {
        (shown(place.path), place.line): suspect.weight - position * 1e-9
        for each in found
        for position, suspect in enumerate(each.listed)
        for place in filter(None, (suspect.hazard.write.span, suspect.hazard.write.configured))
    }
    listed = [each for each in report.findings if each.explains or each.suspect]
    listed.sort(key=lambda each: -weights.get((each.path, each.line), 0))
    explaining = sum(each.explains for each in listed)
    return replace(
        report,
        findings=(*listed, *(each for each in report.findings if each not in listed)),
        notes=(*report.notes, *_advice(failure, found, explaining)),
        explained=bool(explaining),
    )


def _advice(failure: Failure, found: Sequence[Explanation], explaining: int) -> Iterator[str]:
    saves = [e.where(*min(e.program.save_places[-1])) for e in found if e.program.save_places]
    anomaly = "a traceback made under `torch.autograd.set_detect_anomaly(True)`"
    if explaining > 1 and failure.kind == "saved" and not saves:
        yield f"{explaining} writes fit the error equally well; {anomaly} tells them apart"
    if unread := sum(each.unread for each in found):
        files = f"{unread} file{'s' * (unread > 1)}"
        yield f"`autofix check` also reads the {files} that the traceback does not lead to"
    if unsearched := max((each.unsearched for each in found), default=0):
        yield f"{unsearched} files were checked, but are too many to search for the error's cause"
    if explaining:
        return
    if failure.lost_frames:
        yield (
            "the log has a traceback whose frames could not be read, so nothing is edited; "
            "give it as Python printed it"
        )
    elif found and all(each.program.is_elsewhere for each in found):
        yield "no frame of the traceback is in this project; run autofix in the code that failed"
    if saves:
        yield f"the tensor is saved at {saves[0]}, and overwritten after that line has run"
