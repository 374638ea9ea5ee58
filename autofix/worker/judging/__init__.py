"""Decide whether the fix of a write, or the repair of a training loop, is right."""
