"""Rewards that are added for learning: the hook, and random network distillation."""
