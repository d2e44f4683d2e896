"""From a trunk's features to distributions over actions, and to actions."""

from typing import Any, ClassVar, Self

import numpy as np
import sonnet as snt
import tensorflow as tf
import tensorflow_probability as tfp

from sestet.networks.actions import ContinuousLeaf, DiscreteLeaf
from sestet.networks.heads import distribution_heads, gsde
from sestet.networks.interop import calls
from sestet.networks.layers.mlp import linear
from sestet.networks.trunk import Trunk
from sestet.utils import distribution_specs, distributions, nests
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.variables import modules

tfd = tfp.distributions

_NORMALS = ("normal", "squashed_normal")
_FREE_MEAN = 2.5  # Its tanh is 0.987.
_SATURATION_COST = 0.05


class Policy(modules.HasReferences, snt.Module):
    """Maps features [N, F] to a nest of TFP distributions, each of batch shape [N].

    Args:
        trunk: The trunk whose features the policy takes.
        torso: Hidden layers. With `action_features`, they see each action in turn.
        distribution: A name, as for `DistributionHead`; or a module of your own from
            the last hidden layer to distributions in the structure of the action. They
            scale a continuous leaf's bounds to [-1, 1], and count choices from 0.
        initial_scale: As for `DistributionHead`.
        state_dependent_scale: As for `DistributionHead`.
        noise_period: If given, the noise is gSDE: a matrix times the last hidden layer.
            `agents.NetworkAgent.act` resamples the matrix after this many steps.

    Attributes:
        head: A `DistributionHead`, to sample from the distributions and score samples.
    """

    _CHECKPOINT_NAMES: ClassVar = {"_own": "distribution"}

    def __init__(
        self,
        trunk: Trunk,
        torso: Any = None,
        distribution: Any = "normal",
        initial_scale: float = 1.0,
        state_dependent_scale: bool = False,
        noise_period: int | None = None,
    ) -> None:
        super().__init__()
        self._codec, self._layout = trunk.codec, trunk.action_layout
        self._torso = tf.identity if torso is None else torso
        self._own = distribution if modules.is_network(distribution) else None
        if self._layout and self._own is not None:
            raise SestetError(
                "With action_features, the distribution cannot be a module."
            )
        self._score: Any = linear(1, gain=0.01) if self._layout else None
        kind = distribution if self._own is None else "normal"
        self.head: distribution_heads.DistributionHead
        if noise_period is None:
            free_scale = state_dependent_scale or self._own is not None
            self.head = distribution_heads.DistributionHead(
                self._codec.spec, kind, initial_scale, free_scale
            )
        elif distribution in _NORMALS and self._codec.continuous:
            self.head = gsde.HeldNoiseHead(
                self._codec.spec, kind, initial_scale, noise_period
            )
        else:
            raise SestetError(
                f"The distribution {gsde.NAME!r} is noise on normal, continuous "
                f"actions; the action is {self._codec.spec}."
            )
        example = self(tf.zeros([1, trunk.size]))
        self._distribution_spec = tf.nest.map_structure(
            distribution_specs.DistributionSpec, example
        )

    @classmethod
    def squashed(
        cls, trunk: Trunk, torso: Any, distribution: str, noise_period: int
    ) -> Self:
        """SAC's policy; `distribution` is "squashed_normal" or "state_dependent"."""
        if distribution == gsde.NAME:
            return cls(trunk, torso, "squashed_normal", noise_period=noise_period)
        if distribution != "squashed_normal":
            raise SestetError(
                "This agent's distribution must be 'squashed_normal' or "
                f"{gsde.NAME!r}; got {distribution!r}."
            )
        return cls(trunk, torso, distribution, state_dependent_scale=True)

    def __call__(
        self, features: tf.Tensor, observation: Nest = None, training: bool = False
    ) -> Nest:
        """The distributions, masked by the `action_mask` of `observation`, if any."""
        if self._layout:
            rows = calls.call(
                self._torso, self._layout.expand(features), training=training
            )
            logits = self._layout.collect(self._score(rows))
            return distribution_heads.categorical_policy(
                self._codec, logits, observation
            )
        hidden = calls.call(self._torso, features, training=training)
        if self._own is None:
            return self.head(hidden, observation)
        return self._masked(
            calls.call(self._own, hidden, training=training), observation
        )

    def _masked(self, own: Nest, observation: Nest) -> Nest:
        nests.assert_same_structure(self._codec.spec, own, "distribution")
        found = []
        for leaf, x in self._codec.pair(own):
            base, discrete = (
                distributions.base_distribution(x),
                isinstance(leaf, DiscreteLeaf),
            )
            if not (
                isinstance(base, tfd.Categorical if discrete else tfd.Distribution)
                and (x.batch_shape.rank, x.event_shape) == (1, leaf.spec.shape)
            ):
                raise SestetError(
                    f"{nests.path_name('distribution', leaf.path)}: expected a TFP "
                    f"{'Categorical' if discrete else 'distribution'} of batch shape "
                    f"[N] and event shape {leaf.spec.shape}, got {x}. Wrap event axes "
                    "in tfd.Independent."
                )
            if discrete:
                x = distribution_heads.masked_categorical(
                    leaf, base.logits_parameter(), observation
                )
            found.append(x)
        return self._codec.pack(found)

    def from_parameters(self, parameters: Nest) -> Nest:
        """The distributions again, from their `utils.distribution_parameters`."""
        return distribution_specs.nested_distributions_from_specs(
            self._distribution_spec, parameters
        )

    def draw(
        self, policy: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, tf.Tensor]:
        """A sample or the mode, and its continuous part [N, C] as critics take it."""
        sample = self.head.sample(policy, seed, greedy)
        return sample, self._codec.vector(self.head.to_code(sample))

    def act(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> Nest:
        """An action for the environment."""
        return self.head.to_action(self.explore(features, observation, seed, greedy)[1])

    def explore(
        self, features: tf.Tensor, observation: Nest, seed: Seed, greedy: bool
    ) -> tuple[Nest, Nest]:
        """The distributions, and the sample to act on, which uses any gSDE noise."""
        if isinstance(seed, gsde.HeldSeed):
            assert isinstance(self.head, gsde.HeldNoiseHead)
            hidden = calls.call(self._torso, features)
            policy = self.head(hidden, observation)
            return policy, self.head.held_sample(policy, hidden, seed)
        policy = self(features, observation)
        return policy, self.head.sample(policy, seed, greedy)

    def log_prob(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        """The log-probability [N] that `act` draws `action`."""
        return self.head.action_log_prob(self(features, observation), action)

    def over_actions(self, features: tf.Tensor, observation: Nest) -> Nest:
        """The distributions, with continuous leaves in the units of the action.

        They are from before any clipping or rounding. A categorical counts from 0.
        """
        return self.head.in_action_units(self(features, observation))

    def cloning_loss(
        self, features: tf.Tensor, observation: Nest, action: Nest
    ) -> tf.Tensor:
        """[N]: the negative log-likelihood of an action, finite also on a bound."""
        policy = self(features, observation, training=True)
        sample = self.head.to_sample(action)
        return -distributions.compute_log_probability(policy, sample)

    def saturation(self, policy: Nest) -> tf.Tensor:
        """A small penalty [N] on means that saturate the tanh, which blocks dq/da.

        A deterministic actor needs this penalty. A stochastic actor has its entropy.
        """
        return _SATURATION_COST * self.overshoot(policy, _FREE_MEAN)

    def overshoot(self, policy: Nest, limit: float = np.inf) -> tf.Tensor | float:
        """The squared distance [N] by which the means exceed the action's limits.

        The limit is +-`limit` for a dimension with two bounds, and otherwise its one
        bound. Beyond it all samples give the same action, so critics give no gradient.
        """
        total: tf.Tensor | float = 0.0
        for leaf, distribution in self._codec.pair(policy, ContinuousLeaf):
            if leaf.bounded.all() and limit == np.inf:
                continue
            low = np.where(leaf.bounded, np.float32(-limit), leaf.lowest_code)
            high = np.where(leaf.bounded, np.float32(limit), leaf.highest_code)
            mean = distribution.mean()
            excess = mean - tf.stop_gradient(tf.minimum(tf.maximum(mean, low), high))
            total += tf.reduce_sum(tf.reshape(tf.square(excess), [-1, leaf.size]), 1)
        return total
