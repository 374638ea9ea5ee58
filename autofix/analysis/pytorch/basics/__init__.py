"""Tensors, weights, dtypes and releases, which the other rooms build on."""
