"""Logged transitions in TensorFlow variables, for sampling windows in a graph."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import ReplaySettings
from sestet.data.logged.store import RowStore
from sestet.data.replay import Replay
from sestet.utils import nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition, transition_spec

NO_TRANSITIONS = (
    "The data has no transitions. A row that neither terminates nor has a next row in "
    "its episode is not a transition."
)


class Sampler:
    """All transitions of a store as one ring, in which the first follows the last.

    Args:
        store: The rows.
        specs: The observation and action specs.
        signal_names: The signals to keep.
        settings: How `replay` samples. Its capacity is ignored.
        window_length: The time steps in the windows that `replay` samples.
        env: The environment whose `compute_reward` is used by `Hindsight`.

    Attributes:
        replay: Holds the transitions, without policy states. Any of them may start a
            window.
        rows: How many transitions there are.
    """

    def __init__(
        self,
        store: RowStore,
        specs: tuple[Nest, Nest],
        signal_names: Sequence[str],
        settings: ReplaySettings,
        window_length: int = 1,
        env: Any = None,
    ) -> None:
        settings = dataclasses.replace(
            settings, capacity=store.rows + window_length - 1, observations_once=False
        )
        spec = transition_spec(*specs, (), signal_names)
        self.replay = Replay(spec, 1, window_length, settings, (), env)
        for start, stop in store.ranges():
            if len((steps := store.transitions(start, stop).steps).reward):
                self.replay.add(nests.index(steps, np.s_[:, None]))
        self.rows = int(self.replay.size())
        if not self.rows:
            raise SestetError(NO_TRANSITIONS)
        if window_length > 1:
            self.replay.add(self.windows(tf.constant([0]), window_length - 1))

    def starts(self, seed: seeds.Seed, count: int) -> tf.Tensor:
        """Indices [count] of transitions, drawn uniformly and with replacement."""
        return seeds.random_integers(seed, [count], self.rows)

    def windows(self, starts: tf.Tensor, length: int) -> Transition:
        """The windows [length, B] that begin at the indices `starts` [B]."""
        return self.replay.read((starts + tf.range(length)[:, None]) % self.rows)
