"""How much work verification may spend."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Budget:
    examples: int = 25
    seconds: float = 30.0
    """For one fix."""
    seed: int = 0
