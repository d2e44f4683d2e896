"""The trunk of a linear model, which says what each of its features stands for."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from sestet.networks import action_features
from sestet.networks.actions import ActionCodec
from sestet.networks.encoders import preprocessing
from sestet.networks.trunk import State, Trunk
from sestet.utils import masks, nests, specs
from sestet.utils.nests import Nest, Path
from sestet.utils.specs import Spec

MOST_ONE_HOT = 64


class Column(NamedTuple):
    """A block of consecutive features of a linear model.

    Attributes:
        kind: "numbers"; "one_hot", for a label with few values; or "index", for one
            feature that holds the index of a label with many values.
        size: How many numbers there are, or how many values the label has.
        path: The leaf of the observation that the features come from.
    """

    kind: str
    size: int
    path: Path = ()

    @property
    def width(self) -> int:
        return 1 if self.kind == "index" else self.size


class LinearTrunk(Trunk):
    """A trunk whose features never change. Its arguments are those of `Trunk`.

    In version 3, a label with over 64 values passes through as its index, so that the
    model can look up a weight for each value.

    Attributes:
        columns: The `Column`s of the observation's features, in order. An encoder, an
            image or a set makes them all one block of numbers.
    """

    __slots__ = ("_indexed",)

    def __init__(
        self,
        observation_spec: Nest,
        codec: ActionCodec,
        encoder: Any = None,
        *,
        version: int = 3,
        **options: Any,
    ) -> None:
        units = preprocessing.units(observation_spec)
        is_plain = encoder is None and not any(
            preprocessing.is_set(x) or preprocessing.image_side(x) for _, x in units
        )
        self._indexed = indexed = {
            path: spec
            for path, spec in (units if is_plain and version >= 3 else ())
            if preprocessing.label_count(spec) > MOST_ONE_HOT
            and path[:1] not in ((masks.MASK_KEY,), (action_features.KEY,))
        }
        seen = _replaced(observation_spec, indexed, _index_spec)
        super().__init__(
            seen, codec, encoder, fixed=True, version=min(version, 2), **options
        )
        context, own = self.split(tf.zeros([1, self.size]))
        self.columns: tuple[Column, ...] = (Column("numbers", context.shape[1]),)
        if is_plain and self.encoder is not None:
            rest = (masks.without_mask if own is None else action_features.without)(
                seen
            )
            self.columns = _columns(rest, self.encoder.preprocessor, indexed)

    def __call__(
        self, observation: Nest, state: State, training: bool = False
    ) -> tuple[tf.Tensor, State]:
        observation = _replaced(observation, self._indexed, _as_index)
        return super().__call__(observation, state, training)


def _replaced(nest: Nest, indexed: dict[Path, Spec], function: Any) -> Nest:
    """`nest`, with `function(leaf, spec)` in place of each leaf that is `indexed`."""
    leaves = [
        function(leaf, indexed[path]) if path in indexed else leaf
        for path, leaf in nests.flatten_with_paths(nest)
    ]
    return tf.nest.pack_sequence_as(nest, leaves) if indexed else nest


def _index_spec(_: Spec, spec: Spec) -> Spec:
    return Spec([math.prod(spec.shape)])


def _as_index(labels: Any, spec: Spec) -> tf.Tensor:
    """The labels as zero-based float indices, [N, entries]."""
    labels = tf.reshape(tf.cast(labels, tf.int64), [-1, math.prod(spec.shape)])
    return tf.cast(labels - spec.minimum.ravel().astype("int64"), tf.float32)


def _columns(
    spec: Nest, preprocessor: preprocessing.Preprocessor, indexed: dict[Path, Spec]
) -> tuple[Column, ...]:
    columns, leaves = [], tf.nest.flatten(preprocessor(specs.zeros(spec, 1)))
    for (path, own), leaf, kind in zip(
        nests.flatten_with_paths(spec), leaves, preprocessor.kinds, strict=True
    ):
        width = math.prod(leaf.shape[1:])
        if path in indexed:
            columns += [Column("index", n, path) for n in _counts(indexed[path])]
        elif kind == "labels" and sum(_counts(own)) == width:  # It is not embedded.
            columns += [Column("one_hot", n, path) for n in _counts(own)]
        else:
            columns.append(Column("numbers", width, path))
    return tuple(columns)


def _counts(spec: Spec) -> list[int]:
    """How many values each entry of a label has."""
    return (spec.maximum.astype("int64") - spec.minimum + 1).ravel().tolist()
