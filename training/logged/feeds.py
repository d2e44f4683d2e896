"""Feeding logged data into a replay buffer, all at once or as a shuffled stream."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent, ReplaySettings
from sestet.data.logged import store as stores
from sestet.data.logged.schema import schema_of
from sestet.data.logged.store import RowStore
from sestet.data.replay import Replay
from sestet.utils import nests, specs
from sestet.utils.errors import SestetError
from sestet.utils.transition import Transition, transition_spec

_MOST_ROWS_HELD_OUT = 10_000
_LONGEST_PIECE = 256
_MOST_LABELS_HIDDEN = 0.1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Its multiples spread evenly, modulo 1.


def held_out_episodes(store: RowStore, share: float) -> np.ndarray:
    """The episodes to hold out; the same for every seed, so that runs compare."""
    most = math.ceil(_MOST_ROWS_HELD_OUT * store.episodes / store.rows)
    count = min(int(share * store.episodes), most)
    return np.random.default_rng(0).choice(store.episodes, count, replace=False)


class Feed:
    """Fills a replay buffer with logged transitions, except held-out episodes.

    If the data does not fit, the replay buffer works as a shuffle buffer: pieces of
    consecutive rows are added in a random order, as fast as updates sample them.

    Attributes:
        replay: The replay buffer, with a single environment's stream.
        period: The updates between two calls of `renew`; None if all rows fit.
    """

    def __init__(
        self,
        agent: Agent,
        settings: ReplaySettings,
        store: RowStore,
        held_out: np.ndarray,
        seed: Any,
        env: Any = None,
    ) -> None:
        self._agent, self._store = agent, store
        self._held_out, self._seed = held_out, seed
        self._window = window = agent.data_request.window_length
        fits = store.rows <= settings.capacity
        capacity = store.rows + window - 1 if fits else settings.capacity
        self.replay = Replay(
            transition_spec(
                agent.observation_spec, agent.action_spec, (), store.signal_names
            ),
            1,
            window,
            dataclasses.replace(settings, capacity=capacity, observations_once=False),
            specs.specs_of(agent.initial_state(1)),
            env,
        )
        self._piece = max(min(capacity // 64, _LONGEST_PIECE), window)
        self._pieces = math.ceil(store.rows / self._piece)
        self._pieces_a_round = max(capacity // self._piece // 8, 1)
        self._first_pieces = capacity // self._piece
        self.period = None
        if not fits:
            rows = self._pieces_a_round * self._piece
            self.period = max(rows // settings.batch_size, 1)

    def _usable(self, start: int, stop: int, cut: bool) -> Transition:
        """The transitions to learn from in a range. `cut` truncates the last one."""
        rows = self._store.transitions(start, stop, cut, but=self._held_out)
        return self._with_unseen_labels(rows.steps, rows.episode)

    def _with_unseen_labels(
        self, steps: Transition, episodes: np.ndarray
    ) -> Transition:
        """Hides a label in some episodes, so the agent learns to handle unseen ones.

        The fraction of episodes is the fraction of rows whose label occurs only once:
        the Good-Turing estimate of how often a new label comes up.
        """
        schema = schema_of(self._agent.action_spec)
        for number, column in enumerate(schema.features if schema else ()):
            if column.counts and (once := list(column.counts).count(1)):
                share = min(once / sum(column.counts), _MOST_LABELS_HIDDEN)
                is_hidden = (episodes * _GOLDEN_RATIO + number * math.pi) % 1 < share
                for seen in (steps.observation, steps.next_observation):
                    seen["labels"][column.name][is_hidden] = 0
        return steps

    def _add(self, steps: Transition) -> None:
        if count := len(steps.reward):
            states = self._agent.initial_state(count)
            self.replay.add(*nests.index((steps, states), np.s_[:, None]))

    def fill(self) -> None:
        if self.period:
            for first in range(0, self._first_pieces, self._pieces_a_round):
                self._stream(
                    first, min(self._pieces_a_round, self._first_pieces - first)
                )
        else:
            for start, stop in self._store.ranges():
                self._add(self._usable(start, stop, cut=False))
        if (count := int(self.replay.size())) < self._window:
            raise SestetError(
                f"The data has {count} transitions to learn from; a window needs "
                f"{self._window}. A row that neither terminates nor has a next row in "
                "its episode is not a transition."
            )
        # Wrap around, so that every transition can start a window.
        if not self.period and self._window > 1:
            self._add(self._usable(0, self._window - 1, cut=True))

    def renew(self, number: int) -> None:
        """Adds the next round of pieces, after `number` earlier rounds."""
        first = self._first_pieces + number * self._pieces_a_round
        self._stream(first, self._pieces_a_round)

    def _stream(self, first: int, count: int) -> None:
        pieces = []
        for number in range(first, first + count):
            epoch, place = divmod(number, self._pieces)
            start = _order(self._seed, epoch, self._pieces)[place] * self._piece
            pieces.append(self._usable(start, start + self._piece, cut=True))
        self._add(stores.concatenate(pieces))


@functools.lru_cache(1)
def _order(seed: tuple[int, ...], epoch: int, pieces: int) -> np.ndarray:
    return np.random.default_rng([*seed, epoch]).permutation(pieces)


def only(store: RowStore, episodes: np.ndarray) -> RowStore:
    """A store of just these episodes."""
    chosen = RowStore()
    for start, stop in store.ranges():
        rows = store.read(start, stop)
        if (kept := np.isin(rows.episode, episodes)).any():
            chosen.append(nests.index(rows, kept))
    return chosen


def as_numbers(seed: tf.Tensor) -> tuple[int, ...]:
    """A TensorFlow seed as integers for `np.random.default_rng`."""
    return tuple(seed.numpy().astype(np.uint32).tolist())
