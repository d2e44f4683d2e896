"""A policy and a state value that learn from fresh rollouts."""

import warnings
from typing import Any, NamedTuple

import sonnet as snt
import tensorflow as tf

from sestet import networks, ops, utils
from sestet.blocks import reducer_slot
from sestet.blocks.schedules import Schedule, scheduled
from sestet.networks.heads import distribution_heads, gsde
from sestet.networks.interop import calls
from sestet.networks.layers.normalizers import ReturnScale
from sestet.networks.trunk import State, Trunk
from sestet.utils import nests, settings, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition, follows_on
from sestet.utils.variables import modules


class Rollout(NamedTuple):
    """Fresh transitions [T, B], with the values that an update computes for each.

    Attributes:
        batch: The `Transition`s, with their rewards scaled as they are learned from.
        state: The policy state at the first time step.
        weights: A factor [T, B] on each transition's loss.
        advantages: [T, B]. `ActorCritic.advantages` fills in this and the next two.
        returns: The critic's targets [T, B].
        values: The critic's values [T, B] from before the update.
        cost_returns: With a `cost_limit`, the targets [T, B] of the cost's critic.
    """

    batch: Transition
    state: State
    weights: tf.Tensor
    advantages: Nest = ()
    returns: Nest = ()
    values: Nest = ()
    cost_returns: Nest = ()

    def standardized(self, reducer: utils.Reducer) -> "Rollout":
        """The rollout with advantages standardised over all workers, if they vary."""
        mean = reducer.mean(tf.reduce_mean(self.advantages))
        variance = reducer.mean(tf.reduce_mean(tf.square(self.advantages - mean)))
        standard = (self.advantages - mean) * tf.math.rsqrt(variance + 1e-37)
        differ = variance > 1e-12 * tf.square(mean)
        return self._replace(advantages=tf.where(differ, standard, self.advantages))

    def explained_variance(self) -> Metrics:
        """As a metric, the fraction of the returns' variance that values explain."""
        left, whole = map(
            tf.math.reduce_variance, (self.returns - self.values, self.returns)
        )
        return {"explained_variance": tf.math.divide_no_nan(whole - left, whole)}


class Outputs(NamedTuple):
    """The networks' outputs for a rollout.

    Attributes:
        features: The features [T * B, F] of the policy's trunk.
        policy: The action distributions [T * B].
        values: The critic's values [T, B].
        after: The policy state [T, B, ...] after each time step.
        value_features: The critic's features; without `privileged`, `features`.
    """

    features: tf.Tensor
    policy: Nest
    values: tf.Tensor
    after: State
    value_features: Nest = ()


class _Settings(NamedTuple):
    discount: float
    trace_decay: float
    entropy_cost: Schedule
    value_cost: float
    normalize_rewards: bool


def default_layers(agent: Any) -> networks.MLP:
    """The default hidden layers of an on-policy agent's actor or critic."""
    name = getattr(agent, "activation", None)  # An agent need not have this setting.
    if name not in (None, "tanh", "relu"):
        settings.refuse(agent, "activation", '"tanh", "relu" or None')
    return networks.MLP(agent.hidden_sizes, tf.nn.relu if name == "relu" else tf.tanh)


class _JointPolicy(networks.Policy):
    """The policy half of a `PolicyBaselineHead`."""

    def __call__(
        self, features: tf.Tensor, observation: Nest = None, training: bool = False
    ) -> Nest:
        logits = self._torso((features, None), seed=0).policy
        return distribution_heads.categorical_policy(self._codec, logits, observation)

    def baseline(self, features: tf.Tensor) -> tf.Tensor:
        return self._torso((features, None), seed=0).baseline


class ActorCritic(modules.HasReferences, snt.Module):
    """The heads of an on-policy agent, and the loss terms that such agents share.

    The trunk and the policy always run in inference mode, so that learning sees what
    acting saw and the first importance ratio is 1. The critic learns in training mode.

    Args:
        agent: Gives its trunks, steps and reducer, and the settings that
            `agents.ActorCriticAgent` declares.
        noise_period: If given, the distribution may be "state_dependent".

    Attributes:
        policy: The `networks.Policy`.
        extras_spec: The specs of the extras that `act` returns.
    """

    __slots__ = ("_settings", "_steps", "_trunk", "_value_trunk")

    def __init__(self, agent: Any, noise_period: int | None = None) -> None:
        super().__init__()
        trunk, example = agent.trunk, tf.zeros([1, agent.trunk.size])
        self._trunk, self._return_scale = trunk, ReturnScale()
        self._value_trunk = getattr(agent, "value_trunk", trunk)
        self._steps, self._workers = agent.steps, reducer_slot.slot_of(agent)
        self._settings = _Settings(*(getattr(agent, x) for x in _Settings._fields))
        holds_noise = agent.distribution == gsde.NAME
        if holds_noise and (noise_period is None or agent.head is not None):
            raise SestetError(
                f"{type(agent).__name__} cannot have the distribution "
                f"{gsde.NAME!r}. PPO and A2C can, for continuous actions."
            )
        if agent.head is None:
            actor, critic = (
                given or default_layers(agent) for given in (agent.actor, agent.critic)
            )
            self._critic: Any = networks.ValueHead(critic)
            self._value(tf.zeros([1, self._value_trunk.size]))
            self.policy: Any = networks.Policy(
                trunk,
                actor,
                "normal" if holds_noise else agent.distribution,
                agent.initial_scale,
                noise_period=noise_period if holds_noise else None,
            )
        else:
            if self._value_trunk is not trunk:
                agent.refuse_privileged(
                    "its `head` computes the policy and the value from the same input"
                )
            _require_joint(agent.head, trunk, agent.actor or agent.critic)
            self._critic, self.policy = None, _JointPolicy(trunk, agent.head)
        _require_steady([trunk, self.policy])
        extras = self.act(example, None, 0, greedy=True)[1]
        self.extras_spec = specs.specs_of(extras)

    def take_setting(self, name: str, value: Any) -> None:
        """Applies a setting that was assigned to the agent after it was built."""
        if name in _Settings._fields:
            self._settings = self._settings._replace(**{name: value})

    def act(
        self,
        features: tf.Tensor,
        observation: Nest,
        seed: Seed,
        greedy: bool,
        policy: Any = None,
    ) -> tuple[Nest, Nest]:
        """An action and its extras, from the heads' policy or a given copy of it."""
        distributions, sample = (policy or self.policy).explore(
            features, observation, seed, greedy
        )
        extras = {
            "sample": sample,
            "parameters": utils.distribution_parameters(distributions),
        }
        return self.policy.head.to_action(sample), extras

    def _value(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self._critic is None:
            return self.policy.baseline(features)
        layout = self._trunk.action_layout
        return self._critic(layout.shared(features) if layout else features, training)

    def value(self, features: tf.Tensor) -> tf.Tensor:
        """The estimate [N] of the discounted return, from the critic's features."""
        return self._value(features) * self._return_scale()

    def begin(self, batch: Transition, weights: tf.Tensor, state: State) -> Rollout:
        """Makes a `Rollout` with the weights [B], and updates the reward scale."""
        if self._settings.normalize_rewards:
            self._return_scale.update(
                batch, self._settings.discount, self._workers.reducer
            )
            batch = batch._replace(reward=batch.reward / self._return_scale())
        if isinstance(self.policy.head, gsde.HeldNoiseHead):
            # Learning does not need the gSDE noise. With an empty state, `run_epochs`
            # can shuffle single transitions.
            state = {key: x for key, x in state.items() if key != gsde.KEY}
        return Rollout(batch, state, tf.zeros_like(batch.reward) + weights)

    def evaluate(self, rollout: Rollout, training: bool = False) -> Outputs:
        """Runs the networks over a rollout."""
        batch = rollout.batch
        features, after = self._trunk.unroll(batch, rollout.state)
        features = nests.merge_time(features)
        policy = self.policy(features, nests.merge_time(batch.observation))
        known = features
        if self._value_trunk is not self._trunk:
            known, more = self._value_trunk.unroll(batch, rollout.state)
            known, after = nests.merge_time(known), after | more
        values = nests.split_time(
            self._value(known, training), *nests.shape_of(batch.reward)
        )
        return Outputs(features, policy, values, after, known)

    def behaviour(self, rollout: Rollout) -> tuple[Nest, Nest]:
        """The distributions [T * B] that collected the rollout, and their samples."""
        extras = nests.merge_time(rollout.batch.extras)
        return self.policy.from_parameters(extras["parameters"]), extras["sample"]

    def baselines(
        self, rollout: Rollout, outputs: Outputs, critic: Any = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Values [T, B] of each observation and its true next one; no gradients.

        A given `critic`, from features [N, F] to values [N], replaces the usual one.
        """
        trunk, batch, values = self._value_trunk, rollout.batch, outputs.values
        shape = nests.shape_of(values)
        value = critic or self._value
        if critic or calls.traits_of(self._critic).has_modes:
            values = tf.reshape(value(outputs.value_features), shape)

        def from_row(first: int) -> tf.Tensor:
            inputs = nests.index(
                (batch.next_observation, outputs.after), slice(first, None)
            )
            return tf.reshape(
                value(trunk(*nests.merge_time(inputs))[0]), [-1, shape[1]]
            )

        if trunk.remembers or not trunk.has_images:
            return nests.stop_gradient((values, from_row(0)))
        # Most next observations are the next time step's observation, whose value is
        # known. On Atari's images, reusing those values cuts the advantages' time from
        # 86 to 43 ms (`benchmarks/tricks.py`).
        next_values = tf.cond(
            tf.reduce_all(follows_on(batch) | batch.terminated[:-1]),
            lambda: tf.concat([values[1:], from_row(-1)], 0),
            lambda: from_row(0),
        )
        return nests.stop_gradient((values, tf.reshape(next_values, shape)))

    def advantages(
        self, rollout: Rollout, outputs: Outputs, critic: Any = None
    ) -> Rollout:
        """Adds generalised advantage estimates and lambda returns; no gradients."""
        batch = rollout.batch
        values, next_values = self.baselines(rollout, outputs, critic)
        advantages = ops.generalized_advantage_estimation(
            batch.reward,
            batch.bootstrap_discount(self._settings.discount),
            self._settings.trace_decay,
            values,
            next_values,
            continues_t=batch.continues,
        )
        return rollout._replace(
            advantages=advantages, returns=advantages + values, values=values
        )

    def policy_gradient_loss(
        self, rollout: Rollout, policy: Nest, advantages: tf.Tensor
    ) -> tf.Tensor:
        """The mean of -advantage * log-probability, for advantages [T, B]."""
        sample = nests.merge_time(rollout.batch.extras["sample"])
        log_probs = utils.compute_log_probability(policy, sample)
        factors = nests.merge_time(tf.stop_gradient(advantages) * rollout.weights)
        return -tf.reduce_mean(log_probs * factors)

    def kl(self, rollout: Rollout, policy: Nest) -> tf.Tensor:
        """The KL [T * B] from the collecting policy; sampled if TFP has no formula."""
        behaviour, sample = self.behaviour(rollout)
        try:
            return utils.nested_kl_divergence(behaviour, policy, outer_dims=(0,))
        except NotImplementedError:
            new, old = (
                utils.compute_log_probability(x, sample) for x in (policy, behaviour)
            )
            return tf.math.expm1(new - old) - (new - old)

    def _entropy(self, rollout: Rollout, policy: Nest) -> tf.Tensor:
        try:
            return self.policy.head.entropy(policy)
        except NotImplementedError:
            # No closed form: use the sampled estimate, with its score-function
            # gradient.
            log_probs = utils.compute_log_probability(
                policy, self.behaviour(rollout)[1]
            )
            constant = tf.stop_gradient(log_probs)
            return -constant - (constant - tf.reduce_mean(constant)) * (
                log_probs - constant
            )

    def total_loss(
        self, rollout: Rollout, policy: Nest, policy_loss: tf.Tensor, errors: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """Adds the critic's squared `errors` [T, B] and entropy to `policy_loss`."""
        value_loss = tf.reduce_mean(errors * rollout.weights)
        entropy = tf.reduce_mean(
            self._entropy(rollout, policy) * nests.merge_time(rollout.weights)
        )
        loss = policy_loss + self._settings.value_cost * value_loss
        if self._settings.entropy_cost:
            loss -= scheduled(self._settings.entropy_cost, self._steps) * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
        }

    def ratios(
        self,
        rollout: Rollout,
        policy: Nest,
        mode: str,
        clipping: Any,
        histograms: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor, Metrics]:
        """The two results [T * B] of `ops.action_importance_ratio`, and metrics."""
        behaviour, sample = self.behaviour(rollout)
        ratio, clipped = ops.action_importance_ratio(
            policy, behaviour, sample, mode, clipping
        )
        outside = tf.cast(tf.abs(ratio - 1.0) > clipping, tf.float32)
        metrics = {
            "ratio": tf.reduce_mean(ratio),
            "clip_fraction": tf.reduce_mean(outside),
        }
        if histograms:
            metrics |= {
                "log_probabilities": utils.compute_log_probability(policy, sample),
                "collect_log_probabilities": utils.compute_log_probability(
                    behaviour, sample
                ),
                "ratios": ratio,
                "clipped_ratios": clipped,
            }
        return ratio, clipped, metrics

    def move_statistics(self, rollout: Rollout, seed: Seed) -> None:
        """Updates any batch-norm statistics of trunk and policy, after an update."""
        trunk, reducer = self._trunk, self._workers.reducer
        with calls.moving_statistics([trunk, self.policy], seed, reducer) as has_any:
            if has_any:
                features, _ = trunk.unroll(rollout.batch, rollout.state, training=True)
                self.policy(nests.merge_time(features), training=True)
        if self._value_trunk is not trunk:
            with calls.moving_statistics(self._value_trunk, seed, reducer) as has_any:
                if has_any:
                    self._value_trunk.unroll(rollout.batch, rollout.state, True)


def _require_joint(head: Any, trunk: Trunk, other: Any) -> None:
    codec = trunk.codec
    if other is not None or trunk.action_layout:
        raise SestetError(
            "head must be None when actor or critic is given, or with action_features."
        )
    values = sum(int(leaf.counts.sum()) for leaf in codec.discrete)
    if codec.continuous or head.num_actions != values:
        raise SestetError(
            f"head has {head.num_actions} logits, but the actions have {values} "
            f"discrete values and {codec.continuous_size} continuous dimensions. A "
            "PolicyBaselineHead supports discrete actions only; use actor and critic "
            "for others."
        )


def _require_steady(acting: Any) -> None:
    traits = calls.traits_of(acting)
    if traits.unsteady:
        raise SestetError(
            f"A network of this on-policy agent {traits.unsteady}, so learning would "
            "not see the policy that acted, and its probability ratios would be wrong. "
            "Make the network do so only when `training` is true, or use an off-policy "
            "agent."
        )
    if traits.noisy:
        warnings.warn(
            "An on-policy agent runs its encoder, core and actor without dropout, so "
            "that learning sees the policy that acted. Its critic keeps any dropout.",
            stacklevel=2,
        )
