"""The repairs of a training loop: `reorder`, `recompute` and `detach-state`."""
