"""Nests: dicts, tuples and lists whose leaves are tensors, specs or distributions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from sestet.utils.errors import SestetError

__all__ = [
    "index",
    "merge_time",
    "select",
    "shape_of",
    "split_time",
    "stop_gradient",
    "take_rows",
]

Nest = Any
Path = tuple[str | int, ...]


def flatten_with_paths(nest: Nest) -> list[tuple[Path, Any]]:
    """Returns each leaf with its path, in the order of `tf.nest.flatten`."""
    return list(_walk(nest, ()))


def _walk(nest: Nest, path: Path) -> Iterator[tuple[Path, Any]]:
    parts = children(nest)
    if parts is None:
        yield path, nest
    else:
        for key, child in parts.items():
            yield from _walk(child, (*path, key))


def children(nest: Nest) -> dict[Any, Nest] | None:
    """The parts one level down, by key; None for a leaf."""
    if isinstance(nest, Mapping):
        return {key: nest[key] for key in sorted(nest)}
    if isinstance(nest, tuple | list):
        return dict(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    return None


def path_name(root: str, path: Path) -> str:
    """Names a leaf for people: `observation/arm/0`."""
    return "/".join(map(str, (root, *path)))


def assert_same_structure(expected: Nest, got: Nest, name: str) -> None:
    """Raises an error that names the first place where two nests differ."""
    wanted, came = children(expected), children(got)
    if wanted is None and came is None:
        return
    if wanted is None or came is None:
        raise SestetError(
            f"{name}: expected {_describe(wanted)}, got {_describe(came)}."
        )
    for key in (*wanted, *came):
        if key not in wanted or key not in came:
            fault = "is missing" if key in wanted else "is not expected"
            raise SestetError(
                f"{name}/{key} {fault}: expected {_describe(wanted)}, "
                f"got {_describe(came)}."
            )
    for key in wanted:
        assert_same_structure(wanted[key], came[key], f"{name}/{key}")


def _describe(children: dict[Any, Nest] | None) -> str:
    return "a single leaf" if children is None else f"a nest with keys {list(children)}"


def shape_of(tensor: tf.Tensor) -> list[Any]:
    """The shape as a list: integers where it is static, tensors elsewhere."""
    static = tensor.shape.as_list()
    if None not in static:
        return static
    dynamic = tf.shape(tensor)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(static)]


def select(condition: tf.Tensor, if_true: Nest, if_false: Nest) -> Nest:
    """`tf.where` over nests, with `condition` along the leaves' leading axes."""
    condition = tf.convert_to_tensor(condition)

    def choose(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        extra_axes = len(b.shape) - condition.shape.rank
        shape = [*shape_of(condition), *[1] * extra_axes]
        return tf.where(tf.reshape(condition, shape) if extra_axes else condition, a, b)

    return tf.nest.map_structure(choose, if_true, if_false, check_types=False)


def index(nest: Nest, key: Any) -> Nest:
    """`leaf[key]` for every leaf."""
    return tf.nest.map_structure(lambda leaf: leaf[key], nest)


def merge_time(nest: Nest) -> Nest:
    """Reshapes every leaf from [T, B, ...] to [T * B, ...]."""

    def merge(leaf: tf.Tensor) -> tf.Tensor:
        length, batch, *rest = shape_of(leaf)
        return tf.reshape(leaf, [length * batch, *rest])

    return tf.nest.map_structure(merge, nest)


def split_time(nest: Nest, length: Any, batch: Any) -> Nest:
    """Reshapes every leaf from [T * B, ...] to [T, B, ...]."""
    return tf.nest.map_structure(
        lambda leaf: tf.reshape(leaf, [length, batch, *shape_of(leaf)[1:]]), nest
    )


def stack(parts: Sequence[Nest], axis: int) -> Nest:
    """`tf.stack` over nests, safe even if the same nest is given several times.

    It uses `tf.concat`, since TensorFlow's graph optimiser turns a stack of equal
    tensors into a tile, and then picks the wrong output of an op that has several.
    """
    return tf.nest.map_structure(
        lambda *leaves: tf.concat([tf.expand_dims(x, axis) for x in leaves], axis),
        *parts,
    )


def take_rows(nest: Nest, rows: tf.Tensor) -> Nest:
    """From leaves [T, B, ...], the time steps `rows` [..., B] of each window."""
    size = shape_of(rows)[-1]
    picks = rows * size + tf.range(size)
    return tf.nest.map_structure(lambda x: tf.gather(x, picks), merge_time(nest))


def stop_gradient(nest: Nest) -> Nest:
    """`tf.stop_gradient` on every leaf."""
    return tf.nest.map_structure(tf.stop_gradient, nest)


def at_path(nest: Nest, path: Path) -> Nest:
    """The part of `nest` at `path`, or None if there is none."""
    for key in path:
        nest = (children(nest) or {}).get(key)
    return nest
