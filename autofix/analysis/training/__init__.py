"""What a training loop does, statement by statement, and which of its tensors go stale."""
