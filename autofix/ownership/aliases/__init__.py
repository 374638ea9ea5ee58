"""Which variables may share memory, at each point of a function and over all of its paths."""
