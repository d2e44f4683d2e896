"""Recurrent cores."""
