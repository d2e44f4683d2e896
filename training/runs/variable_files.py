"""Variables in a file that `tf.train.load_checkpoint` reads, by declared names."""

import contextlib
import functools
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.training.runs import files, format_1
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names

_OBJECTS = ".objects"
_LARGE = 2**22


class MismatchError(SestetError):
    """A file's variables are not those that were wanted."""


def write(prefix: pathlib.Path, values: Mapping[str, Any]) -> None:
    """Writes variables or arrays. Large `names.Rows` are in memory one at a time."""
    large = {
        name: x
        for name, x in values.items()
        if isinstance(x, checkpoint_names.Rows) and x.shape.num_elements() > _LARGE
    }
    rest = {name: x for name, x in values.items() if name not in large}
    if not large:
        _write_shard(prefix, rest)
        return
    shards = [rest, *({name: x} for name, x in large.items())]
    prefixes = [f"{prefix}-{i}" for i in range(len(shards))]
    for own, shard in zip(prefixes, shards, strict=True):
        _write_shard(pathlib.Path(own), shard)
    with tf.device("CPU"):
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=prefixes,
            destination_prefix=str(prefix),
            delete_old_dirs=False,
        )


def _write_shard(prefix: pathlib.Path, values: Mapping[str, Any]) -> None:
    tensors = [
        x.numpy()
        if isinstance(x, checkpoint_names.Slice | checkpoint_names.Rows)
        else x
        for x in values.values()
    ]
    with tf.device("CPU"):
        tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=[tf.convert_to_tensor(x) for x in tensors],
        )


def save(prefix: pathlib.Path, root: Any) -> None:
    """Writes all that `root` holds."""
    write(prefix, checkpoint_names.everything(root))
    if objects := checkpoint_names.opaque(root):
        _holding(objects).write(f"{prefix}{_OBJECTS}")


def _holding(objects: Mapping[str, Any]) -> tf.train.Checkpoint:
    """A checkpoint that has each object at its path."""
    tree: dict[str, Any] = {}
    for path, value in objects.items():
        *parents, last = path.split("/")
        functools.reduce(lambda node, key: node.setdefault(key, {}), parents, tree)[
            last
        ] = value
    return tf.train.Checkpoint(**tree)


@contextlib.contextmanager
def _reading(prefix: pathlib.Path) -> Iterator[str]:
    try:
        with files.plain_path(prefix.parent) as folder:
            yield str(folder / prefix.name)
    except tf.errors.OpError as error:
        raise SestetError(f"{prefix} cannot be read: {error.message[:200]}") from error


def is_format_1(prefix: pathlib.Path) -> bool:
    with _reading(prefix) as path:
        return tf.train.load_checkpoint(path).has_tensor(format_1.MARK)


def load(prefix: pathlib.Path, root: Any) -> None:
    """Gives `root` all that the file holds, in either format; or changes nothing."""
    _assign(prefix, checkpoint_names.everything(root), lambda _: True, whole=True)
    if objects := checkpoint_names.opaque(root):
        old = is_format_1(prefix)
        with _reading(prefix) as path:
            objects = {f"agent/{k}" if old else k: x for k, x in objects.items()}
            status = _holding(objects).read(path if old else path + _OBJECTS)
            status.expect_partial().assert_existing_objects_matched()


def load_any(prefix: pathlib.Path, variables: Mapping[str, Any]) -> list[str]:
    """Assigns those that the file has, and names the ones that have changed."""
    with _reading(prefix) as path:
        has = tf.train.load_checkpoint(path).has_tensor
    wanted = {name: x for name, x in variables.items() if has(name)}
    before = {name: x.numpy() for name, x in wanted.items()}
    _assign(prefix, wanted, lambda _: False, whole=True)
    return [k for k, x in wanted.items() if not np.array_equal(before[k], x.numpy())]


def load_weights(
    prefix: pathlib.Path,
    root: Any,
    chosen: Callable[[str], bool],
    optional: Callable[[str], bool],
) -> None:
    """Gives `root` those of a file's weights whose names are `chosen`.

    Either may lack those that are `optional`.
    In format 1, a file of the best weights is made up from the checkpoint around it.
    """
    wanted = {
        name: x for name, x in checkpoint_names.weights(root).items() if chosen(name)
    }
    others = checkpoint_names.everything(root).keys() - wanted.keys()
    best = not prefix.with_suffix(".index").exists()
    prefix = prefix.with_name("agent") if best else prefix
    with _reading(prefix) as path:
        has = tf.train.load_checkpoint(path).has_tensor
    wanted = {name: x for name, x in wanted.items() if has(name) or not optional(name)}

    def counts(name: str) -> bool:
        return chosen(name) and name not in others and not optional(name)

    _assign(prefix, wanted, counts, False, best)


def best_weights_of_format_1(folder: pathlib.Path, root: Any) -> dict[str, np.ndarray]:
    """The weights of a checkpoint's best policy; its last ones where that has none."""
    wanted = checkpoint_names.weights(root)
    with _reading(folder / "agent") as path:
        stored = format_1.read(path, wanted, whole=False, best=True)
        return {name: _value(stored[name], x) for name, x in wanted.items()}


def _value(stored: format_1.Stored, variable: Any) -> np.ndarray:
    return np.asarray(stored[1]()).astype(variable.dtype.as_numpy_dtype, copy=False)


def _assign(
    prefix: pathlib.Path,
    wanted: Mapping[str, Any],
    counts: Callable[[str], bool],
    whole: bool,
    best: bool = False,
) -> None:
    with _reading(prefix) as path:
        reader = tf.train.load_checkpoint(path)
        if reader.has_tensor(format_1.MARK):
            stored = format_1.read(path, wanted, whole, best)
        else:
            stored = {
                name: (shape, functools.partial(reader.get_tensor, name))
                for name, shape in reader.get_variable_to_shape_map().items()
            }
        # The weights come first, so that a fault is named by its layer, not by a slot.
        for name, variable in wanted.items():
            if name not in stored:
                raise MismatchError(f"it has no {name}")
            if not variable.shape.is_compatible_with(stored[name][0]):
                raise MismatchError(
                    f"its {name} has the shape {list(stored[name][0])}, not "
                    f"{variable.shape.as_list()}"
                )
        for name in sorted(
            stored.keys() - wanted.keys(), key=lambda x: (checkpoint_names.OF in x, x)
        ):
            if counts(name):
                raise MismatchError(f"it also has {name}")
        for name, variable in wanted.items():
            variable.assign(_value(stored[name], variable))
