"""Layers, modules, optimizers and their wrappers, resolved or not."""
