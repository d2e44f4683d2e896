"""From raw observations to float32 leaves that networks can take."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet.networks.layers import initializers
from sestet.networks.layers.normalizers import WIDE_DTYPES, Normalizer
from sestet.utils import memory, nests
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest, Path
from sestet.utils.specs import Spec

ITEMS, ITEM_MASK = "items", "item_mask"

MOST_ONE_HOT = 512
_EMBEDDING_SIZE = 32
_SMALLEST_IMAGE = 8


def _height_axis(spec: Spec) -> int:
    """The first of the two adjacent axes that are most likely height and width."""
    ranks = [(min(a, b), a == b) for a, b in itertools.pairwise(spec.shape)]
    return ranks.index(max(ranks))


def kind_of(path: Path, spec: Spec) -> str:
    if path[:1] == (MASK_KEY,) or spec.dtype.is_bool:
        return "flags"
    if spec.categorical:
        binary = spec.shape and np.all(spec.minimum == 0) and np.all(spec.maximum == 1)
        return "flags" if binary else "labels"
    if len(spec.shape) >= 2:
        axis = _height_axis(spec)
        large = min(spec.shape[axis : axis + 2]) >= _SMALLEST_IMAGE
        # An image shows two of three signs: its size, a channel axis, byte values.
        if large + (len(spec.shape) >= 3) + (spec.dtype == tf.uint8) >= 2:
            return "image"
    return "vector"


def image_side(spec: Spec) -> int:
    """The longer of an image's height and width; 0 for any other leaf."""
    if kind_of((), spec) != "image":
        return 0
    return max(spec.shape[_height_axis(spec) :][:2])


def _one_hot(labels: tf.Tensor, spec: Spec) -> tf.Tensor:
    """The entries' one-hot codes, concatenated."""
    low, high = spec.minimum.ravel().tolist(), spec.maximum.ravel().tolist()
    values = [np.arange(a, b + 1) for a, b in zip(low, high, strict=True)]
    labels = tf.reshape(tf.cast(labels, tf.int64), [-1, len(values)])
    if len(values) > 1:
        entries = np.repeat(np.arange(len(values)), [len(v) for v in values])
        labels = tf.gather(labels, entries, axis=1)
    return tf.cast(tf.equal(labels, np.concatenate(values)), tf.float32)


def _image(pixels: tf.Tensor, spec: Spec) -> tf.Tensor:
    """[N, height, width, channels], in [0, 1] if the spec is bounded."""
    axis = _height_axis(spec)
    others = [i + 1 for i in range(len(spec.shape)) if i not in (axis, axis + 1)]
    channels = math.prod(spec.shape[i - 1] for i in others)
    pixels = tf.transpose(pixels, [0, axis + 1, axis + 2, *others])
    pixels = tf.reshape(pixels, [-1, *spec.shape[axis : axis + 2], channels])
    pixels = tf.cast(pixels, tf.float32)
    low, high = float(spec.minimum.min()), float(spec.maximum.max())
    if not 0 < high - low < 2**31:
        return pixels
    return (pixels - low if low else pixels) * (1 / (high - low))


def is_set(nest: Nest) -> bool:
    """Whether a nest is padded items with their mask."""
    return isinstance(nest, Mapping) and nest.keys() == {ITEMS, ITEM_MASK}


def units(nest: Nest, sets: bool = True, path: Path = ()) -> list[tuple[Path, Any]]:
    """The leaves of a nest with their paths, where each set counts as one leaf."""
    children = nests.children(nest)
    if (sets and is_set(nest)) or children is None:
        return [(path, nest)]
    return [
        x for key, child in children.items() for x in units(child, sets, (*path, key))
    ]


def label_count(spec: Spec) -> int:
    """The largest number of values of any entry of a label; 0 for other leaves."""
    if not spec.categorical or spec.dtype.is_bool:
        return 0
    return int(np.max(spec.maximum.astype(np.float64) - spec.minimum)) + 1


def flatten(leaf: tf.Tensor) -> tf.Tensor:
    return tf.reshape(leaf, [nests.shape_of(leaf)[0], math.prod(leaf.shape[1:])])


def _matrix(leaves: list[tf.Tensor], shape: tuple[int, ...]) -> tf.Tensor:
    """Stacks leaves of one `shape` into a matrix, with leading axes flattened."""
    stacked = tf.stack(leaves, -1 - len(shape)) if leaves[1:] else leaves[0]
    return tf.reshape(stacked, [-1, len(leaves) * math.prod(shape)])


class Embedding(snt.Module):
    """A learned vector for each value of each entry of a leaf, concatenated."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        counts = spec.maximum.ravel().astype(np.float64) - spec.minimum.ravel() + 1
        # Memory for four float32 copies: the table, Adam's two moments, and one for
        # saving.
        memory.require(
            16 * _EMBEDDING_SIZE * counts.sum(),
            f"An embedding of {counts.sum():,.0f} labels",
            "Hash the labels into fewer.",
        )
        starts = (np.cumsum(counts) - counts).astype(np.int64)
        self._offsets = starts - spec.minimum.ravel().astype(np.int64)
        table = initializers.normal([int(counts.sum()), _EMBEDDING_SIZE], 0.1)
        self.table = tf.Variable(table, name="table")

    def __call__(self, labels: tf.Tensor) -> tf.Tensor:
        rows = flatten(tf.cast(labels, tf.int64)) + self._offsets
        return flatten(tf.gather(self.table, rows))


class ItemPreprocessor(snt.Module):
    """Preprocesses all the items of a set alike, and zeroes its padding."""

    _CHECKPOINT_NAMES: ClassVar = {"_each": "items"}

    def __init__(self, spec: Nest, normalize: bool, where: str) -> None:
        super().__init__()
        shape: tuple[int, ...] = getattr(spec[ITEM_MASK], "shape", ())
        if len(shape) != 1 or any(
            x.shape[:1] != shape for x in tf.nest.flatten(spec[ITEMS])
        ):
            raise SestetError(
                f"{where}: {ITEM_MASK} must be a vector, with a flag for each place "
                f"along the first axis of every leaf of {ITEMS}; got {spec}."
            )
        self._length = shape[0]
        one = tf.nest.map_structure(
            lambda x: Spec(
                x.shape[1:], x.dtype, x.minimum.min(0), x.maximum.max(0), x.categorical
            ),
            spec[ITEMS],
        )
        self._each = Preprocessor(one, normalize, version=2)

    def __call__(self, both: Nest) -> Nest:
        """The items [N, L, ...] and their mask [N, L], as floats."""
        present = tf.not_equal(tf.cast(both[ITEM_MASK], tf.float32), 0)
        items = self._each(nests.merge_time(both[ITEMS]))
        items = nests.split_time(items, nests.shape_of(present)[0], self._length)
        zeros = tf.nest.map_structure(tf.zeros_like, items)
        return {
            ITEMS: nests.select(present, items, zeros),
            ITEM_MASK: tf.cast(present, tf.float32),
        }

    def update(self, both: Nest, reducer: Reducer | None, counted: Any = None) -> None:
        present = tf.not_equal(tf.cast(both[ITEM_MASK], tf.float32), 0)
        if counted is not None:
            present &= counted[..., None]
        self._each.update(both[ITEMS], reducer, present)


class Preprocessor(snt.Module):
    """Turns a batch of raw observations into a float32 nest of the same structure.

    Vectors are standardised, labels become one-hot, flags and masks become 0 or 1, and
    images are scaled to [0, 1] with all other axes folded into last channels. Version 2
    embeds labels that have many values, and supports sets.

    Attributes:
        kinds: For each leaf or set: "vector", "labels", "flags", "image" or "set".
        embeds: Whether any leaf has an `Embedding`.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_parts": ""}

    def __init__(
        self, observation_spec: Nest, normalize: bool = True, version: int = 1
    ) -> None:
        super().__init__()
        self._sets = version > 1
        found = units(observation_spec, self._sets)
        self._specs = tuple(spec for _, spec in found)
        self._paths = tuple(nests.path_name("observation", path) for path, _ in found)
        self._parts: dict[str, Any] = {}
        kinds = []
        for (path, spec), name in zip(found, self._paths, strict=True):
            kinds.append("set" if is_set(spec) else kind_of(path, spec))
            if kinds[-1] == "set":
                self._parts[name] = ItemPreprocessor(spec, normalize, name)
            elif (
                kinds[-1] == "labels"
                and version > 1
                and label_count(spec) > MOST_ONE_HOT
            ):
                self._parts[name] = Embedding(spec)
        self.kinds = tuple(kinds)
        self.embeds = any(isinstance(x, Embedding) for x in self._parts.values())
        # All vector leaves share one normaliser. For 16 leaves of 4 numbers, that cuts
        # the first call from 2.3 to 0.6 s, and a step from 28 to 21 us
        # (`benchmarks/tricks.py`).
        self._vectors = tuple(i for i, kind in enumerate(kinds) if kind == "vector")
        self._size: int = sum(math.prod(self._specs[i].shape) for i in self._vectors)
        self._normalizer = None
        if normalize and self._size:
            self._normalizer = Normalizer([self._size])

    def _leaves(self, observation: Nest) -> list[Any]:
        return [leaf for _, leaf in units(observation, self._sets)]

    def _columns(self, leaves: list[Any]) -> list[tf.Tensor]:
        """The vector leaves, with any leading axes, as matrices.

        They are concatenated in float32. If there is a normaliser, leaves that would
        lose precision in float32 stay separate, in their own dtypes.
        """
        columns = []
        for wide, group in itertools.groupby(
            (i for i in self._vectors if math.prod(self._specs[i].shape)),
            lambda i: bool(self._normalizer) and self._specs[i].dtype in WIDE_DTYPES,
        ):
            if wide:
                columns += [_matrix([leaves[i]], self._specs[i].shape) for i in group]
                continue
            alike = itertools.groupby(group, lambda i: self._specs[i].shape)
            matrices = [
                _matrix([tf.cast(leaves[i], tf.float32) for i in indices], shape)
                for shape, indices in alike
            ]
            columns.append(tf.concat(matrices, 1))
        return columns

    def runs(self, observation: Nest, join: bool = True) -> list[tuple[int, Any]]:
        """Each leaf or set, preprocessed, with its index.

        With `join`, consecutive vector leaves are returned as one matrix.
        """
        leaves, runs, start = self._leaves(observation), [], 0
        vectors = tf.zeros([nests.shape_of(tf.nest.flatten(leaves)[0])[0], 0])
        if self._size:
            vectors = (self._normalizer or tf.identity)(*self._columns(leaves))
        for _, group in itertools.groupby(
            range(len(leaves)),
            lambda i: -1 if join and self.kinds[i] == "vector" else i,
        ):
            first, *others = group
            if self.kinds[first] != "vector":
                runs.append((first, self._other(first, leaves[first])))
                continue
            size = sum(math.prod(self._specs[i].shape) for i in (first, *others))
            run = vectors if size == self._size else vectors[:, start : start + size]
            shape = [nests.shape_of(run)[0], *self._specs[first].shape]
            runs.append((first, run if join else tf.reshape(run, shape)))
            start += size
        return runs

    def __call__(self, observation: Nest) -> Nest:
        leaves = [leaf for _, leaf in self.runs(observation, join=False)]
        return tf.nest.pack_sequence_as(observation, tf.nest.flatten(leaves))

    def _other(self, index: int, leaf: Any) -> Any:
        kind, spec = self.kinds[index], self._specs[index]
        if self._paths[index] in self._parts:
            return self._parts[self._paths[index]](leaf)
        if kind == "labels":
            return _one_hot(leaf, spec)
        if kind == "image":
            return _image(leaf, spec)
        return tf.cast(tf.not_equal(tf.cast(leaf, tf.float32), 0), tf.float32)

    def update(
        self, observation: Nest, reducer: Reducer | None = None, counted: Any = None
    ) -> None:
        """Adds observations, with any leading axes, to the running statistics."""
        leaves = self._leaves(observation)
        if self._normalizer is not None:
            columns = [tf.cast(x, tf.float64) for x in self._columns(leaves)]
            self._normalizer.update(tf.concat(columns, 1), reducer, counted)
        for name, kind, leaf in zip(self._paths, self.kinds, leaves, strict=True):
            if kind == "set":
                self._parts[name].update(leaf, reducer, counted)
