"""Analyse both sides of a diff, and report what only the head has.

Each side is copied to a scratch folder. So nothing else that a checkout may hold takes part: no
cache, no link to a file elsewhere, and no edit that was never pushed.
"""

import contextlib
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from autofix import identity
from autofix.config import targets
from autofix.config.registry import rule_for
from autofix.config.settings import Settings, SettingsError
from autofix.findings import Finding, Omission, Report
from autofix.hazard import Hazard
from autofix.pipeline import apply
from autofix.pipeline.inspection import Inspection, inspect
from autofix.pipeline.plan import Policy, plan
from autofix.pipeline.verifier import WorkerVerifier
from autofix.review.changes import Diff, Tree
from autofix.review.errors import ReviewError
from autofix.review.novelty import Occurrence, introduced, site_of
from autofix.review.report_paths import reworded, with_paths
from autofix.source.discovery import SUFFIXES, shown
from autofix.source.environment import Environment
from autofix.source.project import Project
from autofix.verify.client import Worker

# No import can name these folders, so their parent is a safe working directory for Python.
_HEAD, _BASE = "head.tree", "base.tree"


@dataclass(frozen=True, slots=True)
class Comparison:
    report: Report
    """Its paths count from the repository's root."""
    fingerprints: tuple[str, ...] = ()
    """One for each finding, which stays the same when its lines move."""


def compare(diff: Diff, verify: bool, environment: Environment) -> Comparison:
    absent = tuple(
        Omission(path=path, kind="submodule", message="the submodule is not checked out")
        for path in diff.absent_submodules
    )
    if not diff.changes:
        return Comparison(Report(omissions=absent, notes=tuple(each.note for each in absent)))
    with tempfile.TemporaryDirectory(prefix="autofix-") as scratch, contextlib.chdir(scratch):
        head = os.path.abspath(_HEAD) + os.sep

        def tidy(text: str) -> str:
            return text.replace(head, "").replace(f"{_HEAD}/", "")

        try:
            report, fingerprints = _compare(diff, verify, environment)
        except SettingsError as error:
            raise ReviewError(tidy(str(error))) from None
        report = reworded(with_paths(report, _in_repository), tidy)
    errors = tuple(error for error in report.errors if error.path in diff.changes)
    omissions = (*(each for each in report.omissions if each.path in diff.changes), *absent)
    notes = tuple(each.note for each in omissions)
    report = replace(report, errors=errors, notes=notes, omissions=omissions)
    return Comparison(report, tuple(fingerprints))


def _compare(diff: Diff, verify: bool, environment: Environment) -> tuple[Report, list[str]]:
    # A change to one file can break a write in any other, so all of them are analysed.
    heads = []
    for target in targets.on_disk([_written(_HEAD, diff.head)]).found:
        # A stranger wrote these settings, so they may name no program and no file.
        settings = replace(target.settings, python=None, baseline=None)
        heads.append(
            inspect(
                target.project, target.files, jobs=None, settings=settings, environment=environment
            )
        )
    sites = {
        hazard.key: site_of(each.project, hazard, rule, diff.previous_path(_name(hazard)))
        for each in heads
        for hazard, rule in each.claimed
    }
    new = introduced(_old_sites(diff, heads), list(sites.values())) if sites else set()
    keys = ((site.path, site.function, site.write, site.saver) for site in sites.values())
    fingerprints = dict(zip(sites, identity.fingerprints(keys), strict=True))
    found: dict[str, Finding] = {}
    reports = []
    with Worker(environment.python) as worker:
        for each in heads:
            hazards = [hazard for hazard, _ in each.claimed if sites[hazard.key] in new]
            reports.append(_fixed(each, hazards, worker if verify else None))
            for hazard, finding in zip(hazards, reports[-1].findings, strict=True):
                found[fingerprints[hazard.key]] = finding
    report = Report(
        findings=tuple(found.values()),
        errors=tuple(error for each in reports for error in each.errors),
        files=sum(each.files for each in reports),
        omissions=tuple(omission for each in reports for omission in each.omissions),
        texts={place: text for each in reports for place, text in each.texts.items()},
    )
    return report, list(found)


def _old_sites(diff: Diff, heads: list[Inspection]) -> list[Occurrence]:
    """Only the files that could account for a hazard of the head are analysed again."""
    names = set(diff.changes)
    for each in heads:
        names |= {_name(hazard) for hazard, _ in each.claimed}
        names |= {_in_repository(shown(o.path)) for o in each.analysis.outcomes if o.suspicions}
    base = diff.base()
    root = _written(_BASE, base)
    files = [
        os.path.normpath(os.path.join(root, name))
        for name in sorted(set(map(diff.previous_path, names)))
        if name in base and name.endswith(SUFFIXES)
    ]
    project = Project(root, named=files)
    # Both sides are read for the same releases of torch.
    oldest = min(filter(None, (each.project.oldest_torch for each in heads)), default=None)
    settings, environment = Settings(target_torch=oldest), heads[0].project.environment
    old = inspect(project, files, jobs=None, settings=settings, environment=environment)
    hazards = old.analysis.hazards
    return [site_of(project, h, rule, _name(h)) for h in hazards if (rule := rule_for(h))]


def _fixed(inspection: Inspection, new: list[Hazard], worker: Worker | None) -> Report:
    """A finding for each of `new`, in order."""
    keys = {hazard.key for hazard in new}
    claims = [claim for claim in inspection.claimed if claim[0].key in keys]
    if worker is not None:
        # An old bug on the way to `backward()` would refute every fix, unless it is fixed as well.
        nearby = {
            path
            for outcome in inspection.analysis.outcomes
            if any(each.hazard.key in keys for each in outcome.suspicions)
            for path in (each.hazard.write.span.path for each in outcome.suspicions)
        }
        old = (claim for claim in inspection.claimed if claim[0].key not in keys)
        claims += [claim for claim in old if claim[0].write.span.path in nearby]
    policy = Policy(frozenset(inspection.files), wanted=frozenset(keys))
    budget = inspection.settings.budget
    verifier = WorkerVerifier(inspection, worker, budget) if worker else None
    repairs = plan(claims, inspection.candidates, policy, verifier)
    report = apply.carry_out(inspection, repairs, apply.Choices(write=False))
    findings = report.findings[: len(new)]
    if worker is None:
        findings = tuple(replace(finding, verification=None) for finding in findings)
    return replace(report, findings=findings)


def _written(folder: str, tree: Tree) -> str:
    try:
        Path(folder, ".git").mkdir(parents=True)  # Marks the project's root.
        for name, data in tree.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
    except OSError as error:
        raise ReviewError(f"cannot copy {error.filename}: {error.strerror}") from None
    return os.path.abspath(folder)


def _name(hazard: Hazard) -> str:
    return _in_repository(shown(hazard.write.span.path))


def _in_repository(shown_path: str) -> str:
    """An installed package's file gets its absolute path."""
    side, _, path = shown_path.partition("/")
    return path if side in (_HEAD, _BASE) else os.path.abspath(shown_path)
