"""The base class of agents that learn values from a replay buffer."""

import abc
import dataclasses
from typing import Any

import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings

# The methods that decide which trunk's features go to the critics and which to the
# actor. A subclass that overrides one must redeclare `takes_privileged`.
_WIRING = (
    *("build", "make_critics", "update", "learn_from"),
    *("loss", "critic_loss", "actor_loss"),
)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ReplayAgent(NetworkAgent):
    """Turns replayed windows into n-step transitions, for a subclass to learn from.

    A subclass writes `learn_from`. Its `build` calls `super().build()` and sets
    `critics`. If it overrides how its parent builds or learns, it must redeclare
    `takes_privileged`.

    Attributes:
        replay: How the replay buffer stores and samples experience.
        n_step: How many rewards a target sums before it bootstraps.
        burn_in: Time steps at a window's start that only warm up the recurrent state.
        sequence_length: Time steps of a window that the loss is computed on.
        normalize_rewards: Whether to divide rewards by their running scale.
        layer_norm: Whether the default critics have layer normalisation. None means
            False, unless an untrained agent gets demonstrations, or the agent resumes,
            restores or starts from a run that had it on.
        imitation_weight: With demonstrations and discrete actions, the weight of the
            margin loss; by default it fades from 1 to 0 over 50,000 steps.
        margin: How far a demonstrated action's Q-value should exceed the others.
    """

    _SETTLED_BY_A_RUN = ("encoder_version", "layer_norm")

    hidden_sizes: settings.Sizes = (256, 256)
    max_gradient_norm: settings.Positive | None = None
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    n_step: settings.Size = 1
    burn_in: settings.Whole | None = None
    sequence_length: settings.Size | None = None
    normalize_rewards: settings.Flag = False
    layer_norm: settings.Flag | None = None
    imitation_weight: settings.Schedule = blocks.Imitation.FADING
    margin: settings.NonNegative = 0.1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declaring = next(x for x in cls.__mro__ if "takes_privileged" in vars(x))
        if any(getattr(cls, x, 0) is not getattr(declaring, x, 0) for x in _WIRING):
            cls.takes_privileged = False

    def build(self) -> None:
        self.critics: networks.Critics
        self.windows = blocks.Windows(
            self.n_step, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        self.rewards = blocks.RewardScale(self.normalize_rewards)

    def default_critic(self) -> Any:
        """The hidden layers of a critic, used if `critic` is None."""
        kind = networks.LayerNormMLP if self.layer_norm else networks.MLP
        return kind(self.hidden_sizes)

    def settle_layer_norm(self, value: bool) -> None:
        """Sets `layer_norm` if it is None. True rebuilds, and keeps the weights."""
        if self.layer_norm is None:
            self.layer_norm = value and self.critic is None
            if self.layer_norm:
                self.build_anew(keep_weights=True)

    def expect_demonstrations(self) -> blocks.Imitation | None:
        # Layer norm would change the values of critics that have learned without it.
        self.settle_layer_norm(not self.steps.numpy())
        if not (self.codec.discrete and hasattr(self, "critics")):
            return None
        return blocks.Imitation.margin(
            next(x for x in self.data_request.optimizers if x.trains(self.critics)),
            self.value_trunk,
            lambda *inputs: self.q_values(*inputs) / self.rewards.undo(1.0),
            self.margin,
            lambda: blocks.scheduled(self.imitation_weight, self.steps),
        )

    def request(self, **fields: Any) -> DataRequest:
        request = super().request(**fields)
        fixed = {**(request.settings or {}), "layer_norm": self.layer_norm or False}
        return dataclasses.replace(request, settings=fixed)

    @property
    def data_request(self) -> DataRequest:
        return self.request(window_length=self.windows.rows, replay=self.replay)

    def actor_parts(self, policy: networks.Policy) -> Any:
        """What the actor's loss trains: `policy`, and any trunk of the actor's own."""
        return policy if self.value_trunk is self.trunk else [policy, self.trunk]

    def actor_features(self, steps: blocks.Steps, features: tf.Tensor) -> tf.Tensor:
        """The actor's input features, given the critics' `features` of `steps`.

        A trunk that the actor and the critics share is trained by the critics alone.
        """
        if self.value_trunk is self.trunk:
            return tf.stop_gradient(features)
        return steps.features(self.trunk, training=True)

    def q_values(self, features: tf.Tensor, vector: tf.Tensor) -> tf.Tensor:
        return self.rewards.undo(self.critics.values(features, vector))

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
        discounts: tf.Tensor | None = None,
    ) -> UpdateResult:
        """As `Agent.update`; `discounts` [T, B] replaces `discount` step by step."""
        batch, weights = self.check_batch(batch, weights)
        batch = self.rewards(batch, self.reducer)
        discount = self.discount if discounts is None else discounts
        steps = self.windows.steps(batch, state, discount, weights)
        metrics, errors = self.learn_from(steps, seed)
        self.advance(batch)
        return UpdateResult(metrics, steps.priorities(errors))

    @abc.abstractmethod
    def learn_from(self, steps: blocks.Steps, seed: Seed) -> tuple[Metrics, tf.Tensor]:
        """Trains the networks. Returns metrics, and errors [N] for the priorities."""
