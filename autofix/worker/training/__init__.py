"""Judge the repair of a training loop, by running both versions for a few steps."""
