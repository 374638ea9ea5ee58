"""Records what a training loop hands its optimizers, in the worker or in a traced command."""
