"""`--output-format github`: workflow commands that GitHub Actions shows as annotations."""

from autofix.findings import Finding, Report
from autofix.report import ci
from autofix.report.concise import printable


def render(report: Report) -> str:
    errors = [
        _command("error", {"title": "autofix", "file": ci.repository_path(e.path)}, [e.message])
        for e in report.errors
    ]
    omissions = [
        _command("notice", {"title": "autofix", "file": ci.repository_path(e.path)}, [e.message])
        for e in report.omissions
    ]
    return "".join([*map(_annotation, ci.remaining(report)), *errors, *omissions])


def _annotation(finding: Finding) -> str:
    place = ci.in_file(finding)
    properties: dict[str, object] = {
        "title": f"autofix {finding.code} {finding.rule}",
        "file": ci.repository_path(place.path),
        "line": place.line,
        "endLine": place.end_line,
    }
    if place.line == place.end_line and place.cell is None:
        properties |= {"col": place.column, "endColumn": place.end_column}
    return _command(finding.severity, properties, ci.explanation(finding))


def _command(level: str, properties: dict[str, object], lines: list[str]) -> str:
    pairs = (
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {','.join(pairs)}::{'%0A'.join(map(_escaped, lines))}\n"


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
