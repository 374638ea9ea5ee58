"""Code that the worker and the probe share. It runs in the user's Python, on torch alone."""
