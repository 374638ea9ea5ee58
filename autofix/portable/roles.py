"""Pair a model with its optimizer by their names: `netD` and `optimizer_D` share the role `d`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import FrozenSet

Role = FrozenSet[str]
NO_MODEL = re.compile(r"(?i)loss|crit(?!ic)|target|transform$|augment|log|metric")
_MODEL_WORDS = frozenset({"model", "net", "network", "module"})
_OPTIMIZER_WORDS = re.compile(r"(opt|optim|optimi[sz]er|solver)s?")
_ABBREVIATIONS = {"discriminator": "d", "disc": "d", "dis": "d", "generator": "g", "gen": "g"}
_SYNONYMS = {
    "pi": "actor", "policy": "actor", "qf": "critic", "q": "critic", "enc": "encoder",
    "dec": "decoder",
}  # fmt: skip
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]|\d+")


@lru_cache(maxsize=4096)
def words_in(name: str) -> Role:
    words = (word.lower() for word in _WORD.findall(name))
    return frozenset(_ABBREVIATIONS.get(word, word) for word in words)


def of_model(words: Role) -> Role:
    return words - _MODEL_WORDS


def of_optimizer(words: Role) -> Role | None:
    """None if the words do not name an optimizer."""
    others = frozenset(each for each in words if not _OPTIMIZER_WORDS.fullmatch(each))
    return of_model(others) if others != words else None


def is_optimizer(name: str) -> bool:
    return of_optimizer(words_in(name)) is not None


def loosely(name: str) -> Role:
    """Reading may leave a model unpaired. A loop cannot run that way, so it takes synonyms too."""
    singular = "_".join(word[:-1] if word[3:].endswith("s") else word for word in words_in(name))
    words = frozenset(_SYNONYMS.get(word, word) for word in words_in(singular))
    return (of_optimizer(words | {"optimizer"}) or frozenset()) - {"self"}


def may_hold(optimizer: str, model: str) -> bool:
    own, other = loosely(optimizer), loosely(model)
    return not NO_MODEL.search(model) and (bool(own & other) or own == other)
