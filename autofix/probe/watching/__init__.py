"""Find the writes that invalidate autograd's saved tensors, as they happen."""
