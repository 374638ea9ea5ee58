"""What to do about a broken training loop for which no patch could be built."""

from collections.abc import Sequence

from autofix.fixing.candidate import Withheld
from autofix.hazard import Hazard, Span
from autofix.rule import quoted
from autofix.source.discovery import shown
from autofix.source.project import Project


def advice_for(hazard: Hazard, withheld: Sequence[Withheld], project: Project) -> list[str]:
    """The lines that stand in the way of each repair, and then the repairs that were not tried."""
    causes: dict[str, list[str]] = {}
    for each in withheld:
        cause = f"{_place(each, project)}: {each.reason}"
        causes.setdefault(cause, []).append(quoted(each.strategy))
    notes = [
        f"{' and '.join(names)} {'are' if names[1:] else 'is'} not offered because of {cause}"
        for cause, names in causes.items()
    ]
    if not hazard.stale:
        return notes
    rejected = {each.strategy for each in withheld}
    remedies, warning = _remedies(hazard, rejected)
    open_ones = [text for strategy, text in remedies.items() if strategy not in rejected]
    return [*notes, *filter(None, [", or ".join(open_ones)]), warning]


def _place(withheld: Withheld, project: Project) -> str:
    span = Span(withheld.path, withheld.line, 1, withheld.line, 1)
    place = project.pin(span.path).locate(span, shown(span.path))
    return f"line {place.line} of cell {place.cell}" if place.cell else f"{place.path}:{place.line}"


def _remedies(hazard: Hazard, rejected: set[str]) -> tuple[dict[str, str], str]:
    """By strategy, and a warning against the popular wrong answers."""
    names = " and ".join(quoted(each.name) for each in hazard.stale)
    first = hazard.stale[0]
    step = f"the step of {quoted(first.optimizer)}" if first.optimizer else "the update"
    if first.cause == "carried":
        remedies = {
            "detach-state": f"detach {names} after {step} if meant to carry state",
            "": f"start {names} afresh in each iteration",
        }
        return remedies, (
            "`retain_graph=True` lets the graph grow, and fails at the next step; and a `detach()` "
            "before the loss is computed leaves the layers behind it without a gradient"
        )
    if first.cause == "outside":
        warning = "stepping only once, at the end, adds up every loss's gradient"
        if "detach-state" not in rejected:
            warning = (
                f"detach {names} only if meant as a constant, since the layers behind it then "
                f"stop learning; and {warning}"
            )
        return {"recompute": f"compute {names} inside the loop, after {step}"}, warning
    if hazard.kind == "freed":
        remedies = {
            "detach-input": f"detach {names} in a loss that is not meant to train its layers",
            "recompute": f"compute {names} again for the later loss",
        }
        return (
            remedies,
            "`retain_graph=True` is right only if no step of those layers comes between",
        )
    remedies = {
        "recompute": f"compute {names} again after {step}",
        "reorder": f"backpropagate {names} before {step}, with `backward(inputs=...)` to keep "
        "the gradient to its own weights",
    }
    return remedies, (
        "do not just move every step to the end, which lets one loss train the other network; "
        f"nor detach {names}, which cuts a gradient that is needed"
    )
