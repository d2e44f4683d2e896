"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

import dataclasses

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import ReplayAgent
from sestet.utils import Metrics, Nest, Seed, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TD3(ReplayAgent):
    """Twin delayed DDPG: a deterministic actor that maximises its lowest critic.

    Attributes:
        target_rate: The tau of Polyak averaging, applied at each actor update.
        actor_period: Critic updates for each update of the actor and the targets.
        noise_stddev: Exploration's standard deviation, for actions in [-1, 1].
        target_noise: The standard deviation of the noise on the target's actions.
        target_noise_limit: The magnitude at which the target's noise is clipped.
        cloning_weight: For offline RL (Fujimoto and Gu, 2021): the weight of the
            squared distance to the logged action, with Q scaled to a magnitude of 1.
    """

    takes_privileged = True

    target_rate: settings.Fraction = 0.005
    actor: settings.Network | None = None
    num_critics: settings.Size = 2
    actor_period: settings.Count = 2
    noise_stddev: settings.Schedule = 0.1
    target_noise: settings.NonNegative = 0.2
    target_noise_limit: settings.NonNegative = 0.5
    cloning_weight: settings.NonNegative = 0.0

    def build(self) -> None:
        self.codec.require("continuous", self)
        super().build()
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic = self.critic or self.default_critic()
        self.policy = networks.Policy(self.trunk, actor, "squashed_normal")
        self.critics = networks.Critics(self.value_trunk, critic, self.num_critics)
        self.critic_learner = self.make_optimizer(self.value_trunk, self.critics)
        self.actor_learner = self.make_optimizer(self.actor_parts(self.policy))
        self.target = blocks.Target(
            trunk=self.trunk,
            value_trunk=self.value_trunk,
            policy=self.policy,
            critics=self.critics,
        )

    def choose(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        _, vector = self.policy.draw(self.policy(features), seed, greedy=True)
        if not greedy:
            # Until the first update, actions are uniformly random.
            anywhere = utils.random_uniform(seed, nests.shape_of(vector), -1.0, 1.0)
            stddev = blocks.scheduled(self.noise_stddev, self.steps)
            vector = ops.add_gaussian_noise(seed, vector, stddev)
            vector = tf.where(self.steps > 0, vector, anywhere)
        return self.codec.decode(self.codec.from_parts(vector, None)), ()

    def likelihood(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        _, vector = self.policy.draw(self.policy(features), 0, greedy=True)
        stddev = blocks.scheduled(self.noise_stddev, self.steps)
        return tf.where(
            self.steps > 0,
            blocks.noisy_log_prob(self.codec, vector, stddev, action),
            blocks.noisy_log_prob(self.codec, tf.zeros_like(vector), None, action),
        )

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        noise_seed, critic_seed, actor_seed = utils.split_seed(seed, 3)

        target, limit = self.target, self.target_noise_limit
        seen, after = steps.both_next_features(target.trunk, target.value_trunk)
        _, vector = self.policy.draw(target.policy(seen), seed, greedy=True)
        noise = utils.random_normal(noise_seed, nests.shape_of(vector))
        noise = tf.clip_by_value(self.target_noise * noise, -limit, limit)
        vector = self.codec.clip(vector + noise)
        next_values = target.critics.lowest(after, vector)[:, 0]
        targets = steps.reward + steps.discount * next_values

        def critic_loss() -> tuple[tf.Tensor, Metrics, tf.Tensor]:
            now = steps.features(self.value_trunk, training=True)
            losses, errors, metrics = self.critics.td_loss(now, steps.action, targets)
            return steps.mean(losses), metrics, errors

        def actor_loss() -> tuple[tf.Tensor, Metrics]:
            features = steps.features(self.value_trunk)
            policy = self.policy(self.actor_features(steps, features), training=True)
            _, vector = self.policy.draw(policy, seed, greedy=True)
            losses, values = self.critics.ascent_loss(features, vector)
            if self.cloning_weight:
                losses /= self.reducer.mean(tf.reduce_mean(tf.abs(values))) + 1e-6
                logged = self.codec.vector(self.codec.encode(steps.action))
                distances = tf.reduce_mean((vector - logged) ** 2, 1)
                losses += self.cloning_weight * distances
            return steps.mean(losses + self.policy.saturation(policy)), {}

        metrics, errors = self.critic_learner.minimize(critic_loss, critic_seed)
        due = tf.equal((self.target.updates + 1) % self.actor_period, 0)
        self.actor_learner.minimize(actor_loss, actor_seed, enabled=due)
        self.target.follow(self.target_rate, self.actor_period)
        return metrics, errors
