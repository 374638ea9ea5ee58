"""Values for what cannot be built or run."""
