"""A review from start to end: on GitHub, or from local git."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

from autofix.config.environments import environment_note
from autofix.findings import Report
from autofix.report.concise import counted, left_out, printable
from autofix.review import actions
from autofix.review.changes import Diff
from autofix.review.client import GitHubClient, Refusal
from autofix.review.comments import Findings, Review, compose, without_marker
from autofix.review.comparison import Comparison, compare
from autofix.review.errors import ReviewError
from autofix.review.git import Repository
from autofix.review.interpreter import environment_for
from autofix.review.pull_request import PullRequest, ReadOnly
from autofix.review.report_paths import reworded, with_paths
from autofix.source.discovery import shown

DEFAULT_API = "https://api.github.com"
NOTHING_NEW = "The change brings in nothing that breaks backward()."


@dataclass(frozen=True, slots=True)
class Delivery:
    report: Report
    """All that the change brings in, with paths from the working directory."""
    text: str
    """The review where it is only to be shown, and otherwise what became of it."""
    needs_annotations: bool = False


def review_locally(base: str, verify: bool, python: str | None = None) -> Delivery:
    checkout = Repository()
    diff = checkout.since(base)
    comparison = compare(diff, verify, environment_for(checkout, python))
    findings = _by_fingerprint(comparison)
    report = comparison.report
    text = _as_text(compose(report, findings, diff)) if findings else _nothing_found(report)
    return Delivery(_from_here(report, checkout), text)


def review_on_github(
    repo: str,
    number: int,
    token: str,
    verify: bool,
    dry_run: bool,
    tell: Callable[[str], None],
    python: str | None = None,
) -> Delivery:
    def redacted(text: str) -> str:
        return text.replace(token, "***")

    url = os.environ.get("GITHUB_API_URL") or DEFAULT_API
    checkout = Repository()
    try:
        with closing(GitHubClient(url, token, lambda text: tell(redacted(text)))) as client:
            pull = PullRequest(client, checkout, repo, number)
            diff = pull.diff()
            for note in diff.notes:
                tell(note)
            environment = environment_for(checkout, python)
            if environment.origin:
                tell(environment_note(environment))
            comparison = compare(diff, verify, environment)
            report, findings = reworded(comparison.report, redacted), {}
            if report.findings:
                posted = pull.posted()
                everything = _by_fingerprint(replace(comparison, report=report))
                findings = {key: each for key, each in everything.items() if key not in posted}
            outcome = Delivery(_from_here(report, checkout), _nothing_found(report))
            if not findings:
                again = "Every finding is in an earlier review; nothing was posted."
                return replace(outcome, text=again) if report.findings else outcome
            review = compose(report, findings, diff)
            if dry_run:
                return replace(outcome, text=_as_text(review))
            try:
                review = _post(client, pull, review, _in_body(report, findings, diff), tell)
            except ReadOnly:
                actions.add_to_summary(without_marker(_in_body(report, findings, diff).body))
                text = "The token cannot post a review, so the findings are annotations."
                return replace(outcome, text=text, needs_annotations=True)
            shown_count = counted(len(review.fingerprints), "finding")
            return replace(outcome, text=f"Posted a review with {shown_count} on {repo}#{number}.")
    except ReviewError as error:
        raise ReviewError(redacted(str(error))) from None


def _nothing_found(report: Report) -> str:
    if not report.errors and not report.omissions:
        return NOTHING_NEW
    causes = [f"{counted(len(report.errors), 'changed file')} could not be read"] * bool(
        report.errors
    )
    return f"No findings, but {' and '.join(filter(None, [*causes, left_out(report)]))}."


def _post(
    client: GitHubClient,
    pull: PullRequest,
    review: Review,
    plain: Review,
    tell: Callable[[str], None],
) -> Review:
    """Returns the one that was posted. GitHub rejects a review without naming the bad comment."""
    try:
        pull.submit(review)
        return review
    except Refusal as refusal:
        if refusal.status != 422 or not review.comments:
            raise
    client.pause()
    pull.submit(plain)
    tell("GitHub rejected the line comments, so the fixes are in the review's body")
    return plain


def _in_body(report: Report, findings: Findings, diff: Diff) -> Review:
    return compose(report, findings, diff, inline=False)


def _by_fingerprint(comparison: Comparison) -> Findings:
    return dict(zip(comparison.fingerprints, comparison.report.findings, strict=True))


def _from_here(report: Report, checkout: Repository) -> Report:
    return with_paths(report, lambda path: shown(os.path.join(checkout.root, path)))


def _as_text(review: Review) -> str:
    parts = [without_marker(review.body)]
    for each in review.comments:
        lines = f"{each.first}-{each.last}" if each.first < each.last else each.last
        parts += [f"--- {printable(each.path)}:{lines}", without_marker(each.body)]
    return "\n\n".join(parts)
