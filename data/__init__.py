"""Stored experience. Its public names are in `sestet.training`."""

__all__: list[str] = []
