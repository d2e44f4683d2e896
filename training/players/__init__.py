"""Training in environments with several players."""
