"""The part of the tracer that runs inside the user's process."""
