"""Watches a real run, and reports its hazards."""

DEFAULT_STEPS = 10
OLDEST_PYTHON = (3, 8)
OLDEST_TORCH = (1, 13)
# How long a halted process waits to be ended, in case autofix itself was killed.
PATIENCE_SECONDS = 60
