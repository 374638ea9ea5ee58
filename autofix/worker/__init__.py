"""Runs the original and the fixed code in the user's Python, and compares them.

Imports point down this list:

    judging/    the verdict on a fix of a write, or on the repair of a training loop
    planning/   the search for a way to run the original in which it fails
    harness/    the ways to run the code around a write; training/ runs a loop
    loading/    importing the project, instrumented
    runtime/    what instrumented code calls
    session/    one run of the code around a write: its conditions, and what is read out of it
    stubs/      values for what cannot be built
    syntax/     facts about the statements around a write

The fix of a write and the repair of a training loop share the loader, the instrumenter, the search
and the stub. With traced commands they share `portable/recording/` and `portable/comparing/`. Each
of those parts says what it does differently for a loop, and why.
"""
