"""What one run computed, and how two runs differ."""
