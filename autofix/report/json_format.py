"""`--output-format json`. Fields may be added to it, and none may change."""

import json

from autofix.findings import Report
from autofix.portable.codec import encode

VERSION = 1


def render(report: Report) -> str:
    document = {
        "version": VERSION,
        "findings": [_without_identity(encode(each)) for each in report.findings],
        "errors": encode(report.errors),
        "notes": list(report.notes),
    }
    if report.explained is not None:
        document["explained"] = report.explained
    return json.dumps(document, indent=2) + "\n"


def _without_identity(finding: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in finding.items() if name != "identity"}
