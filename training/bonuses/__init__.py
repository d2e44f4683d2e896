"""Exploration bonuses: the base class, and random network distillation."""
