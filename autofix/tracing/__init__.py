"""Watches a real run, and reports its hazards. This is the tool's side of `autofix.probe`.

A `sitecustomize` in front of the command starts a watcher in each Python process that imports
torch, and then runs the user's own. Saved-tensor hooks record each save, and a dispatch mode sees
each write by its operator's schema. The two are matched by storage, because `.data` and fused
optimizers move no version. A save is copied just before its first write, and backward gets that
copy, so the run goes on. Backward passes are counted for each call stack, so that an endless loop
ends while a suite of short tests runs through.

`apply --run` captures the arguments of the function around each hazard, up to 512 MiB, and verifies
on values drawn around them. Shapes, dtypes, zeros, signs, ranges, masks and labels are kept. It
then runs the command on the fixes, through an import overlay. That run must match the first in the
loss and the gradients of 32 backward passes, and in the final weights and globals. A tensor is
compared by its dtype, shape, norm and four fixed projections. What differs between two runs of the
original is not held against a fix. An unsafe fix is not compared, nor one without which the
original cannot go on. A loop's repair is judged on the first four steps of each optimizer.
"""
