"""Hindsight experience replay (Andrychowicz et al., 2017), applied at sampling."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.agents.base import Hindsight
from sestet.utils import goals, nests, seeds
from sestet.utils.errors import SestetError
from sestet.utils.goals import ACHIEVED, DESIRED
from sestet.utils.nests import Nest
from sestet.utils.transition import Transition
from sestet.utils.variables import storage

# A few mismatches are allowed, since a goal that is stored with less precision can fall
# on the other side of a threshold.
_MOST_MISMATCHES = 0.01
_TOLERANCE = 1e-3


def _rules(settings: Hindsight, observation_spec: Nest, env: Any) -> goals.GoalRules:
    if not goals.has_goals(observation_spec):
        raise SestetError(
            f"Hindsight needs a dict observation with {ACHIEVED!r} and {DESIRED!r}, "
            f"two arrays of one shape; got {observation_spec}."
        )
    if settings.compute_reward is not None:
        return goals.tensor_rules(settings.compute_reward, settings.compute_terminated)
    rules = env and env.goal_rules()
    if not rules:
        lack = "no environment is given" if env is None else f"{env.name} has none"
        raise SestetError(
            "Hindsight needs the environment's compute_reward(achieved_goal, "
            f"desired_goal, info), and {lack}. You can set Hindsight.compute_reward "
            "instead."
        )
    return rules


class Relabeller(tf.Module):
    """Tracks where a replay buffer's episodes end, and relabels sampled goals.

    Time steps are counted from the first that the buffer ever had. A new goal comes
    from the same episode and never from before the window, so it cannot have been
    overwritten.

    Attributes:
        compiles: Whether `relabel` compiles with XLA.
    """

    def __init__(
        self,
        settings: Hindsight,
        observation_spec: Nest,
        env: Any,
        rows: int,
        width: int,
    ) -> None:
        super().__init__()
        self._outcome, self.compiles = _rules(settings, observation_spec, env)
        self._probability, self._rows, self._width = settings.probability, rows, width
        # The episode number of each time step, and the newest time step of each
        # episode.
        self._episodes, self._last_rows = (
            storage.variable(tf.zeros([rows * width], tf.int64)) for _ in range(2)
        )
        # How many stored rewards have been recomputed, and how many differed.
        self._compared = tf.Variable(tf.zeros([2], tf.int64), trainable=False)

    def check(self) -> None:
        """Raises an error if `compute_reward` does not give the stored rewards."""
        compared, different = self._compared.numpy()
        if different > _MOST_MISMATCHES * compared:
            raise SestetError(
                "Hindsight: compute_reward, given a step's own goals and an empty "
                f"info, differs from its reward in {different / compared:.0%} of "
                "steps, so relabelled rewards would be wrong. Compute the whole reward "
                "in compute_reward, including any change by a wrapper, and put "
                "anything else that it needs into achieved_goal."
            )

    def _compare(self, stored: tf.Tensor, again: tf.Tensor, judged: tf.Tensor) -> None:
        close = tf.abs(stored - again) <= _TOLERANCE * (1.0 + tf.abs(stored))
        counts = [tf.size(close, tf.int64), tf.math.count_nonzero(~close)]
        self._compared.assign_add(tf.stack(counts) * tf.cast(judged, tf.int64))
        if tf.executing_eagerly():
            self.check()

    def slots(self) -> dict[str, tf.Variable]:
        return {"episodes": self._episodes, "last_rows": self._last_rows}

    def _places(self, counts: tf.Tensor, envs: tf.Tensor) -> tf.Tensor:
        return tf.cast(counts % self._rows, tf.int32) * self._width + envs

    def add(self, rows: tf.Tensor, begins: tf.Tensor) -> None:
        """Records new time steps `rows` [T]; `begins` [T, width] flags new episodes."""
        envs = tf.range(self._width)
        before = tf.gather(self._episodes, self._places(rows[0] - 1, envs))
        episodes = before + tf.cumsum(tf.cast(begins, tf.int64))
        rows = rows[:, None] + tf.zeros_like(episodes)

        def at(counts: tf.Tensor, values: tf.Tensor) -> tf.IndexedSlices:
            places = self._places(counts, envs)
            return tf.IndexedSlices(*nests.merge_time((values, places)))

        self._episodes.scatter_update(at(rows, episodes))
        self._last_rows.scatter_max(at(episodes, rows))

    def relabel(
        self,
        batch: Transition,
        rows: tf.Tensor,
        envs: tf.Tensor,
        achieved_at: Callable[[tf.Tensor], tf.Tensor],
        seed: seeds.Seed,
    ) -> Transition:
        """The batch, with the goals of a fraction of its windows relabelled.

        Args:
            batch: Windows [T, B].
            rows: The count of each of their time steps, [T, B].
            envs: The environment of each window, [B].
            achieved_at: Maps places in the replay buffer to the goals achieved there.
            seed: The seed of the random draws.
        """
        length, count = nests.shape_of(rows)
        episodes = tf.gather(self._episodes, self._places(rows, envs))
        last = tf.gather(self._last_rows, self._places(episodes, envs))
        # A window may span episodes. Each episode in it gets its own new goal.
        earlier = tf.cast(episodes[None] < episodes[:, None], tf.int64)
        first = rows[0] + tf.reduce_sum(earlier, 1)
        share, chance = tf.unstack(seeds.random_uniform(seed, [2, count]))
        later = tf.cast(share, tf.float64) * tf.cast(last - first + 1, tf.float64)
        lender = first + tf.cast(later, tf.int64)
        own = batch.observation[DESIRED]
        goal = tf.cast(achieved_at(self._places(lender, envs)), own.dtype)

        # Evaluating the old goals too shows which terminations had other causes.
        achieved, old = (batch.next_observation[key] for key in (ACHIEVED, DESIRED))
        pairs = tf.concat([achieved, achieved], 0), tf.concat([goal, old], 0)
        reward, ends = nests.split_time(
            self._outcome(*nests.merge_time(pairs)), 2 * length, count
        )
        terminated = ends[:length] | (batch.terminated & ~ends[length:])
        judged = ~tf.reduce_all(tf.math.is_nan(reward))
        self._compare(batch.reward, reward[length:], judged)
        # Keep any rare or small part of the reward that the goals do not explain.
        reward = reward[:length] + (batch.reward - reward[length:])
        chosen = tf.broadcast_to(judged & (chance < self._probability), [length, count])
        goal, next_goal, reward, terminated, truncated = nests.select(
            chosen,
            (goal, goal, reward, terminated, batch.done & ~terminated),
            (own, old, batch.reward, batch.terminated, batch.truncated),
        )
        return batch._replace(
            observation={**batch.observation, DESIRED: goal},
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            next_observation={**batch.next_observation, DESIRED: next_goal},
        )
