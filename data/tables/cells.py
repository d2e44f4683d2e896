"""One column of a table, as text, numbers or lists."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sestet.data.logged.schema import numbers_among
from sestet.data.tables import numerals
from sestet.data.tables.numerals import BLANKS, Numerals, as_numpy, matches
from sestet.utils.errors import SestetError

_BYTES_IN_MEMORY = 2**24
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class Whole(Protocol):
    """What a column needs to know of its table."""

    name: str
    missing: Sequence[str]

    def pick(self, values: np.ndarray) -> np.ndarray: ...
    def where(self, row: int, column: str) -> str: ...
    def decimal_mark(self, has_commas: bool) -> str | None: ...


class Distinct(NamedTuple):
    """A column's different values, and the index among them of each row's value."""

    values: np.ndarray
    codes: np.ndarray


def held(values: np.ndarray) -> np.ndarray:
    """`values`, moved to a temporary file if they are large."""
    if values.nbytes <= _BYTES_IN_MEMORY:
        return values
    with tempfile.TemporaryFile() as file:
        values.tofile(file)
        return np.memmap(file, values.dtype, "r", shape=values.shape)


def as_text(array: pa.Array) -> pa.Array:
    if not (pa.types.is_nested(array.type) or hasattr(array.type, "storage_type")):
        with contextlib.suppress(pa.ArrowException):
            return array.cast(pa.large_string())

    def spell(value: object) -> str:
        is_nested = isinstance(value, list | dict)
        return json.dumps(value, default=str) if is_nested else str(value)

    values = [None if x is None else spell(x) for x in array.to_pylist()]
    return pa.array(values, pa.large_string())


class Cells:
    """A column's values. Each form is computed once, when it is first needed.

    Arrays have an entry for each row that the table has selected, in its order.

    Attributes:
        name: The column's name.
        type: Its Arrow type.
        is_typed_text: Whether the source itself says that the values are strings.
        is_categorical: Whether the source says that they are labels.
    """

    def __init__(
        self,
        whole: Whole,
        name: str,
        fetch: Callable[[], pa.Array],
        types: tuple[pa.DataType, bool, bool],
    ) -> None:
        self._whole, self.name, self._fetch = whole, name, fetch
        self.type, self.is_typed_text, self.is_categorical = types

    @property
    def is_text(self) -> bool:
        return self.type == pa.large_string()

    @functools.cached_property
    def _dictionary(self) -> tuple[pa.Array, np.ndarray]:
        texts = pc.utf8_trim(as_text(self._fetch()).fill_null(""), BLANKS)
        encoded = texts.dictionary_encode()
        return encoded.dictionary, held(as_numpy(encoded.indices))

    @property
    def texts(self) -> Distinct:
        """The values as trimmed strings, with "" for an empty cell."""
        texts, codes = self._dictionary
        return Distinct(as_numpy(texts), self._whole.pick(codes))

    def match(self, pattern: str) -> np.ndarray:
        """Whether each value's text contains a match of an RE2 pattern."""
        texts, codes = self._dictionary
        return matches(texts, pattern)[self._whole.pick(codes)]

    @functools.cached_property
    def sample(self) -> pa.Array:
        """The first few values that are not missing, as text."""
        texts = pc.utf8_trim(as_text(self._fetch().drop_null()[:1000]), BLANKS)
        return texts.filter(~numerals.is_in(texts, numerals.MISSING))

    @functools.cached_property
    def _numerals(self) -> Numerals:
        found = self._parsed()
        if stand_ins := numbers_among(self._whole.missing):
            values = np.where(np.isin(found.values, stand_ins), np.nan, found.values)
            found = found._replace(values=values)
        return found.mapped(held)

    def _parsed(self) -> Numerals:
        array, kind = self._fetch(), self.type
        if self.is_text and (found := numerals.plain(array)):
            return found
        if pa.types.is_date(kind):
            array = array.cast(kind := pa.timestamp("s"))
        if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            values = as_numpy(array.cast(pa.int64())) / _TICKS_A_SECOND[kind.unit]
        elif is_number_type(kind) or pa.types.is_boolean(kind):
            values = as_numpy(array.cast(pa.float64(), safe=False))
        else:
            texts, codes = self._dictionary
            return numerals.parse(texts, self._whole.missing).mapped(lambda x: x[codes])
        return Numerals(values, np.zeros(len(values), bool))

    @property
    def numerals(self) -> Numerals:
        """The values read as numbers, with an ambiguous decimal mark unresolved."""
        return self._numerals.mapped(self._whole.pick)

    @property
    def is_missing(self) -> np.ndarray:
        found = self.numerals
        return np.isnan(found.values) & ~found.is_word

    @property
    def numbers(self) -> np.ndarray:
        """Float64, with NaN for missing or non-numeric values. Times are in seconds."""
        found = self.numerals
        if found.is_word.any() and (seconds := self._seconds) is not None:
            return self._whole.pick(seconds)
        if found.with_comma is None:
            return found.values
        differ = np.abs(found.values - found.with_comma) > 0
        mark = self._whole.decimal_mark(self.match(",")[differ].any())
        if mark is None:
            row = int(differ.argmax())
            self.refuse(
                differ,
                f"is {found.values[row]:g} with a decimal point, and "
                f"{found.with_comma[row]:g} with a decimal comma. Set "
                "Table.decimal='.' or Table.decimal=','",
            )
        return found.with_comma if mark == "," else found.values

    @functools.cached_property
    def _seconds(self) -> np.ndarray | None:
        """The seconds since 1970, if every value is a time in ISO 8601's form."""
        if not matches(self.sample, r"^\d{4}-\d\d-\d\d").all():
            return None
        texts, codes = self._dictionary
        texts = pc.if_else(numerals.is_in(texts, numerals.MISSING), None, texts)
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                ticks = texts.cast(pa.timestamp("ns", zone)).cast(pa.int64())
                return held((as_numpy(ticks) / 1e9)[codes])
        return None

    def integers(self, missing: int, other: int) -> Distinct:
        """The values as exact int64s; `missing` and `other` replace non-integers."""
        texts, codes = self._dictionary
        if pa.types.is_floating(self.type):  # Their text may have an exponent.
            values = pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64())
            texts = pa.array([f"{x:f}" for x in as_numpy(values)], pa.large_string())
        whole = as_numpy(pc.replace_substring_regex(texts, r"\.0*$", ""))
        absent = numerals.is_in(texts, [*numerals.MISSING, *self._whole.missing])
        values = np.where(absent, missing, other).astype(np.int64)
        for i in np.flatnonzero(matches(texts, r"^[-+]?\d{1,19}(\.0*)?$")):
            values[i] = x if abs(x := int(whole[i])) < 2**63 else other
        return Distinct(values, self._whole.pick(codes))

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first value, if it is a list of numbers; otherwise ()."""
        if not (self.is_text or pa.types.is_nested(self.type)):
            return ()
        first = _list_from(self.sample[0].as_py()) if len(self.sample) else None
        return (
            first.shape if first is not None and first.size and first.ndim < 3 else ()
        )

    def lists(self, shape: Sequence[int]) -> np.ndarray:
        """Float64 [N, *shape], with NaN for missing lists and entries."""
        array, shape = self._fetch(), tuple(shape)
        with contextlib.suppress(pa.ArrowException):
            for size in shape:
                if array.null_count or self.is_text:
                    break
                lengths = pc.list_value_length(array)
                if not pc.all(pc.equal(lengths, size)).as_py():
                    break
                array = array.flatten()
            else:
                values = as_numpy(array.cast(pa.float64(), safe=False))
                return self._whole.pick(held(values.reshape(-1, *shape)))
        texts, codes = self._dictionary
        values = np.full([len(texts), *shape], np.nan)
        faulty = ~numerals.is_in(texts, [*numerals.MISSING, *self._whole.missing])
        for i, text in enumerate(texts.to_pylist()):
            if (found := _list_from(text)) is not None and found.shape == shape:
                values[i], faulty[i] = found, False
        codes = self._whole.pick(codes)
        self.refuse(faulty[codes], f"is not a list of numbers of shape {list(shape)}")
        return held(values[codes])

    def complaint(self, faulty: np.ndarray, fault: str) -> str | None:
        """Names the file, the row and the value of the first `faulty` cell, if any."""
        rows = np.flatnonzero(faulty.reshape(len(faulty), -1).any(1))
        if not len(rows):
            return None
        texts, codes = self.texts
        text = texts[codes[rows[0]]]
        value = repr(f"{text:.60}") if text else "an empty value"
        return f"{self._whole.where(rows[0], self.name)}: {value} {fault}."

    def refuse(self, faulty: np.ndarray, fault: str) -> None:
        """Raises the `complaint`, if there is one."""
        if complaint := self.complaint(faulty, fault):
            raise SestetError(complaint)

    def error(self, problem: str) -> SestetError:
        """An error about the column as a whole."""
        return SestetError(f"{self._whole.name}, column {self.name!r}: {problem}")


def is_number_type(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _list_from(text: str) -> np.ndarray | None:
    """A list as JSON, Python or NumPy prints it; None for any other text."""
    if not text.startswith("["):
        return None
    text = text.lower().replace("nan", "null").replace("none", "null")
    if "," not in text:
        text = ",".join(text.replace("[", " [ ").replace("]", " ] ").split())
        text = (
            (text.replace("[,", "[") + ",").replace(".,", ",").replace(",]", "]")[:-1]
        )
    try:
        return np.array(json.loads(text), np.float64)
    except (ValueError, TypeError, RecursionError):
        return None
