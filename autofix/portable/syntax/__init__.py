"""Facts about the user's syntax trees, for the worker and for the tool's side of it."""
