"""Infers what a table's column holds: labels, numbers, lists, or nothing useful.

The `Column`s returned here have no labels or scales yet; `statistics` adds them.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sestet.data.logged import schema
from sestet.data.logged.schema import Column
from sestet.data.logged.table import Table
from sestet.data.tables.cells import Cells, is_number_type
from sestet.data.tables.frame import key_of
from sestet.data.tables.numerals import matches
from sestet.utils import masks


def _name_ending_in(words: str) -> re.Pattern[str]:
    """Matches `id`, `store_id` and `storeId`, but not `paid`."""
    return re.compile(rf"(.*[ _.-]|.*[a-z](?=[A-Z]))?(?i:{words})([ _.-]?\d+)?")


_UNNAMED = re.compile(r"column\d+|unnamed: \d+", re.I)
_COUNTER = re.compile(r"index|idx|row|row_?(id|number)|id", re.I)
_ID = _name_ending_in("id|sku|uuid|guid")
_CODE = _name_ending_in("id|sku|uuid|guid|code|zip|zipcode|postcode")
_QUANTITY = _name_ending_in(
    "price|bid|dose|dosage|amount|discount|quantity|qty|budget|limit|fee|rate|cents"
)
_TIME = _name_ending_in(r"(time_?stamp|date_?time|date|time|ts|at|dt|day)(_\w?s)?")
_DAY = _name_ending_in("date|date_?time|time_?stamp")
_LETTER = r"[^\x00-@]"  # RE2 takes long to compile its class of all letters.
_MONTH = rf"(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz]){_LETTER}*\.?"
_DATE = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}",
        r"\d\d?[-/]\d\d?[-/]\d\d|[0-3]\d\.[01]\d\.\d\d",
        rf"\d\d?(st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*\d\d(\d\d)?",
        rf"{_MONTH}[- /]\d\d?(st|nd|rd|th)?[- /,]+(\d\d?:.*)?\d\d(\d\d)?",
        rf"\d{{4}}[- /]{_MONTH}[- /]\d\d?",
        rf"\d\d?\.? (de )?{_LETTER}{{3,10}}\.? (de )?(19|20)\d\d",
        r"\d{4}年\d\d?月\d\d?日|\d{4}-W\d\d-\d|\d{8}T\d{4,6}Z?",
    ]
)
_TIME_TEXT = rf"(?i)^({_LETTER}{{2,9}}\.?,? )?({_DATE})([ T,_].*)?$"
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?$"
_EXCEL_DAYS = (20_000, 80_000)
_FEW = 32


def is_listed(name: str, names: Sequence[str]) -> bool:
    return key_of(name) in map(key_of, names)


def is_time(cells: Cells) -> bool:
    """Whether a column holds dates or times, in any usual spelling."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return True
    if not len(sample := cells.sample):
        return False
    has_words = cells.is_text and not matches(sample, r"^-?\d*\.?\d*$").all()
    if has_words and matches(sample, _TIME_TEXT).mean() >= 0.9:
        return True
    if not _CODE.fullmatch(cells.name) and matches(sample, _COMPACT_DATE).all():
        return True
    if not _TIME.fullmatch(cells.name) or cells.numerals.is_word.any():
        return False
    least = np.nanmin(cells.numerals.values)
    is_excel = _DAY.fullmatch(cells.name) and _EXCEL_DAYS[0] < least < _EXCEL_DAYS[1]
    return bool(least > 1e7 or is_excel)


def is_index(cells: Cells) -> bool:
    """Whether a column only numbers the rows."""
    if _UNNAMED.fullmatch(cells.name):
        return True
    values = cells.numerals.values
    if len(values) < 20 and not _COUNTER.fullmatch(cells.name):
        return False
    is_range = values.max() - values.min() + 1 == len(values) and _is_whole(values)
    return is_range and len(np.unique(values)) == len(values)


def why_left_out(cells: Cells, table: Table) -> str | None:
    """Why a column is bookkeeping (an index, a time) and not a feature, or None."""
    if is_listed(cells.name, [*table.labels, *table.ids, *table.numbers]):
        return None
    if _UNNAMED.fullmatch(cells.name):
        return "it has no name, like an index"
    if cells.shape or pa.types.is_nested(cells.type):
        return None
    if cells.is_missing.all():
        return "it is empty"
    if is_time(cells):
        return "it is a time"
    if is_index(cells):
        return "its rows all differ, like an index"
    if _CODE.fullmatch(cells.name) or cells.numerals.is_word.mean() > 0.5:
        texts, codes = cells.texts
        enough = len(codes) >= 20 or _COUNTER.fullmatch(cells.name)
        if enough and len(texts) >= 0.95 * len(codes):
            return "its rows all differ, like an index"
    return None


def _is_whole(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return bool((values == np.round(values)).all())


def _are_flags(cells: Cells) -> bool:
    """Whether every value that is not missing is `true` or `false`."""
    if not cells.is_text or not cells.numerals.is_word.any():
        return pa.types.is_boolean(cells.type)
    is_flag = cells.match("(?i)^(true|false)$") | cells.is_missing
    return bool(is_flag.all())


def _are_numbers(cells: Cells, advice: str) -> bool:
    """Whether a column holds numbers. Raises an error for numbers mixed with words."""
    found = cells.numerals
    is_numeral = ~np.isnan(found.values) & ~found.is_word
    if cells.is_categorical or not is_numeral.any():
        return False
    if cells.is_text and _has_codes(cells):
        return False
    if not found.is_word.any():
        return True
    codes = cells.texts.codes
    numbers, words = (len(np.unique(codes[x])) for x in (is_numeral, found.is_word))
    are_most = is_numeral.sum() >= found.is_word.sum() and numbers > words
    if (are_most and numbers > 2) or (numbers > _FEW and words <= 3):
        cells.refuse(
            found.is_word, f"is not a number, though most values are. {advice}"
        )
    return False


def _has_codes(cells: Cells) -> bool:
    """Whether some whole number has a leading zero, as codes do."""
    may_have = (
        _is_whole(cells.numerals.values) or matches(cells.sample, r"^0\d+$").any()
    )
    return bool(may_have and cells.match(r"^0\d+$").any())


def _label_dtype(cells: Cells, may_miss: bool) -> str:
    """A dtype that keeps the table's labels distinct, and spelled as they are."""
    found, missing = cells.numerals, cells.is_missing
    if cells.is_typed_text or (missing.any() and not may_miss):
        return "string"
    if _are_flags(cells):
        return "string" if missing.any() else "bool"
    if not (cells.is_text or is_number_type(cells.type)) or found.is_word.any():
        return "string"
    if _is_whole(found.values):
        is_plain = (
            not cells.is_text
            or (cells.match(r"^(0|-?[1-9]\d*)(\.0+)?$") | missing).all()
        )
        fits = np.nanmax(np.abs(found.values), initial=0) < 2**63
        return "int64" if is_plain and fits else "string"
    if missing.any() or not cells.match(r"^-?(0|[1-9]\d*)(\.\d+)?$").all():
        return "string" if cells.is_text or missing.any() else "float64"
    is_one_to_one = len(np.unique(found.values)) == len(np.unique(cells.texts.codes))
    return "float64" if is_one_to_one else "string"


def _labels(cells: Sequence[Cells], table: Table, is_feature: bool) -> Column:
    name = cells[0].name
    dtypes = {"int64" if x.shape else _label_dtype(x, is_feature) for x in cells}
    dtype = dtypes.pop() if len(dtypes) == 1 else "string"
    is_id = is_listed(name, table.ids) or _ID.fullmatch(name)
    match = schema.ID if is_id else schema.ANY_CASE
    return Column(name, dtype, labels=(), counts=(), match=match)


def _require_flat(cells: Cells, advice: str) -> None:
    is_object = (
        cells.is_text
        and len(cells.sample)
        and matches(cells.sample, r'^\{.*\}$|^\[\s*[{"\']').all()
    )
    if not cells.shape and (pa.types.is_nested(cells.type) or is_object):
        raise cells.error(
            f"it holds objects or lists other than lists of numbers. Flatten it into "
            f"columns{advice}."
        )


def feature(cells: Cells, table: Table) -> Column:
    """How a column of the observation is to be read."""
    name = cells.name
    if name.lower() in schema.RESERVED:
        is_mask = name.lower() == masks.MASK_KEY
        if len(cells.shape) != 2 - is_mask:
            entry = "a flag" if is_mask else "a list of numbers"
            raise cells.error(f"expected a list with {entry} for each action.")
        return Column(name, "bool" if is_mask else "float32", cells.shape)
    if is_listed(name, [*table.labels, *table.ids]):
        return _labels([cells], table, True)
    _require_flat(cells, ", or list it in Table.ignore")
    if cells.shape:
        return Column(name, "float32", cells.shape, moments=())
    if _are_flags(cells):
        return Column(name, "bool", moments=())
    if is_time(cells) or is_listed(name, table.numbers):
        return Column(name, "float32", moments=())
    is_code = _CODE.fullmatch(name) and _is_whole(cells.numerals.values)
    advice = (
        "If it stands for a missing number, add it to Table.missing. To read the "
        "column as labels, add it to Table.labels"
    )
    if is_code or not _are_numbers(cells, advice):
        return _labels([cells], table, True)
    return Column(name, "float32", moments=())


def action(cells: Sequence[Cells], table: Table, choices: int | None) -> Column:
    """How the action is to be read. `choices` is the length of any mask."""
    first = cells[0]
    shape = first.shape[:1] or ((len(cells),) if cells[1:] else ())
    for x in cells:
        _require_flat(x, "")
    if table.actions is not None:
        dtypes = {str: "string", bool: "bool", int: "int64"}
        dtype = dtypes.get(type(table.actions[0]), "float64")
        differ = len({str(x).lower() for x in table.actions}) == len(table.actions)
        match = _labels(cells, table, False).match if differ else schema.ID
        return Column(first.name, dtype, shape, labels=(), match=match)
    if is_listed(first.name, table.numbers) or not (
        choices
        or is_listed(first.name, [*table.labels, *table.ids])
        or _is_discrete(cells)
    ):
        return Column(first.name, "float32", shape, bounds=())
    column = _labels(cells, table, False)
    return Column(column.name, column.dtype, shape, labels=(), match=column.match)


def _is_discrete(cells: Sequence[Cells]) -> bool:
    """Whether the action's values are labels, and not amounts."""
    first = cells[0]
    if first.shape:
        values = first.lists(first.shape).reshape(-1, first.shape[0])
    else:
        is_few = first.is_text and len(set(first.sample.to_pylist())) <= _FEW
        if is_few and any((x.numerals.is_word | x.is_missing).any() for x in cells):
            return True
        advice = "To read the action as labels, add its column to Table.labels"
        if _CODE.fullmatch(first.name) or not all(
            _are_numbers(x, advice) for x in cells
        ):
            return True
        if _are_flags(first):
            return True
        values = np.stack([x.numbers for x in cells], 1)
    distinct = np.unique(values)
    count = len(distinct)
    if not _is_whole(values):
        is_single = values.shape[1] == 1 and not first.shape
        return is_single and count <= _FEW and values.size >= 10 * count
    if _QUANTITY.fullmatch(first.name) and count > 10:
        return False
    is_shared = all(2 * len(np.unique(x)) >= count for x in values.T)
    counts_up = distinct[0] in (0, 1) and distinct[-1] <= max(1.25 * count, count + 2)
    if counts_up or (is_shared and count <= _FEW and values.size >= 2 * count):
        return True
    if values.shape[1] == 1 and count > _FEW and values.size < 3 * count:
        return False  # No policy could be learned for labels that hardly repeat.
    raise first.error(
        f"its {count:,} whole numbers, from {distinct[0]:.0f} to {distinct[-1]:.0f}, "
        "may be amounts, such as prices, or labels, such as item ids. Add the column "
        "to Table.numbers or to Table.labels."
    )
