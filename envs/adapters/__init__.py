"""Adapters for other libraries' environments, one file per library."""
