"""The `sestet` command. It has no public Python names."""

__all__: list[str] = []
