"""`--output-format sarif`: SARIF 2.1.0, with the fields that GitHub code scanning needs."""

from functools import partial
from urllib.parse import quote

from autofix.config.registry import all_rules
from autofix.findings import Finding, Location, Report
from autofix.report import ci
from autofix.report.line_hashes import line_hash
from autofix.report.suggestions import offered_edits
from autofix.rule import Rule
from autofix.version import VERSION

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
MAX_DESCRIPTION = 1024


def render(report: Report) -> str:
    findings = ci.remaining(report)
    rules = [_rule(rule) for rule in sorted(all_rules(), key=lambda rule: rule.code)]
    notifications = [
        *(_notification("error", each.path, each.message) for each in report.errors),
        *(_notification("warning", each.path, each.message) for each in report.omissions),
    ]
    run = {
        "tool": {"driver": {"name": "autofix", "version": VERSION, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}
        ],
        "results": list(map(partial(_result, report), findings, ci.fingerprints(findings))),
    }
    return ci.json_text({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _notification(level: str, path: str, message: str) -> dict[str, object]:
    location = {"physicalLocation": {"artifactLocation": _artifact(path)}}
    return {"level": level, "message": {"text": message}, "locations": [location]}


def _rule(rule: Rule) -> dict[str, object]:
    introduction = " ".join(rule.page.partition("\n#")[0].split())
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary[:MAX_DESCRIPTION]},
        "fullDescription": {"text": introduction[:MAX_DESCRIPTION]},
        "help": {"text": rule.page, "markdown": rule.page},
        "properties": {"tags": ["correctness", "pytorch"]},
    }


def _result(report: Report, finding: Finding, fingerprint: str) -> dict[str, object]:
    # In a SARIF message `[text](target)` is a link, and `layers[0](x)` must not become one.
    text = "\n".join(ci.explanation(finding)).replace("](", "\\](")
    # Every finding of a notebook sits on its first line, whose hash would not tell them apart.
    source = None if finding.cell else report.texts.get((finding.path, None))
    for_github = fingerprint if source is None else line_hash(source, finding.line)
    result: dict[str, object] = {
        "ruleId": finding.code,
        "level": finding.severity,
        "message": {"text": text},
        "locations": [_location(finding)],
        "relatedLocations": [
            {"id": number, "message": {"text": each.message}, **_location(each)}
            for number, each in enumerate(finding.related, 1)
        ],
        "partialFingerprints": {"autofix/v1": fingerprint, "primaryLocationLineHash": for_github},
    }
    edits = offered_edits(finding)
    if finding.fix and edits and all(edit.cell is None for edit in edits):
        changes = [
            {
                "artifactLocation": _artifact(path),
                "replacements": [
                    {"deletedRegion": _region(edit), "insertedContent": {"text": edit.text}}
                    for edit in edits
                    if edit.path == path
                ],
            }
            for path in dict.fromkeys(edit.path for edit in edits)
        ]
        result["fixes"] = [{"description": {"text": finding.fix.title}, "artifactChanges": changes}]
    return result


def _location(place: Location) -> dict[str, object]:
    physical = {"artifactLocation": _artifact(place.path), "region": _region(ci.in_file(place))}
    return {"physicalLocation": physical}


def _artifact(path: str) -> dict[str, str]:
    return {"uri": quote(ci.repository_path(path), errors="surrogateescape")}


def _region(place: Location) -> dict[str, int]:
    return {
        "startLine": place.line,
        "startColumn": place.column,
        "endLine": place.end_line,
        "endColumn": place.end_column,
    }
