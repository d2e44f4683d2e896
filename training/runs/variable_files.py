"""Files of variables, keyed by declared names, that `tf.train.load_checkpoint` reads.

A JSON header beside each file gives its format, the paths of an agent's acting parts,
and the full length of each variable of which only the used part was written.
"""

import contextlib
import functools
import json
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.runs import files, migrations
from sestet.training.runs.migrations.steps import Stored, VariableFile, values_in
from sestet.utils.errors import SestetError
from sestet.utils.variables import checkpoint_names
from sestet.utils.variables.checkpoint_names import Rows, Slice

_HEADER, _OBJECTS = ".json", ".objects"
_LARGE = 2**22


class MismatchError(SestetError):
    """A file's variables are not those that were wanted."""


def roles_of(root: Any) -> dict[str, str]:
    """The path of each of an agent's `warm_start_parts`, by its role."""
    if not isinstance(root, Agent):
        return {}
    paths = checkpoint_names.paths(root)
    return {role: paths[id(part)] for role, part in root.warm_start_parts().items()}


def write(prefix: pathlib.Path, values: Mapping[str, Any], root: Any = None) -> None:
    """Writes variables or arrays. Large `Rows` are read into memory one at a time."""
    rows = {name: x for name, x in values.items() if isinstance(x, Rows)}
    header = {
        "format_version": migrations.FORMAT_VERSION,
        "roles": roles_of(root),
        "lengths": {k: x.shape[0] for k, x in rows.items() if x.used < x.shape[0]},
    }
    pathlib.Path(f"{prefix}{_HEADER}").write_text(json.dumps(header, indent=2) + "\n")
    large = [k for k, x in rows.items() if x.used * x.shape[1:].num_elements() > _LARGE]
    rest = {name: x for name, x in values.items() if name not in large}
    if not large:
        _write_shard(prefix, rest)
        return
    shards = [rest, *({name: values[name]} for name in large)]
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
    tensors = [x.numpy() if isinstance(x, Slice | Rows) else x for x in values.values()]
    with tf.device("CPU"):
        tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=[tf.convert_to_tensor(x) for x in tensors],
        )


def save(prefix: pathlib.Path, root: Any) -> None:
    """Writes all that `root` holds."""
    write(prefix, checkpoint_names.everything(root), root)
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
def reading(
    prefix: pathlib.Path, wanted: Mapping[str, Any], whole: bool = True
) -> Iterator[VariableFile]:
    """Opens a file, migrated to the current format.

    Args:
        prefix: The file's path prefix.
        wanted: The variables that it will be read into, by name.
        whole: Whether those include the optimisers and targets.
    """
    try:
        with files.plain_path(prefix.parent) as folder:
            yield _open(folder / prefix.name, wanted, whole)
    except tf.errors.OpError as error:
        raise SestetError(f"{prefix} cannot be read: {error.message[:200]}") from error


def _open(prefix: pathlib.Path, wanted: Mapping[str, Any], whole: bool) -> VariableFile:
    if not (path := pathlib.Path(f"{prefix}{_HEADER}")).exists():
        return migrations.read_variables_without_header(prefix, wanted, whole)
    header = json.loads(path.read_text())
    values = values_in(tf.train.load_checkpoint(str(prefix)))
    for name, length in header["lengths"].items():
        values[name] = values[name]._replace(shape=[length, *values[name].shape[1:]])
    objects = f"{prefix}{_OBJECTS}", ""
    file = VariableFile(prefix, wanted, values, header["roles"], objects)
    migrations.upgrade_variables(file, header["format_version"])
    return file


def load(prefix: pathlib.Path, root: Any) -> None:
    """Loads the whole file into `root`. On a mismatch, nothing is changed."""
    wanted = checkpoint_names.everything(root)
    with reading(prefix, wanted) as file:
        require_fit(file.values, wanted, lambda _: True)
        assign(file.values, wanted)
        if objects := checkpoint_names.opaque(root):
            path, start = file.objects
            status = _holding({start + k: x for k, x in objects.items()}).read(path)
            status.expect_partial().assert_existing_objects_matched()


def load_any(prefix: pathlib.Path, variables: Mapping[str, Any]) -> list[str]:
    """Assigns the `variables` that the file has. Returns the names that changed."""
    with reading(prefix, variables) as file:
        wanted = {name: x for name, x in variables.items() if name in file.values}
        before = {name: x.numpy() for name, x in wanted.items()}
        require_fit(file.values, wanted, lambda _: False)
        assign(file.values, wanted)
    return [k for k, x in wanted.items() if not np.array_equal(before[k], x.numpy())]


def read_weights(prefix: pathlib.Path, weights: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that a file has for any of these weights."""
    with reading(prefix, weights, whole=False) as file:
        found = weights.keys() & file.values.keys()
        return {name: _value(file.values[name], weights[name]) for name in found}


def _value(stored: Stored, variable: Any) -> np.ndarray:
    return np.asarray(stored.read()).astype(variable.dtype.as_numpy_dtype, copy=False)


def require_fit(
    values: Mapping[str, Stored],
    wanted: Mapping[str, Any],
    counts: Callable[[str], bool],
) -> None:
    """Raises `MismatchError` for a missing value, or an extra one that `counts`."""
    # Weights come first, so that the error names a layer and not an optimiser slot.
    for name, variable in wanted.items():
        if name not in values:
            raise MismatchError(f"it has no {name}")
        if not variable.shape.is_compatible_with(values[name].shape):
            raise MismatchError(
                f"its {name} has the shape {list(values[name].shape)}, not "
                f"{variable.shape.as_list()}"
            )
    spare = filter(counts, values.keys() - wanted.keys())
    if name := min(spare, key=lambda x: (checkpoint_names.OF in x, x), default=""):
        raise MismatchError(f"it also has {name}")


def assign(values: Mapping[str, Stored], wanted: Mapping[str, Any]) -> None:
    for name, variable in wanted.items():
        variable.assign(_value(values[name], variable))
