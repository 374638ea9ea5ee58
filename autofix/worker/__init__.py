"""Runs the original and the fixed code in the user's Python, and compares them.

Imports point down this list:

    judging/    the verdict on a fix of a write, or on the repair of a training loop
    planning/   the search for a way to run the original in which it fails
    harness/    the ways to run the code around a write; training/ runs a loop
    loading/    importing the project, instrumented
    runtime/    what instrumented code calls
    recording/  what one run of the code around a write computed, and how two runs differ
    stubs/      values for what cannot be built
    syntax/     facts about the statements around a write

Writes and training loops share the search, the instrumenter and the stub. With traced commands they
share, in `portable/`, the walk over the state, the view of weights and steps, and sketches.

They promise different things, so they differ in what they run and keep. A fix of a write must keep
every value and every alias. Its code runs on real layers, and whole tensors are compared by their
elements. The repair of a loop may change later values. It runs many times, against several
references, and keeps only sketches, as a traced command must.
"""
