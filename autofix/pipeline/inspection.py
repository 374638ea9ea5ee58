"""The analysis of one project, with the findings and candidate fixes that follow from it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from autofix.analysis.driver.engine import (
    Analysis,
    analyse,
    analyse_alone,
    interpreting,
)
from autofix.config.baseline import Baseline
from autofix.config.environments import choose_environment
from autofix.config.noqa import is_silenced
from autofix.config.registry import rule_for
from autofix.config.settings import Settings, load_settings
from autofix.findings import FileError, Finding, Omission, Report, Texts
from autofix.fixing.candidate import Candidate, Withheld, offered
from autofix.hazard import Hazard
from autofix.identity import Identity
from autofix.index.project import ParsedFiles
from autofix.pipeline import cached_results
from autofix.pipeline.cache import Cache, digest
from autofix.pipeline.diagnostics import describe, fix_of, identity_of, place_of
from autofix.pipeline.scheduler import Progress, Scheduler
from autofix.pipeline.severity import is_before_the_target
from autofix.rule import Rule
from autofix.source.discovery import shown
from autofix.source.environment import Environment
from autofix.source.errors import SourceError
from autofix.source.limits import is_notebook
from autofix.source.notebook import Notebook
from autofix.source.project import Project

if TYPE_CHECKING:
    from autofix.fixing.finder import FixFinder
    from autofix.pipeline.plan import Claim


@dataclass
class Inspection:
    project: Project
    files: list[str]
    analysis: Analysis
    parsed: ParsedFiles
    cache: Cache | None = None
    settings: Settings = field(default_factory=Settings)
    withheld: dict[object, list[Withheld]] = field(default_factory=dict)
    """By the key of each loop's hazard for which no candidate was found."""

    @cached_property
    def selected(self) -> list["Claim"]:
        """The hazards that the settings and comments let through, each with its rule."""
        settings = self.settings
        return [
            (hazard, rule)
            for hazard in self.analysis.hazards
            if (rule := rule_for(hazard))
            and settings.reports(rule.code, place_of(hazard).path)
            and not is_before_the_target(hazard, settings)
            and not is_silenced(self.project, hazard, rule)
        ]

    @cached_property
    def claimed(self) -> list["Claim"]:
        """The hazards to report: those selected, less those in the baseline."""
        if self.settings.baseline is None:
            return self.selected
        excused = Baseline.load(self.settings.baseline).excuses(self.identities(self.selected))
        return [claim for claim, known in zip(self.selected, excused, strict=True) if not known]

    def identities(self, claims: list["Claim"]) -> list[tuple[str, Identity]]:
        """Each with the path of its write."""
        return [(h.write.span.path, identity_of(self.project, h, rule)) for h, rule in claims]

    def with_hazards(self, hazards: list[Hazard]) -> "Inspection":
        """The same files with other hazards, such as those of a run. Nothing of it is cached."""
        return replace(self, analysis=replace(self.analysis, hazards=hazards), cache=None)

    @cached_property
    def finder(self) -> "FixFinder":
        from autofix.fixing.finder import FixFinder  # libcst is slow to import.

        return FixFinder(self.project, self.analysis, self.parsed)

    def candidates(self, hazard: Hazard, rule: Rule) -> Iterator[Candidate]:
        """Best first. A codemod that fails costs that file its fixes, not the whole run."""
        try:
            for candidate in self.finder.candidates(hazard, rule):
                if all(self.project.pin(edit.path).accepts(edit) for edit in candidate.edits):
                    yield candidate
            self.withheld.update(self.finder.loops.withheld)
        except RecursionError:
            message = "a write is nested too deeply to be rewritten"
            self.analysis.errors[hazard.write.span.path] = message
        except Exception as error:
            message = f"internal error while fixing: {type(error).__name__}: {error}"
            self.analysis.errors[hazard.write.span.path] = message.splitlines()[0]

    def findings(self) -> list[Finding]:
        @interpreting()
        def best() -> list[list[Candidate]]:
            if self.claimed:
                self.finder.expect(self.claimed)
            return [offered(self.candidates(hazard, rule)) for hazard, rule in self.claimed]

        if self.cache is not None and self.claimed:
            fixes = cached_results.first_candidates(
                self.cache, self.project, self.analysis, self.claimed, best
            )
        else:
            fixes = best()
        pairs = zip(self.claimed, fixes, strict=True)
        return [self.describe(hazard, rule, *found) for (hazard, rule), found in pairs]

    def describe(
        self, hazard: Hazard, rule: Rule, candidate: Candidate | None = None, *others: Candidate
    ) -> Finding:
        withheld = self.withheld.get(hazard.key, ())
        finding = describe(self.project, hazard, rule, candidate, self.settings, withheld)
        return replace(finding, alternatives=tuple(fix_of(self.project, each) for each in others))

    def report(self, findings: list[Finding], patch: str = "") -> Report:
        errors, omissions = self.analysis.errors, tuple(self._omissions())
        return Report(
            findings=tuple(findings),
            errors=tuple(FileError(path=shown(path), message=errors[path]) for path in errors),
            files=len(self.files),
            notes=(*(each.note for each in omissions), *self._baseline_note()),
            omissions=omissions,
            patch=patch,
            texts=self.texts_for(findings),
        )

    def texts_for(self, findings: list[Finding]) -> Texts:
        places = {
            (place.path, place.cell)
            for each in findings
            for fix in (each.fix, *each.alternatives)
            for place in (each, *each.related, *(fix.edits if fix else ()))
        }
        return {
            (path, cell): self.project.pin(os.path.abspath(path)).text_of(cell)
            for path, cell in places
        }

    def _skipped_cells(self) -> list[tuple[str, int, str]]:
        notebooks, cache = list(filter(is_notebook, self.files)), self.cache
        name = "cells-" + digest(notebooks)
        known = cache.value_of(cache.load(name)) if cache and notebooks else None
        if known is not None:
            return list(known)
        skipped = []
        for path in notebooks:
            with contextlib.suppress(SourceError):  # It is among the errors.
                if isinstance(source := self.project.read(path), Notebook):
                    skipped += [(path, cell, why) for cell, why in source.skipped.items()]
        if cache and notebooks:
            cache.store(name, cache.entry(skipped, notebooks))
        return skipped

    def _omissions(self) -> Iterator[Omission]:
        named = set(self.files)
        for each in self.analysis.outcomes:
            if each.cut_short and each.path in named:
                message = f"`{each.entry_point}` is too large to analyse to the end"
                yield Omission(path=shown(each.path), kind="function", message=message)
            elif each.cut_short:
                message = f"the caller `{each.entry_point}` is too large to analyse to the end"
                yield Omission(path=shown(each.path), kind="caller", message=message)
        for path, message in self.analysis.unread_callers.items():
            yield Omission(path=shown(path), kind="caller", message=message)
        for path, cell, why in self._skipped_cells():
            message = f"cell {cell} could not be parsed: {why}"
            yield Omission(path=shown(path), kind="cell", message=message)

    def _baseline_note(self) -> Iterator[str]:
        if self.settings.baseline and (known := len(self.selected) - len(self.claimed)):
            yield f"{shown(self.settings.baseline)} hides {known} known finding{'s' * (known > 1)}"


def inspect(
    project: Project,
    files: list[str],
    jobs: int | None = 1,
    progress: Progress = lambda stage, done, total: None,
    parsed: ParsedFiles | None = None,
    use_cache: bool = False,
    settings: Settings | None = None,
    environment: Environment | None = None,
    alone: bool = False,
) -> Inspection:
    """A caller that inspects the same project again and again can keep `parsed` between calls.

    A single file can be inspected `alone`, without callers, for a quick first answer.
    """
    settings = settings or load_settings(project.root)
    project.environment = environment or choose_environment(settings, project.root)
    project.oldest_torch = settings.target_torch or project.environment.torch
    cache = Cache(project) if use_cache else None
    with (
        interpreting(),
        contextlib.closing(Scheduler(project, jobs, parsed, progress)) as scheduler,
    ):
        if alone:
            analysis = analyse_alone(project, files[0], parsed)
        elif cache is None:
            analysis = analyse(project, files, scheduler.run)
        else:
            analysis = cached_results.analysis(cache, project, files, scheduler.run)
    parsed = scheduler.parsed if parsed is None else parsed
    return Inspection(project, files, analysis, parsed, cache, settings)
