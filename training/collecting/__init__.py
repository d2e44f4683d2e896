"""Stepping a policy through environments, in the graph and on the host."""
