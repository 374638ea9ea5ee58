"""Run one entry point with the semantics of Python and PyTorch, and say what it found."""
