"""`autofix explain`."""

import sys
from typing import Annotated

import typer

from autofix.cli import output
from autofix.config.values import suggestion


def explain(
    rule: Annotated[str | None, typer.Argument(help="A code such as AF101, or a name.")] = None,
) -> None:
    """Print a rule's page, or list the rules."""
    from autofix.config.registry import all_rules, rule_named

    if rule is None:
        for each in sorted(all_rules(), key=lambda each: each.code):
            print(f"{each.code}  {each.name:<22}{each.summary}")
        return
    found = rule_named(rule)
    if found is None:
        names = [name for each in all_rules() for name in (each.code, each.name)]
        hint = suggestion(rule, names, "`autofix explain` lists them")
        output.fail(f"no rule is called `{rule}`; {hint}")
    page = f"# {found.code} {found.name}\n\n{found.page}"
    if not sys.stdout.isatty():
        print(page, end="")
        return
    from rich.console import Console
    from rich.markdown import Markdown

    Console().print(Markdown(page))
