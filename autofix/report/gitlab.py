"""`--output-format gitlab`: a Code Quality report."""

from autofix.findings import Finding, Report
from autofix.report import ci

_SEVERITIES = {"error": "major", "warning": "minor"}


def render(report: Report) -> str:
    findings = ci.remaining(report)
    return ci.json_text(list(map(_issue, findings, ci.fingerprints(findings))))


def _issue(finding: Finding, fingerprint: str) -> dict[str, object]:
    place = ci.in_file(finding)
    return {
        "check_name": finding.code,
        "description": f"{finding.code}: {'; '.join(ci.explanation(finding))}",
        "severity": _SEVERITIES[finding.severity],
        "fingerprint": fingerprint,
        "location": {
            "path": ci.repository_path(place.path),
            "positions": {
                "begin": {"line": place.line, "column": place.column},
                "end": {"line": place.end_line, "column": place.end_column},
            },
        },
    }
