"""The pipeline with a real run as a second source of hazards."""
