"""What to do about a broken training loop for which no patch could be built."""

from autofix.hazard import Stale
from autofix.rule import quoted


def advice_for(stale: tuple[Stale, ...]) -> list[str]:
    names = " and ".join(quoted(each.name) for each in stale)
    first = stale[0]
    step = f"the step of {quoted(first.optimizer)}" if first.optimizer else "the update"
    if first.cause == "carried":
        return [
            f"if {names} should carry state, detach after {step}; if not, start afresh in each "
            "iteration",
            "`retain_graph=True` only leads to this error, and a `detach()` before the loss is "
            "computed leaves the layers behind it without a gradient",
        ]
    if first.cause == "outside":
        return [
            f"compute {names} inside the loop, after {step}",
            f"detach {names} only if meant as a constant, since the layers behind it then stop "
            "learning; and stepping only once, at the end, adds up every loss's gradient",
        ]
    return [
        f"compute {names} again after {step}, or backpropagate {names} before it, with "
        "`backward(inputs=...)` to keep the gradient to its own weights",
        f"do not just move every step to the end, which lets one loss train the other network; "
        f"nor detach {names}, which cuts a gradient that is needed",
    ]
