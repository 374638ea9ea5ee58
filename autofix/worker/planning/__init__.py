"""Search for a harness, and a plan for it, in which the original fails."""
