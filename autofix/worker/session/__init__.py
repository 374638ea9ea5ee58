"""One run of the code around a write: its conditions, and what is read out of it."""
