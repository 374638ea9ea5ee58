"""The part of the tracer that runs inside the user's process."""

DEFAULT_STEPS = 10
OLDEST_PYTHON = (3, 8)
OLDEST_TORCH = (1, 13)
# How long a halted process waits to be ended, in case autofix itself was killed.
PATIENCE_SECONDS = 60
