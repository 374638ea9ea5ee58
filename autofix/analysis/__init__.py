"""The abstract interpreter: source in, hazards out. It never imports what it reads.

Entry points (`selection/`, `interpreter/`). Each script, class or function with a possible write or
a backward pass. A class is built with its defaults. With no `backward()` in sight, the model is
taken to train, its tensor arguments to need gradients, and its result to be backpropagated.

Callers (`driver/`). If a definition writes to memory from outside, has a hazard or takes its layers
from its caller, its callers become entry points too, and mostly overrule the made-up arguments.

Values (`domain/`). A tensor has a storage, which stands for a version counter, and a place in the
graph. A write marks the live saves of its storage. A mark becomes a hazard only when a backward
pass reaches that save, and only the first write is blamed. Unresolved code saves and writes
nothing, but for a few guesses that can only give a warning. docs/limits.md lists them.

Branches (`execution/`). Both sides of an undecided condition run, and their values merge. A save
meets a write only if their path conditions can hold together. A hazard that needs a constructor's
argument or a config's field to leave its default is a warning that names it.

Loops (`python/`). A short, known loop runs exactly. Another runs twice, or three times if it tests
for its last iteration or steps with a retained graph. In training code, a counter's second value
stands for all later ones.

Modes (`pytorch/`). `eval()`, frozen weights, autocast and moves between devices are followed.

What is skipped depends on the entry point alone, never on the project's size. The tests hold the
fixtures and random models to the same findings and fixes with skipping switched off.
"""
