"""The repairs of a training loop.

An entry point with a broken loop is interpreted once more, and each statement is recorded with what
it read, wrote and computed. Each strategy has a module that proposes *moves*. `repairs.py` applies
one to a draft, records the draft, and keeps it if `preconditions.py` allows. That goes on until the
loop is sound, and the draft becomes one patch for all of the loop's findings.

`reorder` merges two passes of one loss, or swaps whole updates, or adds `backward(inputs=...)` and
delays the step. `recompute` moves the statements behind the stale tensor past the step or into the
loop, and repeats those that are needed earlier too. `detach-state` detaches a tensor, a container
or an attribute after the step, or calls the model's own method for that.
`second_pass.py` has the repairs that only a freed graph needs.

Where only a real run shows the hazard, the patch is built from the statements that the run saw, and
is written only if it is verified.
"""
