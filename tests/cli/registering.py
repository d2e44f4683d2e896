"""Registers an id whose code is imported only when it is made."""

import gymnasium

gymnasium.register("Paying-v0", "tests.cli.paying:make")
