"""What instrumented code calls, and the plan that it follows."""
