"""`autofix verify --run`: judge somebody's fix by what their own command computes."""

import os
from dataclasses import replace

from autofix.config.settings import Settings
from autofix.findings import Verification
from autofix.pipeline.compare import FixComparison
from autofix.pipeline.traced.versions import Versions, overruling
from autofix.portable.comparing.loops import WITH_BOTH, WITH_CUT_GRAPH
from autofix.portable.protocol import AFTER, BEFORE, Answer, Coverage
from autofix.probe import DEFAULT_STEPS
from autofix.source.discovery import shown
from autofix.tracing.command import Command, split
from autofix.verify.changes.loops import of_a_loop
from autofix.verify.changes.writes import of_a_write
from autofix.verify.client import Worker
from autofix.verify.revisions import ComparisonError, Revisions


def compare_with_run(
    change: Revisions, command: str, worker: Worker, settings: Settings
) -> Verification:
    """The command may load either version's files: each run lays one version's code over both."""
    try:
        words = split(command)
    except ValueError as error:
        raise ComparisonError(f"cannot run the command: {error}") from None
    read = FixComparison(change, worker, settings)
    if not read.changed:
        return read.verdict
    pairs = {path: read.pairs[path] for path in sorted(read.changed)}
    versions = Versions(Command(words), read.old.root, pairs, {p: read.twin(p) for p in pairs})
    original = versions.run(BEFORE)
    if original.failure and not original.runtime_events:
        raise ComparisonError(f"{_before_the_fix(change)}, {original.failure}")
    stale = [each for each in original.runtime_events if each.kind == "saved"]
    real, frozen = None, False
    if any(each.parameter or each.without_grad for each in stale):
        real, frozen = versions.of_loop(None)
    # An update of weights that the recorder missed may still rightly change later values.
    is_loop = True
    if real is None or not (real.reproduced or any(each.parameter for each in stale)):
        real, is_loop = versions.of_write(), False
    added = (path for path in pairs if not os.path.exists(path))
    if real.status == "refuted" and (path := next(added, None)):
        if os.path.realpath(read.twin(path)) not in versions.run(AFTER).replaced:
            reason = f"{shown(read.twin(path))} is new; run the command in {shown(change.after)}"
            return Verification(status="unverified", reason=reason)
    for path in change.changed_settings if real.status == "verified" else ():
        reason = f"{shown(path)} differs too, and only the code was compared"
        return Verification(status="unverified", reason=reason)
    if real.status == "verified":
        real = replace(real, loops_cut_at=DEFAULT_STEPS if original.stopped else None)
        if doubt := _beyond_the_run(read, real, is_loop):
            return replace(real, status="unverified", reason=doubt)
    if real.status == "unverified" or frozen:
        return overruling(real, frozen, read.verdict)
    return real


def _before_the_fix(change: Revisions) -> str:
    return "before the fix" if change.before == change.after else f"with {shown(change.before)}"


def _beyond_the_run(read: FixComparison, real: Verification, is_loop: bool) -> str | None:
    """The command is halted early, and shows no graph. The worker may make up for both."""
    changes = (of_a_loop if is_loop else of_a_write)(read.changes)
    cuts = [each for each in read.changes.cuts() if each.added] if is_loop else []
    # A lone cut is what made the versions match.
    if real.reason not in (WITH_CUT_GRAPH, WITH_BOTH) or len({each.rows for each in cuts}) > 1:
        changes += cuts
    run = Answer("verified", coverage=Coverage(real.loops_cut_at, is_the_script=True))
    doubt = read.doubt(changes, [run])
    if doubt is None and (is_loop or real.loops_cut_at is None):
        return None
    replay = read.verdict
    if replay.status == "refuted" or any(v.answer.coverage.differs_inside for v in read.verdicts):
        return f"the steps that the command took agree, but on generated inputs {replay.reason}"
    return None if replay.status == "verified" else doubt
