"""Logged rows as plain NumPy arrays with named features, for statistical checks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.data.logged import schema as schemas
from sestet.data.logged.logged_data import Specs
from sestet.data.logged.store import Rows
from sestet.utils import masks, nests
from sestet.utils.nests import Nest

UNSEEN = "(not seen in training)"

# A larger leaf, such as an image, is cut down to evenly spaced entries.
_MOST_ENTRIES = 256


class Feature(NamedTuple):
    """One number or label of an observation.

    Attributes:
        column: The table's column, or the observation's leaf.
        entry: The index within the column, if it holds lists; otherwise None.
        labels: The text of each code, or None for a number.
    """

    column: str
    entry: int | None = None
    labels: Sequence[str] | None = None

    @property
    def name(self) -> str:
        return self.column if self.entry is None else f"{self.column}[{self.entry}]"


class Actions(NamedTuple):
    """A batch of actions of any space.

    Attributes:
        choice: One index [...] for all the discrete entries; 0 if there are none, and
            -1 for an action that is outside the space.
        vector: The continuous entries [..., C], in their own units.
    """

    choice: np.ndarray
    vector: np.ndarray


class Logs(NamedTuple):
    """Logged decisions, as arrays over the rows [N].

    Attributes:
        values: The features [N, D]: a label's code, or a number in its own units,
            which is NaN if it is missing.
        action: As logged.
        reward: As logged.
        propensity: As logged, or NaN.
    """

    values: np.ndarray
    action: Actions
    reward: np.ndarray
    propensity: np.ndarray


class ActionSpace:
    """Converts nested actions to `Actions`, and names them as the user does.

    Attributes:
        spec: The nest of the actions' specs.
        low: The lower bound of each continuous entry, [C].
        high: The upper bound, [C].
    """

    def __init__(self, spec: Nest) -> None:
        self.spec, schema = spec, schemas.schema_of(spec)
        self._labels = schema.action.labels if schema else None
        counts = [masks.choice_counts(x) for x in tf.nest.flatten(spec)]
        self._is_discrete = [x is not None for x in counts]
        discrete, continuous = self._split(spec)
        self.low = _joined([x.minimum for x in continuous], 1)[0]
        self.high = _joined([x.maximum for x in continuous], 1)[0]
        self._starts = [int(x) for leaf in discrete for x in leaf.minimum.ravel()]
        self._counts = [int(x) for leaf in counts if leaf is not None for x in leaf]
        self._strides = [
            math.prod(self._counts[i + 1 :]) for i in range(len(self._counts))
        ]

    def _split(self, nest: Nest) -> tuple[list[Any], list[Any]]:
        """The discrete leaves, and the continuous ones."""
        pairs = list(zip(tf.nest.flatten(nest), self._is_discrete, strict=True))
        return [x for x, flag in pairs if flag], [x for x, flag in pairs if not flag]

    def flatten(self, action: Nest) -> Actions:
        size = len(tf.nest.flatten(action)[0])
        entries, vector = (_joined(x, size) for x in self._split(action))
        entries = entries.astype(np.int64) - np.array(self._starts, np.int64)
        inside = np.all((entries >= 0) & (entries < self._counts), 1)
        inside &= np.all((vector >= self.low) & (vector <= self.high), 1)
        # With more combinations than an int64 can count, the index is a hash.
        strides = np.array([x % (2**61 - 1) for x in self._strides], np.int64)
        return Actions(np.where(inside, entries @ strides & (2**63 - 1), -1), vector)

    def name(self, choice: int, vector: Sequence[float] = ()) -> Any:
        """One action as the logs spell it: a label, a number, or a list of them."""
        parts = zip(self._starts, self._counts, self._strides, strict=True)
        entries = [start + int(choice) // step % count for start, count, step in parts]
        named = [self._labels[x] for x in entries] if self._labels else entries
        named += [float(f"{x:.6g}") for x in vector]
        return named[0] if len(named) == 1 else named


class Reader:
    """Turns stored rows into `Logs`. A table's numbers get their own units back.

    Attributes:
        features: One for each column of `Logs.values`.
        actions: The action space.
        schema: The table's schema, or None for other sources.
    """

    def __init__(self, specs: Specs) -> None:
        self.actions = ActionSpace(specs.action)
        self.schema = schemas.schema_of(specs.action)
        self._spec = masks.without_mask(specs.observation)
        example = tf.nest.map_structure(
            lambda x: np.zeros([1, *x.shape], x.dtype.as_numpy_dtype), self._spec
        )
        self.features = [x for own, _ in self._columns(example) for x in own]

    def __call__(self, rows: Rows) -> Logs:
        steps = rows.steps
        columns = self._columns(masks.without_mask(steps.observation))
        return Logs(
            _joined([values for _, values in columns], len(steps.reward)),
            self.actions.flatten(steps.action),
            steps.reward.astype(np.float64),
            rows.propensity.astype(np.float64),
        )

    def _columns(self, observation: Nest) -> list[tuple[list[Feature], np.ndarray]]:
        if self.schema:
            return _table_columns(self.schema, observation)
        columns, leaves = [], tf.nest.flatten(observation)
        for (path, spec), leaf in zip(
            nests.flatten_with_paths(self._spec), leaves, strict=True
        ):
            name, labels = nests.path_name("observation", path), None
            if spec.categorical and not spec.shape:
                labels = [str(x) for x in range(spec.minimum, int(spec.maximum) + 1)]
                leaf = leaf - spec.minimum
            columns.append(_entries(name, leaf, labels))
        return columns


def _table_columns(
    schema: schemas.Schema, observation: Nest
) -> list[tuple[list[Feature], np.ndarray]]:
    """Undoes `Schema.encode`."""
    columns, start = [], 0
    for column in schema.features:
        if column.labels is not None:
            labels = [UNSEEN, *map(str, column.labels)]
            codes = observation["labels"][column.name]
            columns.append(_entries(column.name, codes, labels))
        elif column.name.lower() not in schemas.RESERVED:
            size, numbers = math.prod(column.shape), observation["numbers"][:, start:]
            values = np.asarray(numbers[:, :size], np.float64) * np.ravel(column.scale)
            values += np.ravel(column.centre)
            if column.flagged:
                values[numbers[:, size : 2 * size] > 0] = np.nan
            start += size * (1 + column.flagged)
            columns.append(_entries(column.name, values.reshape(-1, *column.shape)))
    return columns


def _entries(
    name: str, values: np.ndarray, labels: Sequence[str] | None = None
) -> tuple[list[Feature], np.ndarray]:
    if values.ndim == 1:
        return [Feature(name, None, labels)], values
    values = values.reshape(len(values), -1)
    kept = range(0, values.shape[1], -(-values.shape[1] // _MOST_ENTRIES) or 1)
    return [Feature(name, entry, labels) for entry in kept], values[:, kept]


def _joined(leaves: Sequence[Any], rows: int) -> np.ndarray:
    """The leaves' entries side by side, [rows, entries], in float64."""
    flat = [np.reshape(leaf, [rows, -1]) for leaf in leaves]
    return np.concatenate([np.zeros([rows, 0]), *flat], 1)


def most_common(codes: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the distinct values, from the most frequent down."""
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:count]]


def places_in(known: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each code's index in `known`, or `len(known)` if it is not there."""
    if not len(known):
        return np.zeros(np.shape(codes), np.int64)
    order = np.argsort(known)
    found = order[np.minimum(np.searchsorted(known[order], codes), len(known) - 1)]
    return np.where(known[found] == codes, found, len(known))
