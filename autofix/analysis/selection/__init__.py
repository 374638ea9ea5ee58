"""Which parts of a file are worth interpreting, judged by their syntax."""
