"""From a table's raw columns to observations, and from actions to its own labels.

Training and the export both go through these ops.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from sestet.data.logged.logged_data import Specs
from sestet.utils import masks
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec

ACTION_FEATURES = "action_features"
RESERVED = (masks.MASK_KEY, ACTION_FEATURES)
CONSTANT = "constant"
"""The one column of a table with no features, so that a batch has a size."""


def search_keys(values: tf.Tensor) -> tf.Tensor:
    """Numbers to search by. A hash needs no table that a loader must initialise."""
    if values.dtype == tf.string:
        return tf.strings.to_hash_bucket_fast(tf.strings.strip(values), 2**63 - 1)
    return tf.cast(values, tf.int64) if values.dtype.is_bool else values


@dataclasses.dataclass(frozen=True)
class Column:
    """How a column is read: as labels if it has those, and otherwise as numbers.

    Attributes:
        name: As the table has it.
        dtype: That of its raw values.
        shape: That of one row's.
        labels: Its vocabulary.
        centre: Taken off each number, and put in place of a missing one.
        scale: What numbers are then divided by.
        flagged: Whether the network is told which numbers are missing.
        bounds: The least and the greatest values of a continuous action.
    """

    name: str
    dtype: str
    shape: Sequence[int] = ()
    labels: Sequence[Any] | None = None
    centre: float = 0.0
    scale: float = 1.0
    flagged: bool = False
    bounds: Sequence[Any] | None = None

    @property
    def raw_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, *self.shape], self.dtype)

    def find(self, raw: tf.Tensor) -> tf.Tensor:
        """The int32 place [N] of each value among the labels, or -1."""
        if not self.labels:
            return tf.fill(tf.shape(raw), -1)
        with tf.init_scope():
            keys = search_keys(tf.constant(self.labels, self.dtype)).numpy()
        order, wanted = np.argsort(keys).astype(np.int32), search_keys(raw)
        places = tf.minimum(tf.searchsorted(keys[order], wanted), len(keys) - 1)
        found = tf.equal(tf.gather(keys[order], places), wanted)
        return tf.where(found, tf.gather(order, places), -1)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        """Labels [N], where 0 is for any unseen; or standard numbers [N, F]."""
        if self.labels is not None:
            return self.find(raw) + 1
        if self.name.lower() in RESERVED:
            return raw
        numbers = tf.reshape(raw, [-1, int(np.prod(self.shape))])
        numbers = numbers if raw.dtype.is_floating else tf.cast(numbers, tf.float32)
        numbers = tf.cast((numbers - self.centre) / self.scale, tf.float32)
        missing = tf.not_equal(numbers, numbers)  # LiteRT has no `is_nan`.
        numbers = tf.where(missing, 0.0, numbers)
        flags = [tf.cast(missing, tf.float32)] if self.flagged else []
        return tf.concat([numbers, *flags], 1)


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a policy knows of the table that it was trained on.

    Attributes:
        features: The columns of the observation.
        action: That of the action.
        roles: The names of the reward's column and the like, by setting of `Table`.
    """

    features: Sequence[Column]
    action: Column
    roles: Mapping[str, Any]
    known_before: Sequence[str] = ()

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
        return self.join([x.encode(raw[x.name]) for x in self.features])

    def decode_action(self, action: tf.Tensor) -> tf.Tensor:
        if self.action.labels is None:
            return action
        return tf.gather(tf.constant(self.action.labels, self.action.dtype), action)

    def specs(self) -> Specs:
        example = self.encode(
            {x.name: tf.zeros([1, *x.shape], x.dtype) for x in self.features}
        )
        observation = tf.nest.map_structure(
            lambda x: Spec(x.shape[1:], x.dtype), example
        )
        for x in self.features:
            if x.labels is not None:
                observation["labels"][x.name] = Spec(
                    [], tf.int32, 0, len(x.labels), True
                )
        if (labels := self.action.labels) is not None:
            action = _ActionSpec([], tf.int32, 0, len(labels) - 1, True)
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


class _ActionSpec(Spec):
    """It carries the schema to any agent that is built for it, and so to the export."""

    schema: Schema


def schema_of(action_spec: Nest) -> Schema | None:
    """The schema, if the specs are those of a table."""
    return action_spec.schema if isinstance(action_spec, _ActionSpec) else None
