"""Run one root with the semantics of Python and PyTorch, and say what it found."""
