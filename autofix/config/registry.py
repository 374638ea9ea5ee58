"""The installed rules."""

from functools import cache

from autofix.hazard import Hazard
from autofix.rule import Rule


@cache
def all_rules() -> tuple[Rule, ...]:
    """In the order in which they get to claim a hazard: other packages' first."""
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    points = sorted(entry_points(group="autofix.rules"), key=lambda each: each.name == "builtin")
    return tuple({rule.code: rule for point in points for rule in point.load()}.values())


def rule_for(hazard: Hazard) -> Rule | None:
    return next((rule for rule in all_rules() if rule.matches(hazard)), None)


def rule_named(name: str) -> Rule | None:
    return next((r for r in all_rules() if name.upper() == r.code or name.lower() == r.name), None)
