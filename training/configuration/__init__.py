"""From names, presets and gin settings to a trainer."""
