"""The harness for a training loop, which runs a version for a few steps."""
