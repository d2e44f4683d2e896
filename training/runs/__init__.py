"""Run directories: their records, checkpoints and formats."""
