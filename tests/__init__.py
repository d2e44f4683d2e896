"""A regular package, or the `tests` that pgx installs would be imported instead."""
