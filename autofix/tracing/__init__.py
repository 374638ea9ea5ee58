"""Watches a real run, and reports its hazards."""
