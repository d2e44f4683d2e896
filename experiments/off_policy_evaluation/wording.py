"""Numbers and names as the checks, the terminal and the report write them."""

import math
from collections.abc import Sequence
from typing import Any


def number(value: float, digits: int = 4, sign: str = "") -> str:
    """To `digits` significant digits, with an exponent only for extreme values."""
    if value == 0 or not 1e-6 <= abs(value) < 1e12:
        return f"{value:{sign}.{digits}g}" if value else "0"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    return f"{value:{sign},.{decimals}f}"


def short(value: float) -> str:
    """To four significant digits, without trailing zeros."""
    text = number(value)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def difference(value: float) -> str:
    return number(value, 3, "+")


def span(interval: Sequence[Any], is_difference: bool = False) -> str:
    """The ends of an `Interval` or a `ConstantLift`."""
    write = difference if is_difference else number
    return f"{write(interval[1])} to {write(interval[2])}"


def action(name: Any) -> str:
    """An action within a sentence: a label in quotes, or numbers."""
    if isinstance(name, list):
        return f"[{', '.join(map(action, name))}]"
    return short(name) if isinstance(name, float) else repr(name)
