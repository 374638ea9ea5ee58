"""From files to hazards: run each file's entry points and then their callers."""
