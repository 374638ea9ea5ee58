"""Front ends that run inside the user's own process."""
