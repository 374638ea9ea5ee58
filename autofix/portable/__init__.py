"""Code that the tool, the worker and the probe share. It runs in the user's Python too."""
