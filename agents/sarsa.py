"""SARSA with an actor that follows the critics' action gradient."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import DataRequest, ReplayAgent, ReplaySettings
from sestet.utils import Metrics, Nest, Seed, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SARSA(ReplayAgent):
    """TD(lambda) critics and a dq/da actor, for continuous actions.

    With `replay=None` it learns once from each fresh rollout. The entropy of a
    stochastic actor enters the actor's loss only, so Q is the plain return.

    Attributes:
        target_rate: The tau of Polyak averaging; 1 copies the online networks.
        target_period: The number of updates between two updates of the target networks.
        actor: Hidden layers for the actor; the agent adds the distribution head.
        num_critics: The number of critics. Targets use the smallest value.
        trace_decay: The lambda of TD(lambda), within a window.
        dqda_clipping: The limit on each element of dq/da, or None.
        deterministic: Whether the actor is deterministic, and explores by adding
            Ornstein-Uhlenbeck noise.
        noise_stddev: The standard deviation of a noise step, for actions in [-1, 1].
        noise_damping: The fraction of the noise that fades in each step.
        entropy: The entropy target of a stochastic actor.
    """

    takes_privileged = True

    replay: ReplaySettings | None = dataclasses.field(  # type: ignore[assignment]
        default_factory=ReplaySettings
    )
    sequence_length: settings.Size | None = 4
    target_rate: settings.Fraction = 0.005
    target_period: settings.Count = 1
    actor: settings.Network | None = None
    num_critics: settings.Size = 2
    trace_decay: settings.Fraction = 0.5
    dqda_clipping: settings.Limit | None = None
    deterministic: settings.Flag = False
    noise_stddev: settings.Schedule = 0.2
    noise_damping: settings.Fraction = 0.15
    entropy: blocks.EntropySettings = dataclasses.field(
        default_factory=blocks.EntropySettings
    )

    def build(self) -> None:
        self.codec.require("continuous", self)
        if self.n_step != 1:
            settings.refuse(
                self, "n_step", "1, since trace_decay sets how far returns reach"
            )
        super().build()
        if not self.replay:
            self.windows = dataclasses.replace(self.windows, burn_in=0)
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic = self.critic or self.default_critic()
        self.policy = networks.Policy(
            self.trunk, actor, "squashed_normal", state_dependent_scale=True
        )
        self.critics = networks.Critics(self.value_trunk, critic, self.num_critics)
        if not self.deterministic:
            self.temperature = blocks.Temperature(self.codec, self.entropy)
        self.learner = self.make_optimizer()
        self.target = blocks.Target(trunk=self.value_trunk, critics=self.critics)

    @property
    def data_request(self) -> DataRequest:
        rows = self.windows.rows if self.replay else self.rollout_length
        return self.request(window_length=rows, replay=self.replay)

    def expect_demonstrations(self) -> blocks.Imitation | None:
        if self.replay:
            return super().expect_demonstrations()
        return blocks.Imitation.cloning(
            self.learner,
            self.trunk,
            self.policy,
            lambda: blocks.scheduled(self.imitation_weight, self.steps),
        )

    def initial_state(self, batch_size: Any) -> Nest:
        state = super().initial_state(batch_size)
        if self.deterministic:
            state["noise"] = tf.zeros([batch_size, self.codec.continuous_size])
        return state

    def act(
        self, observation: Nest, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest, Nest]:
        if greedy or not self.deterministic:
            return super().act(observation, state, seed, greedy)
        features, state = self.trunk(*self.check_step(observation, state))
        _, vector = self.policy.draw(self.policy(features), seed, greedy=True)
        noise = ops.add_ornstein_uhlenbeck_noise(
            seed,
            tf.zeros_like(vector),
            state["noise"],
            self.noise_damping,
            blocks.scheduled(self.noise_stddev, self.steps),
        )
        action = self.codec.decode(self.codec.from_parts(vector + noise, None))
        return action, (), self.trunk.record({**state, "noise": noise}, action)

    def log_prob(self, observation: Nest, state: Nest, action: Nest) -> tf.Tensor:
        if not self.deterministic:
            return super().log_prob(observation, state, action)
        features, state = self.trunk(*self.check_step(observation, state))
        _, vector = self.policy.draw(self.policy(features), 0, greedy=True)
        vector += (1 - self.noise_damping) * state["noise"]
        stddev = blocks.scheduled(self.noise_stddev, self.steps)
        action = utils.conform(action, self.action_spec, 1, "action")
        return blocks.noisy_log_prob(self.codec, vector, stddev, action)

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        return self.policy.act(features, observation, seed, greedy), ()

    def policy_head(self) -> networks.Policy | None:
        return None if self.deterministic else self.policy

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        metrics, errors = self.learner.minimize(lambda: self.loss(steps, seed), seed)
        self.target.follow(self.target_rate, self.target_period)
        return metrics, errors

    def loss(
        self, steps: blocks.Steps, seed: Seed
    ) -> tuple[tf.Tensor, Metrics, tf.Tensor]:
        """The loss, metrics, and each transition's error [N] for the priorities."""
        start_seed, end_seed = utils.split_seed(seed)
        features = steps.features(self.value_trunk, training=True)

        policy = self.policy(steps.next_features(self.trunk))
        _, vector = self.policy.draw(policy, end_seed, self.deterministic)
        next_values = self.target.critics.lowest(
            steps.next_features(self.target.trunk), vector
        )
        reward, discount, next_values = nests.split_time(
            (steps.reward, steps.discount, next_values[:, 0]),
            *nests.shape_of(steps.continues),
        )
        targets = ops.lambda_returns(
            reward, discount, next_values, self.trace_decay, continues_t=steps.continues
        )
        losses, errors, metrics = self.critics.td_loss(
            features, steps.action, nests.merge_time(targets)
        )

        policy = self.policy(self.actor_features(steps, features), training=True)
        if self.deterministic:
            _, vector = self.policy.draw(policy, start_seed, greedy=True)
            losses += self.policy.saturation(policy)
        else:
            now = self.temperature.draw(
                self.policy, policy, start_seed, steps.observation
            )
            losses += self.policy.overshoot(policy) + now.temperature_loss - now.bonus
            vector, metrics = now.vector, metrics | now.metrics
        losses += self.critics.ascent_loss(features, vector, 1.0, self.dqda_clipping)[0]
        return steps.mean(losses), metrics, errors
