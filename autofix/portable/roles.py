"""Pair a model with its optimizer by their names: `netD` and `optimizer_D` share the role `d`."""

from __future__ import annotations

import re
from functools import lru_cache

MODEL_WORDS = frozenset({"model", "net", "network", "module"})
OPTIMIZER_WORDS = frozenset({"opt", "optim", "optimizer", "optimiser", "solver"})
_ABBREVIATIONS = {"discriminator": "d", "disc": "d", "dis": "d", "generator": "g", "gen": "g"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]|\d+")


@lru_cache(maxsize=4096)
def words_in(name: str) -> frozenset[str]:
    words = (word.lower() for word in _WORD.findall(name))
    return frozenset(_ABBREVIATIONS.get(word, word) for word in words)


def is_optimizer_word(word: str) -> bool:
    return word in OPTIMIZER_WORDS or (word.endswith("s") and word[:-1] in OPTIMIZER_WORDS)
