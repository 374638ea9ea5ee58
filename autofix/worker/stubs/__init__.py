"""Values for what cannot be built or run.

A `Stub` (`stub.py`) takes any use, and asks its policy what comes of it. There are two policies, by
what a verdict rests on.

A fix of a write is judged by what autograd saves and what shares memory, so the code around it runs
as written, on torch's own layers. There a stub gives fresh tensors and real numbers (`fresh.py`,
sized by `guesses.py`).

The repair of a training loop is judged by which losses reach which weights. There a stub gives more
stubs, and a call of one keeps the gradient of all that it was given (`training/unresolved.py`, on
the tensors of `squares.py`).
"""
