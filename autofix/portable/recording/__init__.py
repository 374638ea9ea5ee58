"""Record a run of the user's code, in the worker or in a traced command.

`recorder.py` sees every backward pass, weight and optimizer step. Its subclasses say how these are
carried out, and how much of a tensor is kept:

    the code around a write   It is small, and must keep every value. So whole tensors are kept,
                              which shows one lost write in a million (`worker/session/recorder.py`)
    a training loop           It may change later values, and runs many times, with updates undone
                              or graphs cut. Sketches are kept, for each step (`training.py`)
    a traced command          It runs at full size and may be halted before any step. Sketches are
                              kept for each pass, and no weight is copied (`probe/recorder.py`)
"""
