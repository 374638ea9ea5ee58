"""The manual's page of rules. `python -m autofix.report.rule_pages > docs/rules.md` writes it."""

import re

from autofix.config.registry import all_rules
from autofix.rule import Rule

_INTRODUCTION = """\
<!-- Generated from rules/*.py by `python -m autofix.report.rule_pages > docs/rules.md`. -->

# Rules

Each write is reported under one rule. `autofix explain` lists the rules, and
`autofix explain AF101` prints one. The tests run every example on this page.

An **error** raises, or gives a wrong gradient, when the code is trained as written. A **warning**
does so under a condition that its message names. A fix marked *unsafe* settles a question of
intent, and is applied only with `--unsafe-fixes`.

| code | name | reports | fix |
|---|---|---|---|
"""


def render() -> str:
    rules = sorted(all_rules(), key=lambda rule: rule.code)
    return _INTRODUCTION + "".join([*map(_row, rules), *map(_section, rules)])


def _row(rule: Rule) -> str:
    kinds = ["safe"] * bool(rule.fixes) + ["unsafe"] * bool(rule.unsafe_fixes)
    link = f"[{rule.code}](#{rule.code.lower()}-{rule.name})"
    return f"| {link} | {rule.name} | {rule.summary} | {' or '.join(kinds) or 'none'} |\n"


def _section(rule: Rule) -> str:
    return f"\n## {rule.code} {rule.name}\n\n" + re.sub(r"(?m)^## ", "### ", rule.page)


if __name__ == "__main__":
    print(render(), end="")
