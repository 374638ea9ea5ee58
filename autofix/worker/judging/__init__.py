"""Decide whether a fix of a write is right, given a harness."""
