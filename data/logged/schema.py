"""From a table's raw columns to observations, and from actions to its own labels.

Training and the export both go through these ops.
"""

import contextlib
import dataclasses
import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from sestet.data.logged.logged_data import Specs
from sestet.utils import masks
from sestet.utils.errors import assert_none
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

ACTION_FEATURES = "action_features"
RESERVED = (masks.MASK_KEY, ACTION_FEATURES)
CONSTANT = "constant"
"""The one column of a table with no features, so that a batch has a size."""

ANY_CASE, ID, EXACT = "case-blind", "id", "exact"
_SPACE = r"[\s\pZ\x{200b}\x{feff}]"


@dataclasses.dataclass(frozen=True)
class Column:
    """How a column is read: as labels if it has those, and otherwise as numbers.

    Attributes:
        name: The name, as the table spells it.
        dtype: The dtype of its raw values.
        shape: The shape of one row's value.
        labels: Its vocabulary.
        centre: Subtracted from each number. A list column has one for each entry.
        scale: What the numbers are then divided by.
        flagged: Whether numbers may be missing. The network is told which are.
        bounds: The least and the greatest values of a continuous action.
        match: Which texts count as the same label. For `ANY_CASE` and `ID`, white space
            is ignored at the ends and counts as one space inside; `ID` keeps the case.
            `EXACT` only drops ASCII white space at the ends.
        aliases: Other spellings, such as another Unicode form, with their labels.
        counts: How many rows have had each label, if that is known.
        moments: The count, mean and variance of each entry's numbers, if known.
    """

    name: str
    dtype: str
    shape: Sequence[int] = ()
    labels: Sequence[Any] | None = None
    centre: Any = 0.0
    scale: Any = 1.0
    flagged: bool = False
    bounds: Sequence[Any] | None = None
    match: str = EXACT
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    counts: Sequence[int] | None = dataclasses.field(default=None, compare=False)
    moments: Sequence[Any] | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))  # JSON gives a list.

    @property
    def raw_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, *self.shape], self.dtype)

    @property
    def width(self) -> int:
        """How many entries of the observation's "numbers" it fills."""
        if self.labels is not None or self.name.lower() in RESERVED:
            return 0
        return math.prod(self.shape) * (1 + self.flagged)

    def keys(self, raw: tf.Tensor) -> tf.Tensor:
        """For each raw label, a number that all its spellings share.

        Text is hashed, since a lookup table would need initialising when an export is
        loaded.
        """
        if raw.dtype != tf.string:
            return tf.cast(raw, tf.int64) if raw.dtype.is_bool else raw
        if self.match != EXACT:
            raw = tf.strings.regex_replace(raw, f"{_SPACE}+", " ")
        if self.match == ANY_CASE:
            raw = tf.strings.lower(raw, "utf-8")
        return tf.strings.to_hash_bucket_fast(tf.strings.strip(raw), 2**63 - 1)

    def pattern(self, labels: Sequence[str]) -> str:
        """The rule of `keys` for ONNX: an RE2 pattern for any spelling of `labels`."""

        def literal(text: str) -> str:
            return re.sub(
                r"[\x00-/:-@\[-`{-\x7f]", lambda x: f"\\x{ord(x[0]):02x}", text
            )

        if self.match == EXACT:
            return rf"\s*(?:{'|'.join(literal(x.strip()) for x in labels)})\s*"
        words = (filter(None, re.split(r"[\s\u200b\ufeff]", x)) for x in labels)
        options = "|".join(f"{_SPACE}+".join(map(literal, x)) for x in words)
        return f"{'(?i)' * (self.match == ANY_CASE)}{_SPACE}*(?:{options}){_SPACE}*"

    @property
    def spellings(self) -> dict[Any, int]:
        """Maps each label and each alias to its index in `labels`."""
        places = {label: i for i, label in enumerate(self.labels or ())}
        return places | {alias: places[x] for alias, x in self.aliases.items()}

    @functools.cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted keys, padded to a power of two, and their labels' indices."""
        spellings = self.spellings
        with tf.init_scope():
            keys = self.keys(tf.constant(list(spellings), self.dtype)).numpy()
        order = np.argsort(keys)
        padding = 2 ** (len(keys) - 1).bit_length() - len(keys)
        order = np.pad(order, (0, padding), "edge")
        return keys[order], np.array(list(spellings.values()), np.int32)[order]

    def find(self, raw: tf.Tensor) -> tf.Tensor:
        """Each value's int32 index in `labels`, or -1."""
        if not self.labels:
            return tf.fill(tf.shape(raw), -1)
        keys, order = map(tf.constant, self._sorted_keys)
        wanted, places = self.keys(raw), tf.zeros(tf.shape(raw), tf.int32)
        # A binary search of our own, since LiteRT and ONNX have no `searchsorted`.
        for power in reversed(range(keys.shape[0].bit_length() - 1)):
            is_below = tf.gather(keys, places + 2**power) <= wanted
            places += 2**power * tf.cast(is_below, tf.int32)
        found = tf.equal(tf.gather(keys, places), wanted)
        return tf.where(found, tf.gather(order, places), -1)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        """Label codes [N], with 0 for unseen labels; or standardised numbers [N, F]."""
        if self.labels is not None:
            return self.find(raw) + 1
        if self.name.lower() in RESERVED:
            return raw
        numbers = tf.reshape(raw, [-1, math.prod(self.shape)])
        numbers = numbers if raw.dtype.is_floating else tf.cast(numbers, tf.float32)
        numbers = tf.cast((numbers - self.centre) / self.scale, tf.float32)
        if not self.flagged:
            return numbers
        missing = tf.not_equal(numbers, numbers)  # LiteRT has no `is_nan`.
        flags = tf.cast(missing, tf.float32)
        return tf.concat([tf.where(missing, 0.0, numbers), flags], 1)


def numbers_among(words: Sequence[str]) -> list[float]:
    """The values of those words that are numbers, such as "-999" and "inf"."""
    found = []
    for word in words:
        with contextlib.suppress(ValueError):
            found.append(float(word))
    return found


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a policy knows of the tables that it was trained on.

    Two schemas are equal if they give the same observations and actions.

    Attributes:
        features: The columns of the observation.
        action: The column of the action.
        roles: The names of the reward's column and the like, by setting of `Table`.
        known_before: The features that the user says were fixed before the decision.
    """

    features: Sequence[Column]
    action: Column
    roles: Mapping[str, Any] = dataclasses.field(compare=False)
    known_before: Sequence[str] = dataclasses.field(default=(), compare=False)

    def join(self, encoded: Sequence[Any]) -> dict[str, Nest]:
        """The observation, from what `encode` gives for each of the features."""
        observation: dict[str, Nest] = {}
        for column, values in zip(self.features, encoded, strict=True):
            if column.labels is not None:
                observation.setdefault("labels", {})[column.name] = values
            elif column.name.lower() in RESERVED:
                observation[column.name.lower()] = values
            else:
                observation.setdefault("numbers", []).append(values)
        if "numbers" in observation:
            observation["numbers"] = tf.concat(observation["numbers"], 1)
        return observation

    def encode(self, raw: Mapping[str, tf.Tensor]) -> dict[str, Nest]:
        """The observation. Refuses NaN in a column that had no NaN in training."""
        for x in self.features:
            if x.dtype.startswith("float") and not x.flagged:
                is_nan = tf.reduce_any(tf.not_equal(raw[x.name], raw[x.name]))
                assert_none(
                    {f"{x.name!r} is NaN, but it never was in training": is_nan}
                )
        return self.join([x.encode(self._with_nan(x, raw)) for x in self.features])

    def _with_nan(self, column: Column, raw: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """A raw column, with NaN for each number that `Table.missing` lists."""
        values = raw[column.name]
        if column.flagged and not column.shape:
            for stand_in in numbers_among(self.roles.get("missing", ())):
                nan = tf.constant(math.nan, values.dtype)
                values = tf.where(tf.equal(values, stand_in), nan, values)
        return values

    def decode_action(self, action: tf.Tensor) -> tf.Tensor:
        if self.action.labels is None:
            return action
        return tf.gather(tf.constant(self.action.labels, self.action.dtype), action)

    def specs(self) -> Specs:
        observation: dict[str, Nest] = {}
        for x in self.features:
            if x.labels is not None:
                spec = Spec([], tf.int32, 0, len(x.labels), True)
                observation.setdefault("labels", {})[x.name] = spec
            elif x.name.lower() in RESERVED:
                observation[x.name.lower()] = Spec(x.shape, x.dtype)
        if width := sum(x.width for x in self.features):
            observation["numbers"] = Spec([width], tf.float32)
        if (labels := self.action.labels) is not None:
            action = _ActionSpec(self.action.shape, tf.int32, 0, len(labels) - 1, True)
        else:
            action = _ActionSpec(
                self.action.shape, tf.float32, *self.action.bounds or ()
            )
        action.schema = self
        return Specs(observation, action)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        record = json.loads(text)
        features = [Column(**fields) for fields in record["features"]]
        return cls(
            features,
            Column(**record["action"]),
            record["roles"],
            record.get("known_before", ()),
        )


class Growth(NamedTuple):
    """How a further table extends a run's schema.

    Attributes:
        rescale: Whether centres and scales are recomputed from all the rows.
        digests: The digests of the tables that the schema already includes.
        marks: The marks of the run's own files, in the run's order, if their table has
            no digest.
    """

    rescale: bool
    digests: Sequence[str]
    marks: Sequence[str]


class _ActionSpec(Spec):
    """An action spec that carries the schema to the agent, and on to the export."""

    schema: Schema


def schema_of(action_spec: Nest) -> Schema | None:
    """The schema, if the specs are those of a table."""
    return action_spec.schema if isinstance(action_spec, _ActionSpec) else None
