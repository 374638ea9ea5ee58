"""Values for what cannot be built or run. There are two policies, by what a verdict rests on.

A fix of a write is judged by what autograd saves and what shares memory, so the code around it runs
as written, on torch's own layers. Its stubs are real tensors, modules and numbers (`objects.py`,
sized by `guesses.py`), and a stubbed statement gives a fresh tensor.

The repair of a training loop is judged by which losses reach which weights. There every operation
goes through a hook, so one stub can stand for any value (`any_value.py`), and a stubbed operation
keeps the gradient of all that it was given (`squares.py`).
"""
