"""Compare two runs of the user's code. It needs no torch, so the tool uses it as well.

`differences.py` goes through two records and pairs what belongs together, for the fix of a write,
the repair of a training loop and a traced command alike. Each value then says whether rounding
explains the gap to its counterpart.
"""
