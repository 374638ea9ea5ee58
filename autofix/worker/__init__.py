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
"""
