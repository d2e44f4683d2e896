"""Frozen copies of an agent, which play inside environments."""
