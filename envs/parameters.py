"""Values of a task's parameters, shared or per environment, on any backend."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.utils.errors import SestetError, suggest

_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MOST_KEYS = 8  # How many entries of a vector parameter environments are sorted by.


def unknown(env: Environment, name: Any, known: Iterable[str]) -> SestetError:
    hint = suggest(str(name), [x for x in known if not x.startswith("__")])
    return SestetError(f"{env.name} has no attribute {name!r}.{hint}")


def _rank(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + max(map(_rank, value), default=0)
    return value.ndim if isinstance(value, np.ndarray) else 0


def rows_of(env: Environment, name: str, value: Any, present: Any) -> list[Any]:
    """Each environment's part of `value`, given one's `present` value."""
    value = value.numpy() if tf.is_tensor(value) else value
    if _rank(value) == _rank(present) + 1:
        if len(value) == env.num_envs:
            return list(value)
        if present is not None:
            raise SestetError(
                f"{env.name}: {name} takes one value, or one for each of the "
                f"{env.num_envs} environments; got {len(value)}."
            )
    return [value] * env.num_envs


def stacked(rows: Sequence[Any]) -> Any:
    """An array if the values are numbers of one shape; otherwise a list."""
    try:
        array = np.array(rows)
    except (TypeError, ValueError):
        return list(rows)
    return array if array.dtype.kind in "biuf" else list(rows)


def representatives(env: Environment, count: int) -> np.ndarray:
    """The indices of `count` environments that represent the whole batch.

    The environments are sorted by their parameters and cut into `count` equal parts,
    and one is taken from each part. Its position in the part varies, so that a regular
    pattern is not missed. If `count` is at least `num_envs`, all are taken in turn.
    """
    size = env.num_envs
    if count >= size:
        return np.arange(count) % size
    columns = [x for x in env.per_env_parameters() if isinstance(x, np.ndarray)]
    keys = [key for x in columns for key in x.reshape(size, -1).T[:_MOST_KEYS]]
    order = np.lexsort(keys[::-1]) if keys else np.arange(size)
    offsets = (0.5 + np.arange(count) * _GOLDEN_RATIO) % 1
    edges = np.arange(count + 1) * size // count
    return order[edges[:-1] + (offsets * np.diff(edges)).astype(int)]


def shares(env: Environment, episodes: int) -> np.ndarray:
    """The episodes for each environment. The remainder goes to `representatives`."""
    each, remainder = divmod(episodes, env.num_envs)
    counts = np.full(env.num_envs, each)
    if remainder:
        counts[representatives(env, remainder)] += 1
    return counts
