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

Writes and training loops share the loader, the search, the instrumenter and the stub. With traced
commands they share, in `portable/`, the view of weights and steps, the walk over the state, and
sketches.

What a run keeps has to differ, and so has the comparison:

    a write         must keep every value and alias. The harness is small, so `recording/` keeps
                    whole tensors and compares elements, which shows one lost write in a million
    a loop          may change later values. It runs many times against several references, with
                    updates undone or graphs cut, so `portable/training/` keeps sketches by step
    a traced write  runs at full size, perhaps on a GPU that does not repeat itself. So
                    `probe/recorder.py` copies no weight, and `tracing/comparison.py` measures the
                    noise. A traced loop is recorded and judged as any loop is

So has what replaces code that cannot run: `stubs/__init__.py` says why.
"""
