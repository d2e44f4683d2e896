"""From a name, a factory or a ready-made environment to an `Environment`."""
