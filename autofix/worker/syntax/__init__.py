"""Facts about the user's syntax trees."""
