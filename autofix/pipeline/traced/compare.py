"""`autofix verify --run`: judge somebody's fix by what their own command computes."""

import os

from autofix.config.settings import Settings
from autofix.findings import Verification
from autofix.pipeline.compare import ComparisonError, comparison_of
from autofix.pipeline.traced.apply import split
from autofix.pipeline.traced.versions import Versions, overruling
from autofix.source.discovery import shown
from autofix.tracing.command import Command
from autofix.verify.client import Worker
from autofix.verify.worker.training.comparison import AFTER, BEFORE


def compare_with_run(
    before: str, after: str, command: str, worker: Worker, settings: Settings
) -> Verification:
    """The command may load either version's files: each run lays one version's code over both."""
    try:
        words = split(command)
    except ValueError as error:
        raise ComparisonError(f"cannot run the command: {error}") from None
    read = comparison_of(before, after, worker, settings)
    if not read.changed:
        return read.verdict()
    pairs = {path: read.pairs[path] for path in sorted(read.changed)}
    versions = Versions(Command(words), read.old.root, pairs, {p: read.twin(p) for p in pairs})
    original = versions.run(BEFORE)
    if original.failure and not original.sightings:
        raise ComparisonError(f"with {shown(read.before)}, {original.failure}")
    spoiling = [each for each in original.sightings if each.kind == "saved"]
    real, frozen = None, False
    if any(each.parameter or each.without_grad for each in spoiling):
        real, frozen = versions.of_loop(None)
    # An update of weights that the recorder missed may still rightly change later values.
    if real is None or not (real.reproduced or any(each.parameter for each in spoiling)):
        real = versions.of_write()
    added = (path for path in pairs if not os.path.exists(path))
    if real.status == "refuted" and (path := next(added, None)):
        if os.path.realpath(read.twin(path)) not in versions.run(AFTER).replaced:
            reason = f"{shown(read.twin(path))} is new; run the command in {shown(read.after)}"
            return Verification(status="unverified", reason=reason)
    for path in read.changed_settings() if real.status == "verified" else ():
        reason = f"{shown(path)} differs too, and only the code was compared"
        return Verification(status="unverified", reason=reason)
    if real.status == "unverified" or frozen:
        return overruling(real, frozen, read.verdict())
    return real
