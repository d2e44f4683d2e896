"""Learning under a limit on the cost of an episode."""
