"""What a harness needs to know of the statements around a write."""
