"""The largest batches, and the meaning of a time limit."""

import numbers
from typing import Any

from sestet.utils import settings
from sestet.utils.errors import SestetError

_MOST_ENVIRONMENTS = {
    "graph": (2**22, ""),
    "host": (2**16, " for a Python environment"),
    "subprocess": (2**10, " with subprocess=True"),
}


def batch_size(num_envs: Any, place: str) -> int:
    """`num_envs`, checked against the limit for "graph", "host" or "subprocess"."""
    most, where = _MOST_ENVIRONMENTS[place]
    count = settings.count(num_envs, "num_envs")
    if count > most:
        raise SestetError(f"num_envs must be at most {most:,}{where}; got {count:,}.")
    return count


def steps(max_episode_steps: Any) -> int | None:
    """A checked time limit; None if there is none, which Gymnasium writes as -1."""
    if max_episode_steps is None or (
        isinstance(max_episode_steps, numbers.Integral) and max_episode_steps == -1
    ):
        return None
    return settings.count(max_episode_steps, "max_episode_steps")
