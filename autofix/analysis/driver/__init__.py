"""From files to hazards: run the units of each file, then their callers, and merge the results."""
