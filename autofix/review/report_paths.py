"""The same report with other paths or other words."""

from collections.abc import Callable
from dataclasses import replace

from autofix.findings import Finding, Fix, Report


def with_paths(report: Report, moved: Callable[[str], str]) -> Report:
    def fix(old: Fix) -> Fix:
        return replace(old, edits=tuple(replace(e, path=moved(e.path)) for e in old.edits))

    def finding(old: Finding) -> Finding:
        related = tuple(replace(each, path=moved(each.path)) for each in old.related)
        return replace(
            old,
            path=moved(old.path),
            related=related,
            fix=old.fix and fix(old.fix),
            alternatives=tuple(map(fix, old.alternatives)),
        )

    return replace(
        report,
        findings=tuple(map(finding, report.findings)),
        errors=tuple(replace(error, path=moved(error.path)) for error in report.errors),
        omissions=tuple(replace(each, path=moved(each.path)) for each in report.omissions),
        texts={(moved(path), cell): text for (path, cell), text in report.texts.items()},
    )


def reworded(report: Report, change: Callable[[str], str]) -> Report:
    """Changes the texts that can name a file, or quote what the project's code raised."""

    def finding(old: Finding) -> Finding:
        verdict = old.verification
        if verdict is None or verdict.reason is None:
            return old
        return replace(old, verification=replace(verdict, reason=change(verdict.reason)))

    return replace(
        report,
        findings=tuple(map(finding, report.findings)),
        errors=tuple(replace(error, message=change(error.message)) for error in report.errors),
        notes=tuple(map(change, report.notes)),
    )
