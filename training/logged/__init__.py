"""Learning from logged data, and recording it."""
