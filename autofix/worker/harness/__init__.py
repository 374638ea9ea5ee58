"""Ways to run the code around a write: a script, a function, or a captured call."""
