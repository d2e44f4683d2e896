"""Conservative Q-learning (Kumar et al., 2020), for any kind of action."""

import dataclasses
import math

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import ReplayAgent
from sestet.utils import Metrics, Seed, nests, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CQL(ReplayAgent):
    """Conservative Q-learning: offline RL that penalises Q-values of unseen actions.

    The penalty lowers all Q-values and raises the logged action's. It is added to
    double DQN for discrete actions, and otherwise to SAC with no entropy in its
    targets.

    Attributes:
        target_rate: The tau of Polyak averaging; 1 copies the online networks.
        target_period: The number of updates between two updates of the target networks.
        conservative_weight: The weight of the penalty.
        num_samples: The number of continuous actions that the penalty samples from the
            policy. It samples as many again uniformly.
        epsilon: For discrete actions, the probability of a uniformly random action.
    """

    takes_privileged = True

    target_rate: settings.Fraction = 0.005
    target_period: settings.Count = 1
    normalize_rewards: settings.Flag = True
    actor: settings.Network | None = None
    num_critics: settings.Size = 2
    entropy: blocks.EntropySettings = dataclasses.field(
        default_factory=blocks.EntropySettings
    )
    conservative_weight: settings.NonNegative = 0.5
    num_samples: settings.Size = 4
    epsilon: settings.Chance = 0.05

    def build(self) -> None:
        super().build()
        actor = self.actor or networks.MLP(self.hidden_sizes)
        critic = self.critic or self.default_critic()
        has_actor = bool(self.codec.continuous)
        if has_actor:
            self.policy = networks.Policy(
                self.trunk, actor, "squashed_normal", state_dependent_scale=True
            )
            self.temperature = blocks.Temperature(self.codec, self.entropy)
        elif self.has_privileged:
            self.refuse_privileged(
                "with discrete actions, its critics choose the actions"
            )
        self.critics = networks.Critics(
            self.value_trunk, critic, self.num_critics, dueling=not has_actor
        )
        self.learner = self.make_optimizer()
        self.target = blocks.Target(trunk=self.value_trunk, critics=self.critics)

    def policy_head(self) -> networks.Policy | blocks.EpsilonGreedy:
        if self.codec.continuous:
            return self.policy
        values = self.critics.lowest
        return blocks.EpsilonGreedy(self.codec, values, self.epsilon, self.steps)

    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        target_seed, penalty_seed, actor_seed = utils.split_seed(seed, 3)
        targets = steps.reward + steps.discount * self._next_values(steps, target_seed)
        code = self.codec.encode(steps.action)

        def loss() -> tuple[tf.Tensor, Metrics, tf.Tensor]:
            features = steps.features(self.value_trunk, training=True)
            values = self.critics(features, self.codec.vector(code), training=True)
            taken = self.critics.chosen(values, code)
            losses, errors, metrics = self.critics.squared_loss(taken, targets)
            if self.codec.continuous:
                seen = self.actor_features(steps, features)
                values = self._sampled_values(seen, features, penalty_seed)
                actor_losses, more = self.temperature.actor_loss(
                    self.policy,
                    self.critics,
                    features,
                    steps.observation,
                    actor_seed,
                    actor_features=seen,
                )
                losses, metrics = losses + actor_losses, metrics | more
            values = self.codec.masked(values, steps.observation)
            penalties = tf.reduce_sum(tf.reduce_logsumexp(values, -1) - taken, 0)
            metrics["conservative_loss"] = tf.reduce_mean(penalties)
            losses += self.conservative_weight * penalties
            return steps.mean(losses), metrics, errors

        metrics, errors = self.learner.minimize(loss, seed)
        self.target.follow(self.target_rate, self.target_period)
        return metrics, errors

    def _next_values(self, steps: blocks.Steps, seed: Seed) -> tf.Tensor:
        """The target critics' values [N] of the agent's next action."""
        features, after = steps.next_features(self.trunk), steps.next_observation
        if self.codec.continuous:
            policy = self.policy(features, after)
            draw = self.temperature.draw(self.policy, policy, seed, after)
            vector, probs = draw.vector, draw.probabilities
        else:
            values = self.codec.masked(self.critics.lowest(features), after)
            vector, probs = None, ops.greedy().probs(values)
        features = steps.next_features(self.target.trunk)
        return tf.reduce_sum(probs * self.target.critics.lowest(features, vector), -1)

    def _sampled_values(
        self, seen: tf.Tensor, features: tf.Tensor, seed: Seed
    ) -> tf.Tensor:
        """[critics, N, J]: log of the integral of exp(Q) over the continuous action.

        It is estimated by importance sampling, with samples from the policy and from a
        uniform distribution. `seen` are the policy's features, and `features` the
        critics'.
        """
        count, size = self.num_samples, self.codec.continuous_size
        policy_seed, uniform_seed = utils.split_seed(seed)
        many = tf.tile(features, [count, 1])
        policy = self.policy(tf.stop_gradient(tf.tile(seen, [count, 1])))
        sample, drawn = self.policy.draw(policy, policy_seed)
        densities = self.policy.head.continuous_log_prob(policy, sample)
        uniform = utils.random_uniform(uniform_seed, nests.shape_of(drawn), -1.0, 1.0)
        flat = tf.zeros_like(densities) - size * math.log(2.0)
        vectors, densities = nests.stop_gradient(
            (
                tf.concat([drawn, self.codec.clip(uniform)], 0),
                tf.concat([densities, flat], 0),
            )
        )
        values = self.critics(tf.tile(many, [2, 1]), vectors) - densities[:, None]
        values = tf.reshape(values, [self.num_critics, 2 * count, -1, values.shape[-1]])
        return tf.reduce_logsumexp(values, 1) - math.log(2 * count)
