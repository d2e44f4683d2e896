"""Users' text on its way to a terminal."""

import re

# Control characters but tab and line feed, and the marks that reverse text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    r"""`value` as text that a terminal shows and does not obey: ESC becomes `\x1b`."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(value))
