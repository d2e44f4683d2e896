"""Hierarchical RL by discovering intrinsic options (Zhang, Yu and Xu, 2021)."""

from .agent import HIDIO

__all__ = ["HIDIO"]
