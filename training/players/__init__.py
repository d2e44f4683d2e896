"""Training where an environment has several players."""
