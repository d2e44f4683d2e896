"""Learning from logged data, and making some."""
