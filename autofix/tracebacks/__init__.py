"""From the log of a failed run to the write that caused its error.

1. `log.py` finds the error among other output, and `failure.py` reads its message.
2. `program.py` finds its frames in the project and in the installed packages.
3. `search/` weighs every write that the program can reach, those near the frames first. It asks
   `slicing/` what may have made each tensor.
4. The files that may hold the cause are read, and `likelihood.py` weighs each hazard found there.
5. `ranking.py` names the cause if one stands clear, and otherwise three suspects.
"""
