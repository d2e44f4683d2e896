"""The actor-critic that PPO, A2C, IMPALA and V-MPO train from fresh rollouts."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import sonnet as snt
import tensorflow as tf

from sestet import networks, ops, utils
from sestet.agents.base import DataRequest, UpdateResult
from sestet.agents.network_agent import NetworkAgent
from sestet.agents.schedules import Schedule, scheduled
from sestet.networks import heads
from sestet.networks.actions import ActionCodec
from sestet.networks.mlp import Network
from sestet.networks.normalizers import ReturnScale
from sestet.networks.trunk import State, Trunk
from sestet.utils import distribution_specs, nests
from sestet.utils.checks import require
from sestet.utils.errors import SestetError
from sestet.utils.loops import Metrics
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.transition import Transition, follows_on


class SeparateHeads(snt.Module):
    """An actor and a critic that share only the trunk."""

    def __init__(self, actor: Network, head: Network, critic: Network) -> None:
        super().__init__()
        self._actor, self._head = actor, head
        self._critic = networks.ValueHead(critic)

    def policy(self, features: tf.Tensor, observation: Nest) -> Nest:
        return self._head(self._actor(features), observation)

    def value(self, features: tf.Tensor) -> tf.Tensor:
        return self._critic(features)


class JointHead(snt.Module):
    """The same two methods from a `PolicyBaselineHead`."""

    def __init__(self, head: Any, codec: ActionCodec) -> None:
        super().__init__()
        values = sum(int(leaf.counts.sum()) for leaf in codec.discrete)
        if codec.continuous or head.num_actions != values:
            raise SestetError(
                f"head has {head.num_actions} logits, but the actions have "
                f"{values} discrete values and "
                f"{codec.continuous_size} continuous dimensions. A PolicyBaselineHead "
                "serves discrete actions only; use actor and critic for others."
            )
        self._head, self._codec = head, codec

    def policy(self, features: tf.Tensor, observation: Nest) -> Nest:
        logits = self._head((features, None), seed=0).policy
        return heads.categorical_policy(self._codec, logits, observation)

    def value(self, features: tf.Tensor) -> tf.Tensor:
        return self._head((features, None), seed=0).baseline


class Rollout(NamedTuple):
    """A batch [T, B] with scaled rewards, the state before it, and per-row data."""

    batch: Transition
    state: State
    weights: tf.Tensor
    advantages: Nest = ()
    returns: Nest = ()
    values: Nest = ()


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class OnPolicyAgent(NetworkAgent):
    """Settings of the on-policy agents, beyond those of all agents.

    Attributes:
        actor: Hidden layers for the actor; the agent adds the distribution head.
        head: A `PolicyBaselineHead`, in place of `actor` and `critic`.
        distribution: For continuous actions: "normal", "squashed_normal" or "beta".
        initial_scale: A normal's first standard deviation; half the range is 1.
        trace_decay: Lambda, of GAE or V-trace.
        entropy_cost: The weight of the entropy bonus; may be a schedule.
        value_cost: The weight of the critic's mean squared error.
        normalize_rewards: Whether to divide rewards by the returns' running scale.
    """

    rollout_length: int = 128
    max_gradient_norm: float | None = 0.5
    actor: Network | None = None
    head: networks.PolicyBaselineHead | None = None
    distribution: str = "normal"
    initial_scale: float = 1.0
    trace_decay: float = 0.95
    entropy_cost: Schedule = 0.0
    value_cost: float = 0.5
    normalize_rewards: bool = True

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self, "positive", "initial_scale")
        require(self, "fraction", "trace_decay")
        require(self, "schedule", "entropy_cost")
        require(self, "non-negative", "value_cost")
        require(self, "flag", "normalize_rewards")
        self._require_modules("actor")
        if self.head is not None:
            self._require_instance("head", networks.PolicyBaselineHead)
        if self.head is not None and (self.actor or self.critic) is not None:
            self._refuse("head", "None when actor or critic is given")

    def _build(self, features: tf.Tensor) -> None:
        self._sampler = networks.DistributionHead(
            self.action_spec, self.distribution, self.initial_scale
        )
        self._heads: Any
        if self.head is None:
            actor = self.actor or networks.MLP(self.hidden_sizes, tf.tanh)
            critic = self.critic or networks.MLP(self.hidden_sizes, tf.tanh)
            self._heads = SeparateHeads(actor, self._sampler, critic)
        else:
            self._heads = JointHead(self.head, self._codec)
        self._return_scale = ReturnScale()
        self._heads.value(features)
        policy = self._heads.policy(features, None)
        self._policy_spec = tf.nest.map_structure(
            distribution_specs.DistributionSpec, policy
        )
        self._extras_spec = {
            "sample": tf.nest.map_structure(
                lambda leaf: tf.TensorSpec(leaf.event_shape, leaf.dtype), policy
            ),
            "parameters": tf.nest.map_structure(
                lambda spec: spec.parameter_specs, self._policy_spec
            ),
        }
        self._build_training()

    def _build_training(self) -> None:
        self._build_learner([self._heads])

    @property
    def data_request(self) -> DataRequest:
        return DataRequest(
            rollout_length=self.rollout_length,
            window_length=self.rollout_length,
            extras_spec=self._extras_spec,
        )

    def _act(
        self, observation: Nest, state: State, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest, State]:
        return self._act_with(
            self._trunk, self._heads, observation, state, seed, greedy
        )

    def _act_with(
        self,
        trunk: Trunk,
        heads: Any,
        observation: Nest,
        state: State,
        seed: Seed,
        greedy: bool,
    ) -> tuple[Nest, Nest, State]:
        features, state = trunk(observation, state)
        policy = heads.policy(features, observation)
        sample = self._sampler.sample(policy, seed, greedy)
        action = self._sampler.to_action(sample)
        parameters = distribution_specs.distribution_parameters(policy)
        extras = {"sample": sample, "parameters": parameters}
        return action, extras, trunk.record(state, action)

    def _value(self, observation: Nest, state: State) -> tf.Tensor:
        features, _ = self._trunk(observation, state)
        return self._heads.value(features) * self._return_scale()

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self._conform(batch, weights, self._extras_spec)
        if self.normalize_rewards:
            self._return_scale.update(batch, self.discount, self.reducer)
            batch = batch._replace(reward=batch.reward / self._return_scale())
        rollout = Rollout(batch, state, tf.zeros_like(batch.reward) + weights)
        metrics = self._learn(rollout, seed)
        self._advance(batch.observation, tf.size(batch.reward))
        return UpdateResult(metrics)

    @abc.abstractmethod
    def _learn(self, rollout: Rollout, seed: Seed) -> Metrics:
        """Takes the gradient steps of one update."""

    def _evaluate(self, rollout: Rollout) -> tuple[Nest, tf.Tensor, State]:
        """The policy [T * B], the values [T, B], and the state after each row."""
        features, after = self._trunk.unroll(rollout.batch, rollout.state)
        features = nests.merge_time(features)
        policy = self._heads.policy(
            features, nests.merge_time(rollout.batch.observation)
        )
        return policy, self._in_rows(self._heads.value(features), rollout), after

    def _next_values(
        self, rollout: Rollout, values: tf.Tensor, after: State
    ) -> tf.Tensor:
        """The constant value [T, B] of each row's true next observation."""
        batch, width = rollout.batch, nests.shape_of(values)[1]

        def from_row(first: int) -> tf.Tensor:
            inputs = nests.index((batch.next_observation, after), slice(first, None))
            features, _ = self._trunk(*nests.merge_time(inputs))
            return tf.reshape(self._heads.value(features), [-1, width])

        if self.recurrent or "image" not in self._trunk.encoder.preprocessor.kinds:
            return tf.stop_gradient(from_row(0))
        # Images are dear to evaluate, and most are the next row's as well.
        next_values = tf.cond(
            tf.reduce_all(follows_on(batch) | batch.terminated[:-1]),
            lambda: tf.concat([values[1:], from_row(-1)], 0),
            lambda: from_row(0),
        )
        return tf.stop_gradient(tf.reshape(next_values, nests.shape_of(values)))

    @staticmethod
    def _in_rows(flat: tf.Tensor, rollout: Rollout) -> tf.Tensor:
        return nests.split_time(flat, *nests.shape_of(rollout.batch.reward))

    def _behaviour(self, rollout: Rollout) -> tuple[Nest, Nest]:
        """The distributions [T * B] that collected the rollout, and their samples."""
        extras = nests.merge_time(rollout.batch.extras)
        policy = distribution_specs.nested_distributions_from_specs(
            self._policy_spec, extras["parameters"]
        )
        return policy, extras["sample"]

    def _with_advantages(
        self, rollout: Rollout, values: tf.Tensor, after: State
    ) -> Rollout:
        """Adds generalised advantage estimates and lambda returns, as constants."""
        batch, values = rollout.batch, tf.stop_gradient(values)
        advantages = ops.generalized_advantage_estimation(
            batch.reward,
            batch.bootstrap_discount(self.discount),
            self.trace_decay,
            values,
            self._next_values(rollout, values, after),
            continues_t=batch.continues,
        )
        return rollout._replace(
            advantages=advantages, returns=advantages + values, values=values
        )

    def _standardized(self, advantages: tf.Tensor) -> tf.Tensor:
        """Mean 0 and deviation 1 over all workers; unchanged if all are equal."""
        mean = self.reducer.mean(tf.reduce_mean(advantages))
        variance = self.reducer.mean(tf.reduce_mean(tf.square(advantages - mean)))
        standard = (advantages - mean) * tf.math.rsqrt(variance + 1e-16)
        return tf.where(variance > 1e-12 * tf.square(mean), standard, advantages)

    def _policy_gradient_loss(
        self, policy: Nest, advantages: tf.Tensor, rollout: Rollout
    ) -> tf.Tensor:
        """The mean of -advantage * log-probability, over any nest of actions."""
        sample = nests.merge_time(rollout.batch.extras["sample"])
        log_probs = utils.compute_log_probability(policy, sample)
        factors = nests.merge_time(tf.stop_gradient(advantages) * rollout.weights)
        return -tf.reduce_mean(log_probs * factors)

    def _total_loss(
        self, policy_loss: tf.Tensor, errors: tf.Tensor, policy: Nest, rollout: Rollout
    ) -> tuple[tf.Tensor, Metrics]:
        """Adds the critic's squared `errors` [T, B] and the entropy bonus."""
        value_loss = tf.reduce_mean(errors * rollout.weights)
        entropy = self._sampler.entropy(policy)
        entropy = tf.reduce_mean(entropy * nests.merge_time(rollout.weights))
        loss = policy_loss + self.value_cost * value_loss
        if self.entropy_cost:
            loss -= scheduled(self.entropy_cost, self.steps) * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
        }

    def _step(self, loss_function: Callable[[], tuple[tf.Tensor, Metrics]]) -> Metrics:
        metrics, loss_metrics = self._minimize(loss_function)
        return metrics | loss_metrics
