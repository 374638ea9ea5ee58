"""Autograd's rules for views, writes and backward passes."""
