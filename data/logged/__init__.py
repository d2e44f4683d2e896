"""Logged data: its sources, and the rows that all of them are read into."""
