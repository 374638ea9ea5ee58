"""The transitive closure of a relation."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item", bound=Hashable)


def reachable(starts: Iterable[_Item], links: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """The starts and all that they lead to, the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        for each in links(item):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found
