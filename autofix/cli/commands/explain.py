"""`autofix explain`."""

import sys
from typing import Annotated

import typer

from autofix.cli import output
from autofix.config.values import suggestion


def explain(
    rule: Annotated[
        str | None,
        typer.Argument(
            help="A rule such as AF101, or a node from an error, such as ReluBackward0."
        ),
    ] = None,
) -> None:
    """Print a rule's page, say what a node in an error means, or list the rules."""
    from autofix.config.registry import all_rules, rule_named
    from autofix.report import node_pages

    if rule is None:
        for each in sorted(all_rules(), key=lambda each: each.code):
            print(f"{each.code}  {each.name:<22}{each.summary}")
        return
    found = rule_named(rule)
    page = f"# {found.code} {found.name}\n\n{found.page}" if found else node_pages.page(rule)
    if page is None:
        names = [name for each in all_rules() for name in (each.code, each.name)]
        hint = suggestion(rule, names, "`autofix explain` lists them")
        output.fail(f"no rule is called `{rule}`; {hint}")
    if not sys.stdout.isatty():
        print(page, end="")
        return
    from rich.console import Console
    from rich.markdown import Markdown

    Console().print(Markdown(page))
