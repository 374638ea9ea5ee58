"""Import the user's project, instrumented."""
