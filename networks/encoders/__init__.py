"""From raw observations to features."""
