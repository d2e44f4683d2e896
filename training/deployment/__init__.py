"""Policies that run without Sestet."""
