"""Stepping environments that run in Python."""
