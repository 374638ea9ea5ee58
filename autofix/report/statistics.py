"""`--statistics`: how many findings each rule has, the commonest first."""

import json
from collections import Counter
from typing import Any

from autofix.findings import Report
from autofix.report.concise import summary

VERSION = 1


def _rows(report: Report) -> list[dict[str, Any]]:
    counts = Counter((each.code, each.rule) for each in report.findings)
    fixable = Counter(each.code for each in report.findings if each.fix and each.fix.safe)
    return [
        {"code": code, "rule": rule, "count": count, "fixable": fixable[code]}
        for (code, rule), count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]


def as_text(report: Report) -> str:
    rows = _rows(report)
    width = max((len(str(row["count"])) for row in rows), default=0)
    lines = [
        f"{row['count']:>{width}}  {row['code']}  [{'*' if row['fixable'] else ' '}] {row['rule']}"
        for row in rows
    ]
    return "".join(f"{line}\n" for line in [*lines, summary(report)])


def as_json(report: Report) -> str:
    document = {"version": VERSION, "statistics": _rows(report), "notes": list(report.notes)}
    return json.dumps(document, indent=2) + "\n"
