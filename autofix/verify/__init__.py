"""Run the user's code before and after a fix, and decide whether the fix is right.

This package is the tool's side. It describes a job, starts `autofix.worker` in the user's Python,
and draws the examples.

The reference
    Broken code has no gradient, so the reference is the original with a hook that copies every
    saved tensor. The fix runs with no hook, since any hook turns autograd's own check off.
    `allow_mutation_on_saved_tensors` would not do: it gives a wrong gradient for
    `y = x[1:].sin(); x[2] = 0`. Each fix is judged with all the others in place, so that the
    failure before and the pass after are its own.

    A write to a leaf is refused, so the reference gives it a meaning. A value without a graph is an
    update under `no_grad`, as is a decay after a backward pass or a constructor's copy of a weight.
    A value with a graph flows on, out of place. For a weight outside `forward` that is right for a
    hypernetwork and wrong for a moving average, so a fix with `no_grad` is unverified there.

The harness
    The most faithful one in which the original fails: the script's own statements; then the
    function that holds the save and the write, and its callers. Each failure of the original
    changes the plan where it happens, and both versions get that plan:

    - A statement that cannot run is skipped. What it would read is compared, and what it would
      bind is generated.
    - An operand that cannot be computed is generated, unless the fix changes it, or the write goes
      through it while something else shares its memory.
    - A layer that cannot be built becomes a small one of its kind. Layers take the width that
      arrives, and wide ones are built narrow.
    - A condition that leads away from the write has its options set, or else is forced.
    - A function that does not fail is called twice, with the state that it returned.

    Skipped code may return a view, keep a tensor or give another dtype. So a harness with stubs
    never decides whether a write may be stopped: `autofix.ownership` does. An unresolved call may
    also save its inputs or its result, so a fix that still overwrites one of those is unverified.

What is compared
    - Results and arguments: values, dtypes and shapes, and the strides of a result.
    - Every tensor, array and number that modules, closures, hooks, classes and globals lead to, up
      to 256 items a container and 8 levels deep. For a person's fix, any other tensor that
      Python's garbage collector can reach from there must have its like in the original, and
      no global or NumPy array may lose sight of the write.
    - Each optimizer's steps and settings, and each leaf's gradient at each step or else at the end.
      Without a backward pass in the code, one is made with random cotangents.
    - What the code prints or pickles, and what a script leaves. For a statement that fails or is
      long, and for a branch that no example took, the variables that it would read.
    - The same in evaluation mode, on inputs 30 times as large, and over 12 iterations of a quick
      loop. Another loop that trains ends after two.

    A difference is rounding only if it is within 1e-4 (5e-3 for float16, 3e-2 for bfloat16), and
    also within 16 units in the last place plus 20 times what the original moves when each of its
    operations gets a rounding error. So a gradient that vanished differs, however small it was. An
    example counts only if its gradients are finite and not all zero. Every changed line must run.

The control
    The original also runs with the write deleted, on ordinary, large, small and zero inputs. If
    that passes, the harness has checked nothing, and the fix is unverified.

A training loop
    A right repair changes later losses. So both versions train for about three steps, and each
    optimizer's steps, settings and gradients are compared, to a relative 2e-4. The reference trains
    as written, or with the carried graph cut, or with each update undone at once. The repair also
    runs without the copies, which refutes a write behind `.data`, and every weight that learned
    must still learn. Each call draws its own random numbers, so that moving one changes no other's.
    Clipping thresholds are divided by 100, so that a misplaced clip shows.

    Stubs take over if the script fails, is long, or has over 1.5 million weights. Tensors are then
    4 x 4, layers are small, and an unresolved model is one weight. That keeps the paths of the
    gradients but not the numbers, so it refutes only an error that remains, a missing update, a
    lost gradient or a leak. Any other difference is unverified. So is a loop that restores its
    weights on purpose, or keeps a value across steps, since frozen weights would hide the method.
"""
