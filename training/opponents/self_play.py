"""Self-play: against the current policy, and against a pool of earlier ones."""

import dataclasses
from collections.abc import Mapping

import gin
import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.roster import Roster
from sestet.training.collecting import lineup
from sestet.training.collecting.collection import Behaviour
from sestet.training.opponents import sides
from sestet.training.opponents.frozen import PolicyCopy
from sestet.utils import memory, seeds, settings
from sestet.utils.nests import Nest
from sestet.utils.variables import checkpoint_names, storage


@gin.configurable(module="sestet.training")
@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfPlay:
    """The opponents that an agent plays while it trains on a zero-sum game.

    Attributes:
        pool_share: The share of games in which the agent takes one side, and a frozen
            policy from the pool the others. In the rest, the agent takes every seat.
            With 0, there is no pool.
        pool_size: How many frozen policies are kept. A new one replaces the oldest.
        freeze_every: Environment steps between additions of the policy to the pool.
        swap_every: Environment steps between draws of a new opponent from the pool.
    """

    pool_share: settings.Fraction = 0.5
    pool_size: settings.Size = 10
    freeze_every: settings.Count = 20_000
    swap_every: settings.Count = 4_000

    def __post_init__(self) -> None:
        settings.check(self)


class Pool:
    """The frozen policies of a run. One of them at a time is the opponent.

    All games share that opponent, so the pool's size costs memory and no time.
    """

    def __init__(
        self, options: SelfPlay, agents: Mapping[str, Agent], seed: seeds.Seed
    ) -> None:
        self._options, self._seed = options, np.asarray(seed).astype(np.uint32).tolist()
        self._periods = options.freeze_every, options.swap_every
        self._copies = {team: PolicyCopy(agent) for team, agent in agents.items()}
        self._playing = checkpoint_names.everything(self._copies)
        size = sum(
            x.shape.num_elements() * x.dtype.size for x in self._playing.values()
        )
        memory.require(
            options.pool_size * size,
            f"A pool of {options.pool_size:,} policies",
            "Lower SelfPlay.pool_size.",
        )
        self._kept = [
            {name: storage.copy_of(x) for name, x in self._playing.items()}
            for _ in range(options.pool_size)
        ]
        self._frozen = tf.Variable(0, trainable=False, dtype=tf.int64)

    def checkpoint_slots(
        self, name_of: checkpoint_names.NameOf
    ) -> dict[str, tf.Variable]:
        groups = {str(place): kept for place, kept in enumerate(self._kept)}
        groups["playing"] = self._playing
        slots = {f"{x}/{k}": v for x, group in groups.items() for k, v in group.items()}
        return slots | {"frozen": self._frozen}

    def against(self, roster: Roster, present: Behaviour) -> Behaviour:
        """The joint behaviour in which the opponent takes some of `present`'s seats."""
        count, share = len(sides.sides_of(roster)), self._options.pool_share

        def choose_side(size: int, seed: tf.Tensor) -> tf.Tensor:
            chance, side = seeds.split_seed(seed)
            meets_pool = seeds.random_uniform(chance, [size]) < share
            return tf.where(
                meets_pool, seeds.random_integers(side, [size], count), count
            )

        teams = {team: _drawing(copy) for team, copy in self._copies.items()}
        earlier = lineup.joint_behaviour(roster, teams)
        return sides.versus(roster, present, earlier, choose_side)

    def begin(self) -> None:
        """Starts a new run's pool with the agent's first policy."""
        self._frozen.assign(0)
        self._freeze()

    def steps_left(self, step: int) -> int:
        """How far the run may go from `step` before it must call `renew`."""
        return min(period - step % period for period in self._periods)

    def renew(self, before: int, step: int) -> None:
        """Does what has become due between two steps of the run."""
        freezes, swaps = (step // x > before // x for x in self._periods)
        if freezes:
            self._freeze()
        if freezes or swaps:
            filled = min(int(self._frozen.numpy()), len(self._kept))
            drawn = np.random.default_rng([*self._seed, step]).integers(filled)
            _assign(self._playing, self._kept[drawn])

    def _freeze(self) -> None:
        for copy in self._copies.values():
            copy.refresh()
        _assign(self._kept[int(self._frozen.numpy()) % len(self._kept)], self._playing)
        self._frozen.assign_add(1)


def _assign(targets: dict[str, tf.Variable], sources: dict[str, tf.Variable]) -> None:
    for name, target in targets.items():
        target.assign(sources[name], read_value=False)


def _drawing(policy: PolicyCopy) -> Behaviour:
    def act(observation: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
        action, state = policy.sample(observation, state, seed)
        return action, (), state

    return Behaviour(policy.initial_state, policy.reset_state, act)
