"""A column's raw values, and the labels and scales that they add to a schema.

Adding two tables one after the other gives the same column as adding both at once.
"""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged.schema import ANY_CASE, EXACT, RESERVED, Column
from sestet.data.tables.cells import Cells, Distinct

MISSING_ID = -1
MOST_ACTIONS = 2**16

_NO_INTEGER = np.iinfo(np.int64).min
_LARGEST = float(np.finfo(np.float32).max)


def raw_labels(column: Column, cells: Cells) -> Distinct:
    """A column of labels, in the type that the export takes."""
    if cells.shape and column.shape:
        lists = cells.lists(column.shape)
        cells.refuse(lists % 1 != 0, "is not a list of whole numbers")
        values, codes = np.unique(lists, return_inverse=True)
        return Distinct(values.astype(column.dtype), codes.reshape(lists.shape))
    if column.dtype == "string":
        return cells.texts
    if column.dtype == "int64":
        return cells.integers(MISSING_ID, _NO_INTEGER)
    if column.dtype == "bool":
        return Distinct(np.array([False, True]), raw_numbers(column, cells).astype(int))
    return Distinct(*np.unique(cells.numbers, return_inverse=True))


def raw_numbers(column: Column, cells: Cells, may_miss: bool = False) -> np.ndarray:
    """A column of numbers as float64, with NaN for a missing one if it `may_miss`."""
    values = cells.lists(column.shape) if column.shape else cells.numbers
    faulty = ~(np.abs(values) < (np.inf if column.dtype == "float64" else _LARGEST))
    fault = "is not a finite number"
    if column.dtype == "bool":
        faulty, fault = (values != 0) & (values != 1), "is neither true nor false"
    if may_miss and faulty.any():
        faulty &= ~(np.isnan(values) if column.shape else cells.is_missing)
        fault += (
            ". If it stands for a missing number, add it to Table.missing. To read the "
            "column as labels, add it to Table.labels"
        )
    cells.refuse(faulty, fault)
    return values


def keys_of(column: Column, values: Any) -> np.ndarray:
    """For each raw label, a number that all its spellings share."""
    return column.keys(tf.constant(values, column.dtype)).numpy()


def with_labels(column: Column, cells: Sequence[Cells], most: int) -> Column:
    """Adds the most common of the new labels, until the column has `most`.

    A label keeps its most common spelling. Sorted labels stay sorted.
    """
    found = [raw_labels(column, x) for x in cells]
    for x, (values, codes) in zip(cells, found, strict=True):
        if column.dtype in ("int64", "float64"):
            x.refuse(
                ((values == _NO_INTEGER) | (values != values))[codes],
                "is not a number, but the column's earlier labels are numbers. Train "
                "from scratch on all the data, with the column in Table.labels",
            )
    values = np.concatenate([x.values for x in found])
    rows = np.concatenate([np.bincount(c.ravel(), minlength=len(v)) for v, c in found])
    values, rows = values[rows > 0], rows[rows > 0]
    order = np.argsort(values, kind="stable")
    order = order[np.argsort(-rows[order], kind="stable")]
    values, rows = values[order], rows[order]
    loose = _loose_keys(column, values)
    keys, firsts, groups = np.unique(loose, return_index=True, return_inverse=True)
    totals = np.bincount(groups, rows).astype(np.int64)
    labels = list(column.labels or ())
    new = np.flatnonzero(~np.isin(keys, _loose_keys(column, labels)))
    new = new[np.lexsort([firsts[new], -totals[new]])][: max(most - len(labels), 0)]
    added = sorted(values[firsts[new]].tolist())
    grown = sorted(labels + added) if labels == sorted(labels) else labels + added
    label_of = dict(zip(_loose_keys(column, grown).tolist(), grown, strict=True))
    counts = None
    if column.counts is not None:
        tally = collections.Counter(dict(zip(labels, column.counts, strict=True)))
        for key, total in zip(keys.tolist(), totals.tolist(), strict=True):
            tally[label_of.get(key)] += total
        counts = [tally[x] for x in grown]
    column = dataclasses.replace(column, labels=grown, counts=counts)
    if column.dtype != "string" or column.match == EXACT:
        return column
    meant = dict(zip(values, map(label_of.get, loose.tolist()), strict=True))
    meant |= {unicodedata.normalize(f, x): x for x in grown for f in ("NFC", "NFD")}
    texts = sorted(text for text, label in meant.items() if label not in (None, text))
    is_unknown = column.find(tf.constant(texts, tf.string)).numpy() < 0
    aliases: dict[str, Any] = {
        x: meant[x] for x in itertools.compress(texts, is_unknown)
    }
    return dataclasses.replace(column, aliases={**column.aliases, **aliases})


def _loose_keys(column: Column, values: Any) -> np.ndarray:
    """Keys that also ignore the Unicode form and, except in ids, a final period.

    An export cannot compute these keys, so the spellings that they merge become
    aliases.
    """
    if column.dtype == "string" and column.match == ANY_CASE:
        texts = (unicodedata.normalize("NFKC", x) for x in values)
        values = [x[:-1] if x[-1:] == "." and x[-2:-1].isalpha() else x for x in texts]
    elif column.dtype == "string" and column.match != EXACT:
        values = [unicodedata.normalize("NFC", x) for x in values]
    return keys_of(column, values)


def with_numbers(column: Column, cells: Cells, rescale: bool) -> Column:
    """Adds to the moments. With `rescale`, the centre and the scale follow them."""
    if column.name.lower() in RESERVED:
        return column
    is_new = column.moments is not None and not column.moments
    wide = dataclasses.replace(column, dtype="float64") if is_new else column
    values = raw_numbers(wide, cells, may_miss=True)
    values = values.reshape(len(values), -1)
    if np.isnan(values).any():
        dtype = "float32" if column.dtype == "bool" else column.dtype
        column = dataclasses.replace(column, flagged=True, dtype=dtype)
    if column.moments is None:
        return column
    _, mean, variance = moments = _pooled(column.moments, values)
    column = dataclasses.replace(column, moments=[x.tolist() for x in moments])
    if not (rescale or is_new):
        return column
    # Rounded, since the last digits of a sum depend on the order of the rows.
    scale = np.array([float(f"{x:.3g}") or 1.0 for x in np.sqrt(variance)])
    centre = np.round(mean / scale, 2) * scale
    is_far = (np.abs(centre) > 1e3 * scale) | (scale < 1e-30) | (scale > 1e30)
    dtype = "float64" if is_new and is_far.any() else column.dtype
    centre, scale = (x.tolist() if column.shape else x.item() for x in (centre, scale))
    return dataclasses.replace(column, dtype=dtype, centre=centre, scale=scale)


def _pooled(before: Sequence[Any], values: np.ndarray) -> list[np.ndarray]:
    """The count, mean and variance of each entry, over earlier rows and `values`."""
    present = ~np.isnan(values)
    count = present.sum(0)
    # Relative to one of the values, equal values give a variance of exactly 0.
    origin = np.nan_to_num(values[present.argmax(0), np.arange(values.shape[1])])
    shifted = np.where(present, values - origin, 0)
    shift = shifted.sum(0) / np.maximum(count, 1)
    squares = (np.where(present, shifted - shift, 0) ** 2).sum(0)
    old_count, old_mean, old_variance = map(np.array, before or (0, 0.0, 0.0))
    total, gap = old_count + count, origin + shift - old_mean
    share = count / np.maximum(total, 1)
    squares += old_count * (old_variance + share * gap**2)
    return [total, old_mean + share * gap, squares / np.maximum(total, 1)]


def with_bounds(column: Column, values: np.ndarray) -> Column:
    """Widens a continuous action's bounds to include `values`."""
    both = np.concatenate(
        [np.reshape(column.bounds or (), [-1, *column.shape]), values]
    )
    bounds = [both.min(0).tolist(), both.max(0).tolist()]
    return dataclasses.replace(column, bounds=bounds)
