"""Escapes users' text before it is printed to a terminal."""

import re

# Control characters except tab and line feed, and bidirectional overrides.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    r"""`value` as text with control characters escaped: ESC becomes `\x1b`."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(value))
