"""Finding, naming and storing variables."""
