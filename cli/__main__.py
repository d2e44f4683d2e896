"""Runs the `sestet` command as `python -m sestet.cli`."""

import sys

from sestet.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
