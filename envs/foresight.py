"""Checks, on random episodes, that a search cannot read hidden information."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.utils import masks, nests, privileged, seeds
from sestet.utils.nests import Nest
from sestet.utils.simulator import Simulator, refuse

_FEWEST_EPISODES, _MOST_EPISODES, _STEPS = 8, 32, 24
_FEWEST_TRIALS, _MOST_TRIALS = 64, 1024  # For each leaf of the state.
_MOST_NUMBERS = 2**24  # In the states of those trials.
_ADVICE = "If the agent may know it, set hides_information = False."

Leaves = list[np.ndarray]
"""A batch of states or observations, as flat leaves [N, entries]."""


class _Twins(NamedTuple):
    """Pairs of states with the same history, except for one random draw or move."""

    one: Leaves
    other: Leaves


def _flat(nest: Nest) -> Leaves:
    arrays = map(np.asarray, tf.nest.flatten(nest))
    return [x.reshape(len(x), math.prod(x.shape[1:])) for x in arrays]


def _rows(leaves: Leaves, rows: Any) -> Leaves:
    return [x[rows] for x in leaves]


def _joined(parts: list[_Twins]) -> _Twins:
    return tf.nest.map_structure(lambda *x: np.concatenate(x), *parts)


def _equal(one: Leaves, other: Leaves) -> np.ndarray:
    return np.all([(a == b).all(1) for a, b in zip(one, other, strict=True)], 0)


class _Model:
    """A simulator's functions on `Leaves`, run eagerly, as tracing would cost more."""

    def __init__(self, simulator: Simulator, episodes: int) -> None:
        self._simulator, self._episodes = simulator, episodes
        self.seeds = map(seeds.make_seed, itertools.count())

    def _state(self, leaves: Leaves) -> Nest:
        spec = self._simulator.state_spec
        pairs = zip(leaves, tf.nest.flatten(spec), strict=True)
        shaped = [tf.constant(x.reshape(len(x), *y.shape), y.dtype) for x, y in pairs]
        return tf.nest.pack_sequence_as(spec, shaped)

    def initial(self) -> Leaves:
        return _flat(self._simulator.initial(self._episodes, next(self.seeds)))

    def observe(self, leaves: Leaves) -> Nest:
        return privileged.without(self._simulator.observe(self._state(leaves)))

    def looks_alike(self, one: Leaves, other: Leaves) -> np.ndarray:
        return _equal(_flat(self.observe(one)), _flat(self.observe(other)))

    def redraw(self, leaves: Leaves) -> Leaves:
        return _flat(self._simulator.redraw(self._state(leaves), next(self.seeds)))

    def any_action(self, observation: Nest) -> Nest:
        spec = self._simulator.action_spec
        return masks.random_action(spec, observation, next(self.seeds))

    def step(self, leaves: Leaves, action: Nest, seed: Any) -> tuple[Leaves, Any]:
        """The next states, and the simulator's discounts."""
        state, _, discount = self._simulator.step(self._state(leaves), action, seed)
        return _flat(state), np.asarray(discount)


def _play(simulator: Simulator, model: _Model, steps: int) -> tuple[_Twins, _Twins]:
    """Twins that differ by a random draw, and by the other player's last move."""
    state = first = model.initial()
    by_draw = [_Twins(first, model.initial())]
    by_move = [_Twins(*[_rows(first, slice(0))] * 2)]
    has_turns = simulator.rules.to_move is not None
    for _ in range(steps if simulator.stochastic or has_turns else 0):
        seen, seed = model.observe(state), next(model.seeds)
        action = model.any_action(seen)
        after, discount = model.step(state, action, seed)
        if simulator.stochastic:
            other, its_discount = model.step(state, action, next(model.seeds))
            go_on = (discount != 0) & (its_discount != 0)
            by_draw.append(_Twins(_rows(after, go_on), _rows(other, go_on)))
        if has_turns:
            other, its_discount = model.step(state, model.any_action(seen), seed)
            pass_on = (discount < 0) & (its_discount < 0)
            by_move.append(_Twins(_rows(after, pass_on), _rows(other, pass_on)))
        ended = (discount == 0)[:, None]
        state = [np.where(ended, x, y) for x, y in zip(first, after, strict=True)]
    return _joined(by_draw), _joined(by_move)


def _unseen_draw(model: _Model, twins: _Twins, leaf: int, drawn: np.ndarray) -> bool:
    """Whether changing a `drawn` [N, entries] value can leave the observation as is.

    Each trial copies one entry of the leaf from a state's twin. The trials are spread
    evenly over the entries.
    """
    rows, entries = np.nonzero(drawn)
    random = np.random.default_rng(0)
    turns = random.random(len(rows)) * drawn.sum(0)[entries]
    most = min(_MOST_TRIALS, _MOST_NUMBERS // sum(x.shape[1] for x in twins.one))
    chosen = np.argsort(turns)[: max(min(4 * drawn.shape[1], most), _FEWEST_TRIALS)]
    rows, entries = rows[chosen], entries[chosen]
    states, changed = _rows(twins.one, rows), _rows(twins.one, rows)
    changed[leaf][np.arange(len(rows)), entries] = twins.other[leaf][rows, entries]
    return bool(model.looks_alike(states, changed).any())


def _check(simulator: Simulator, episodes: int, steps: int) -> None:
    model, name = _Model(simulator, episodes), simulator.name
    by_draw, by_move = _play(simulator, model, steps)
    states, redrawn = by_draw.one, model.redraw(by_draw.one)
    if simulator.rules.redraw and not model.looks_alike(states, redrawn).all():
        refuse(name, "its `redraw` changes what the observation shows.")
    alike = model.looks_alike(*by_move) if len(by_move.one[0]) else np.zeros(0, bool)
    for leaf, (path, _) in enumerate(nests.flatten_with_paths(simulator.state_spec)):
        where = nests.path_name("state", path)
        stays = ~_differ(_Twins(states, redrawn), leaf).any(0)
        drawn, moved = (stays & _differ(x, leaf) for x in (by_draw, by_move))
        if drawn.any() and _unseen_draw(model, by_draw, leaf, drawn):
            refuse(
                name,
                f"{where} holds a random draw that the observation does not show, and "
                "a search would foresee it. Write redraw(state, seed), which resamples "
                f"such draws. {_ADVICE}",
            )
        if moved[alike].any():
            refuse(
                name,
                f"{where} holds a move that is hidden from the other player, and a "
                f"search would read it. {_ADVICE}",
            )


def _differ(twins: _Twins, leaf: int) -> np.ndarray:
    one, other = twins.one[leaf], twins.other[leaf]
    return (one != other) & (one == one)  # NaN may pad a state.


def require_none(
    env: Environment, simulator: Simulator, observe: Callable[[Nest], Nest]
) -> None:
    """Refuses a task whose state has a draw or a move that `observe` does not show.

    What the task's `redraw` replaces is not counted.
    """
    sighted = copy.copy(simulator)
    sighted.rules = simulator.rules._replace(observe=observe)
    with tf.init_scope():
        if not tf.executing_eagerly():
            refuse(
                simulator.name,
                "in a tf.Graph it cannot be checked for hidden draws. If it has none, "
                "set hides_information = False.",
            )
        episodes = min(max(env.num_envs, _FEWEST_EPISODES), _MOST_EPISODES)
        _check(sighted, episodes, min(_STEPS, env.max_episode_steps or _STEPS))
