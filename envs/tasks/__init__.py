"""The in-graph tasks that ship with Sestet."""
