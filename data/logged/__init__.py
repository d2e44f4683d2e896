"""Logged data: its sources, and the common format that all are read into."""
