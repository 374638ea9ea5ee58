"""Runs the original and the fixed code in the user's Python, and compares them.

Imports point down this list:

    judging/    the verdict on a fix of a write
    training/   the verdict on a repair of a training loop
    planning/   the search for a harness in which the original fails
    harness/    the ways to run the code around a write
    loading/    importing the project, instrumented
    runtime/    what instrumented code calls
    recording/  what one run computed, and how two runs differ
    stubs/      values for what cannot be built
    syntax/     facts about the user's syntax trees

Writes and training loops share the instrumenter, the outline of a file and the forcing of branches.
Each has its own search and its own record, because they promise different things. A fix of a write
must keep every value, so its search varies shapes and operands, and whole tensors are compared. The
repair of a loop may change later values, so its search varies entry points and models, and it is
held against several references, step by step, on sketches that a traced command can give as well.
"""
