"""Backward slices: what an expression may be, and which calls its value depends on.

The work is done on demand and on the syntax alone. Every branch may be taken, and code that
cannot be resolved may return anything. Nothing here decides that there is a bug.
"""
