"""Finding the faults of an environment."""
