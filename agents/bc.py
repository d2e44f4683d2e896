"""Behaviour cloning: maximum likelihood of the logged actions."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks
from sestet.agents import DataRequest, NetworkAgent, ReplaySettings, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Transition, settings


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class BC(NetworkAgent):
    """Behaviour cloning: imitates logged actions of any kind, and ignores rewards.

    Attributes:
        actor: Hidden layers; the agent adds the distribution head.
        distribution: The action distribution, as for `networks.Policy`.
    """

    hidden_sizes: settings.Sizes = (256, 256)
    replay: ReplaySettings = dataclasses.field(default_factory=ReplaySettings)
    burn_in: settings.Whole | None = None
    sequence_length: settings.Size | None = None
    actor: settings.Network | None = None
    distribution: Any = "normal"

    def build(self) -> None:
        self.windows = blocks.Windows(
            1, self.burn_in, self.sequence_length, bool(self.recurrent)
        )
        actor = self.actor or networks.MLP(self.hidden_sizes)
        self.policy = networks.Policy(self.trunk, actor, self.distribution)
        self.learner = self.make_optimizer()

    @property
    def data_request(self) -> DataRequest:
        return self.request(
            window_length=self.windows.rows, replay=self.replay, needs_rewards=False
        )

    def policy_head(self) -> networks.Policy:
        return self.policy

    def labels(self, steps: blocks.Steps) -> Nest:
        """The actions [N] to clone; by default, the logged actions."""
        return steps.action

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        batch, weights = self.check_batch(batch, weights)
        steps = self.windows.steps(batch, state, self.discount, weights)

        def loss() -> tuple[tf.Tensor, Metrics]:
            features = steps.features(self.trunk, training=True)
            labels = self.labels(steps)
            losses = self.policy.cloning_loss(features, steps.observation, labels)
            return steps.mean(losses), {}

        metrics = self.learner.minimize(loss, seed)
        self.advance(batch)
        return UpdateResult(metrics)
