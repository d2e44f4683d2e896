"""Numbers as people and spreadsheets write them: 1,200.5, 1.200,5, $5, 12% or yes."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BLANKS = "\t\n\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200C))
)
MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil"),
    *("unknown", "missing", "undefined", "\\n", "?", ".", "-", "--", *"\u2013\u2014"),
)

_TRUE, _FALSE = ("true", "yes", "y", "t", "on"), ("false", "no", "n", "f", "off")
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|BRL"
_MINUS = r"\-\x{2212}\x{2013}"
_NUMERAL = (
    rf"^(?P<sign>[+({_MINUS}]?)\pZ?(?P<prefix>(?:{_CURRENCY})?)\pZ*"
    rf"(?P<inner>[({_MINUS}]?)(?P<digits>[.,]?\d(?:[\d.,'\x{{2019}}\pZ]*\d)?\.?)"
    rf"(?P<power>(?:[eE][-+]?\d+)?)"
    rf"(?P<suffix>(?:\pZ?(?:%|{_CURRENCY})|\pZ[A-Za-z]{{1,3}})?)(?P<end>[-)]?)$"
)
_GAP = r"'\x{2019}\pZ"
_THOUSANDS = rf"[,{_GAP}]\d{{3}}"
_FITS = {
    ".": rf"^(\d*|[1-9]\d{{0,2}}((,\d\d)*|({_THOUSANDS})*){_THOUSANDS})(\.\d*)?$",
    ",": rf"^(\d*|[1-9]\d{{0,2}}([.{_GAP}]\d{{3}})+)(,\d+)?$",
}
_SAMPLE = 64


class Numerals(NamedTuple):
    """Texts read as numbers.

    Attributes:
        values: Float64, with NaN where a text is missing or is no number.
        is_word: Whether each text is neither missing nor a numeral. Of those, only
            flags such as "true" and "no" have values.
        mark: The decimal mark, if the texts prove it.
        with_comma: The values under a decimal comma, if both marks fit every text and
            give different values. `values` then assumes a decimal point.
        unit: A currency, "%" or another unit that stands beside the numbers.
    """

    values: np.ndarray
    is_word: np.ndarray
    mark: str | None = None
    with_comma: np.ndarray | None = None
    unit: str = ""

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Numerals":
        """A copy with `change` applied to each array."""
        parts: list[Any] = [change(x) if isinstance(x, np.ndarray) else x for x in self]
        return Numerals(*parts)


def as_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Whether each text contains a match of an RE2 pattern."""
    return as_numpy(pc.match_substring_regex(texts, pattern).fill_null(False))


def is_in(texts: pa.Array, words: Sequence[str]) -> np.ndarray:
    """Whether each text is one of the words, in any case."""
    wanted = pa.array([x.strip().lower() for x in words], texts.type)
    return as_numpy(pc.is_in(pc.utf8_lower(texts), wanted))


def plain(texts: pa.Array) -> Numerals | None:
    """The fast path, for texts that are all plain, unambiguous numbers."""
    try:
        pc.cast(texts[:_SAMPLE], pa.float64())
        values = as_numpy(pc.cast(texts, pa.float64()))
    except pa.ArrowInvalid:
        return None
    dotted = texts.filter(pc.match_substring(texts, "."))
    if len(dotted) and matches(dotted[:_SAMPLE], r"^[-+]?[1-9]\d{0,2}\.\d{3}$").all():
        return None
    return Numerals(values, np.zeros(len(values), bool), "." if len(dotted) else None)


def parse(texts: pa.Array, missing: Sequence[str]) -> Numerals:
    """Reads trimmed texts. One decimal mark and one unit must serve them all."""
    absent = is_in(texts, [*MISSING, *missing])
    texts = pc.if_else(absent, None, texts)
    if found := plain(texts):
        return found
    if not matches(texts, r"\d").any():
        return Numerals(_with_flags(texts, np.full(len(texts), np.nan)), ~absent)
    pieces = pc.extract_regex(texts, _NUMERAL)
    sign, prefix, inner, digits, power, suffix, end = (
        x.fill_null("") for x in pieces.flatten()
    )
    signs = _joined(sign, inner, end)
    sound = as_numpy(pieces.is_valid()) & matches(signs, rf"^([+{_MINUS}]?|\(\))$")
    unit, agrees = _common_unit(pc.utf8_trim(_joined(prefix, suffix), BLANKS), digits)
    factor = np.where(matches(signs, r"^\+?$"), 1.0, -1.0)
    readings = {}
    for mark, pattern in _FITS.items():
        fits = sound & agrees & matches(digits, pattern)
        bare = pc.replace_substring_regex(digits, rf"[^\d{mark}]", "")
        bare = pc.if_else(
            fits, _joined(pc.replace_substring(bare, ",", "."), power), None
        )
        readings[mark] = factor * as_numpy(pc.cast(bare, pa.float64()))
        readings[mark] /= 100 if unit == "%" else 1
    point, comma = (int((~np.isnan(x)).sum()) for x in readings.values())
    best = "," if comma > point else "."
    values = readings[best]
    differ = not np.array_equal(readings["."], readings[","], equal_nan=True)
    is_word = np.isnan(values) & ~absent
    values = _with_flags(texts, values)
    if point == comma:
        return Numerals(values, is_word, None, readings[","] if differ else None, unit)
    return Numerals(values, is_word, best, None, unit)


def _with_flags(texts: pa.Array, values: np.ndarray) -> np.ndarray:
    """Reads "yes" as 1 and "no" as 0, unless the column has other numbers too."""
    if not np.isin(values[~np.isnan(values)], (0, 1)).all():
        return values
    return np.select([is_in(texts, _TRUE), is_in(texts, _FALSE)], [1, 0], values)


def _joined(*texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*texts, pa.scalar("", texts[0].type))


def _common_unit(units: pa.Array, digits: pa.Array) -> tuple[str, np.ndarray]:
    """The most common unit, and which texts agree. Any unit but "%" may be omitted."""
    counts = collections.Counter(
        {x["values"]: x["counts"] for x in units.value_counts().to_pylist()}
    )
    del counts[""]
    unit = max(sorted(counts), key=counts.__getitem__, default="")
    may_lack = matches(digits, r"^[0.,]+$") if unit == "%" else True
    bare, same = (as_numpy(pc.equal(units, x)) for x in ("", unit))
    return unit, same | (bare & may_lack)
