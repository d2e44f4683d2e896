"""SARSA with an actor that follows the critics' action gradient."""

import dataclasses
from typing import Any, ClassVar

import gin
import tensorflow as tf

from sestet import ops, utils
from sestet.agents.off_policy import Steps
from sestet.agents.q_actor_critic import QActorCritic
from sestet.agents.schedules import Schedule, scheduled
from sestet.agents.temperatures import EntropySettings, Temperatures
from sestet.networks.trunk import State
from sestet.utils import nests
from sestet.utils.checks import require
from sestet.utils.errors import SestetError
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed

_FREE_MEAN = 2.5  # Its tanh is 0.987.
_SATURATION_COST = 0.05


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SARSA(QActorCritic):
    """TD(lambda) critics and a dq/da actor, for continuous actions.

    With `replay=None` it learns once from each fresh rollout. The entropy of a
    stochastic actor enters the actor's loss only, so Q is the plain return.

    Attributes:
        trace_decay: Lambda, over the rows of a window.
        dqda_clipping: The limit on each element of dq/da, or None.
        deterministic: Whether the actor is deterministic, and explores by adding
            Ornstein-Uhlenbeck noise.
        noise_stddev: That noise's step, with the bounds scaled to [-1, 1].
        noise_damping: The fraction of the noise that fades in each step.
        entropy: The entropy target of a stochastic actor.
    """

    sequence_length: int | None = 4
    trace_decay: float = 0.5
    dqda_clipping: float | None = None
    deterministic: bool = False
    noise_stddev: Schedule = 0.2
    noise_damping: float = 0.15
    entropy: EntropySettings = dataclasses.field(default_factory=EntropySettings)

    _REPLAY_IS_OPTIONAL: ClassVar[bool] = True

    def _check_settings(self) -> None:
        if self._codec.discrete:
            leaf = self._codec.discrete[0]
            raise SestetError(
                "SARSA needs continuous actions, but "
                f"{nests.path_name('action', leaf.path)} is {leaf.spec}. "
                "SAC and PPO serve this space."
            )
        super()._check_settings()
        require(self, "fraction", "trace_decay", "noise_damping")
        require(self, "positive", "dqda_clipping", optional=True)
        require(self, "flag", "deterministic")
        self._require_instance("entropy", EntropySettings)
        require(self, "schedule", "noise_stddev")
        if self.n_step != 1:
            self._refuse("n_step", "1, since trace_decay sets how far returns reach")

    def _build(self, features: tf.Tensor) -> None:
        super()._build(features)
        self._temperatures = Temperatures(self._codec, self.entropy)
        learned = [] if self.deterministic else self._temperatures.multipliers.values()
        self._build_learner(
            [self._actor, self._critics], list(learned), self.entropy.learning_rate
        )
        self._build_targets(critics=self._critics)

    def initial_state(self, batch_size: Any) -> State:
        state = super().initial_state(batch_size)
        if self.deterministic:
            state["noise"] = tf.zeros([batch_size, self._codec.continuous_size])
        return state

    def _act(
        self, observation: Nest, state: State, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, State]:
        if greedy or not self.deterministic:
            return super()._act(observation, state, seed, greedy)
        features, state = self._trunk(observation, state)
        _, vector = self._draw(self._actor(features, observation), seed, greedy=True)
        noise = ops.add_ornstein_uhlenbeck_noise(
            seed,
            tf.zeros_like(vector),
            state["noise"],
            self.noise_damping,
            scheduled(self.noise_stddev, self.steps),
        )
        action = self._codec.decode(self._codec.from_parts(vector + noise, None))
        return action, (), self._trunk.record({**state, "noise": noise}, action)

    def _loss(self, steps: Steps, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        start_seed, end_seed = utils.split_seed(seed)

        policy = self._actor(steps.end.features, None)
        _, vector = self._draw(policy, end_seed, self.deterministic)
        next_values = self._target_values(steps.end.target_features, vector)[:, 0]
        reward, discount, next_values = nests.split_time(
            (steps.reward, steps.discount, next_values),
            *nests.shape_of(steps.continues),
        )
        targets = ops.lambda_returns(
            reward, discount, next_values, self.trace_decay, continues_t=steps.continues
        )
        losses, errors, metrics = self._critic_loss(steps, nests.merge_time(targets))

        policy = self._actor(steps.start.features, None)
        sample, vector = self._draw(policy, start_seed, self.deterministic)
        losses += self._follow_critics(
            steps.start.features, vector, dqda_clipping=self.dqda_clipping
        )[0]
        if self.deterministic:
            # For a stochastic actor, the entropy after squashing does this job.
            losses += _SATURATION_COST * self._overshoot(policy, _FREE_MEAN)
            return losses, errors, metrics
        entropies = {"continuous": -self._head.continuous_log_prob(policy, sample)}
        target = self.entropy.continuous_target * self._codec.continuous_size
        dual_losses, more = self._temperatures.loss(entropies, {"continuous": target})
        losses += self._overshoot(policy)
        losses += dual_losses - self._temperatures.bonus(entropies)
        return losses, errors, metrics | more
