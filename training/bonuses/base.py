"""The interface for exploration bonuses, which a trainer adds to a task's rewards."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.utils import seeds
from sestet.utils.errors import SestetError
from sestet.utils.seeds import Seed
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition


class Bonus(tf.Module):
    """An exploration bonus: an extra reward that logged returns do not include.

    A subclass writes `reward`, and any of the other methods. All but `build` are traced
    and compiled with the agent's update. Its variables are saved with the run.
    """

    def build(self, agent: Agent, num_envs: int) -> None:
        """Creates all variables. A trainer calls this once, before anything else."""

    def observe(self, rollout: Transition) -> None:
        """Sees each fresh rollout [T, num_envs] once, before learning from it."""

    def reward(self, batch: Transition) -> tf.Tensor:
        """The bonus [T, B] to add to a batch's rewards, when the agent learns.

        With a replay buffer, it is recomputed for each sample, so it is never stale.
        """
        raise SestetError(f"{type(self).__name__} must define `reward`.")

    def update(self, batch: Transition, seed: Seed) -> Metrics:
        """Learns from the same batch, after `reward`; returns metrics to log."""
        return {}


class FunctionBonus(Bonus):
    def __init__(self, function: Callable[[Transition], tf.Tensor]) -> None:
        super().__init__()
        self.function = function

    def reward(self, batch: Transition) -> tf.Tensor:
        return self.function(batch)


def as_bonus(given: Any) -> Bonus | None:
    """`Trainer.bonus` as a `Bonus`, wrapping a plain function; None stays None."""
    if given is None or isinstance(given, Bonus):
        return given
    if isinstance(given, type) or not callable(given):
        raise SestetError(
            "Trainer.bonus must be a training.Bonus, such as RND() (in gin, @RND()), "
            f"or a function of a batch; got {given!r}."
        )
    return FunctionBonus(given)


def add_to(batch: Transition, bonus: Bonus, seed: Seed) -> tuple[Transition, Metrics]:
    """Adds the bonus to a batch's rewards, and updates it. Also returns metrics."""
    extra = tf.stop_gradient(tf.cast(bonus.reward(batch), tf.float32))
    if not extra.shape.is_compatible_with(batch.reward.shape):
        raise SestetError(
            "Trainer.bonus must give a reward for each transition, "
            f"{batch.reward.shape}; got the shape {extra.shape}."
        )
    metrics = bonus.update(batch, seeds.fold_seed(seed, -2)) or {}
    metrics = {f"bonus_{name}": value for name, value in metrics.items()}
    metrics["bonus"] = tf.reduce_mean(extra)
    return batch._replace(reward=batch.reward + extra), metrics
