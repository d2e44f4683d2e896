"""Resetting some members of a vector environment without disturbing its wrappers.

Gymnasium's vector wrappers assume that every reset covers the whole batch.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.wrappers.vector import NormalizeObservation

from sestet.envs.host import layers


def reset_some(env: Any, mask: np.ndarray) -> tuple[Any, Any]:
    """Resets the members where `mask` is true; returns what `env.reset` does."""
    with contextlib.ExitStack() as stack:
        for wrapper in list(layers.layers_of(env))[:-1]:
            stack.enter_context(_keeping_rows(wrapper, ~mask))
            if isinstance(wrapper, NormalizeObservation):
                stack.enter_context(_counting_only(wrapper, mask))
        return env.reset(options={"reset_mask": mask.copy()})


@contextlib.contextmanager
def _keeping_rows(wrapper: Any, kept: np.ndarray) -> Iterator[None]:
    """On exit, restores the `kept` members' entries in per-member attributes."""
    saved = {
        name: value.copy()
        for name, value in vars(wrapper).items()
        if (isinstance(value, np.ndarray) and value.shape[:1] == kept.shape)
        or (isinstance(value, list) and len(value) == len(kept))
    }
    yield
    for name, old in saved.items():
        new = getattr(wrapper, name, None)
        if isinstance(new, list) and len(new) == len(old):
            for index in np.flatnonzero(kept):
                new[index] = old[index]
        elif isinstance(new, np.ndarray) and new.shape == np.shape(old):
            new = new.copy()  # It may be an array that the wrapper has handed out.
            new[kept] = np.asarray(old)[kept]
            setattr(wrapper, name, new)


@contextlib.contextmanager
def _counting_only(wrapper: Any, mask: np.ndarray) -> Iterator[None]:
    """Lets `NormalizeObservation` take a mask, and count only new observations."""

    def reset(**kwargs: Any) -> tuple[Any, Any]:
        raw, info = wrapper.env.reset(**kwargs)
        updating, wrapper.update_running_mean = wrapper.update_running_mean, False
        observations = wrapper.observations(raw)
        wrapper.update_running_mean = updating
        if updating:  # EnvPool returns only the environments that it reset.
            wrapper.obs_rms.update(raw[mask] if len(raw) == len(mask) else raw)
        return observations, info

    wrapper.reset = reset
    try:
        yield
    finally:
        del wrapper.reset
