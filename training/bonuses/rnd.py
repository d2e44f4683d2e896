"""Random network distillation (Burda et al., 2019)."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import gin
import sonnet as snt
import tensorflow as tf

from sestet import blocks, networks, ops
from sestet.agents.base import Agent
from sestet.networks.encoders import preprocessing
from sestet.networks.encoders.convolutions import ConvNet
from sestet.networks.layers import initializers
from sestet.training.bonuses.base import Bonus
from sestet.utils import goals, masks, nests, privileged, settings, specs
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.tracing.loops import Metrics
from sestet.utils.transition import Transition
from sestet.utils.variables import modules

_CLIP = 5.0
_LARGEST_FLAT_IMAGE = 4096


def _state_part(observation: Nest) -> Nest:
    """An observation or its spec, without the action mask and the desired goal."""
    if not isinstance(observation, Mapping):
        return observation
    left_out = (masks.MASK_KEY, goals.DESIRED)
    return {k: x for k, x in observation.items() if k not in left_out} or observation


class Standardizer(snt.Module):
    """Turns raw observations into a list of standardised, clipped leaves."""

    def __init__(self, spec: Nest) -> None:
        super().__init__()
        self.preprocessor = preprocessing.Preprocessor(spec, version=2)
        # The preprocessor standardises vectors, but not pixels, labels or flags.
        self.normalizers = {
            name: networks.Normalizer(leaf.shape[1:], _CLIP)
            for name, (kind, leaf) in self._leaves(specs.zeros(spec, 1)).items()
            if kind != "vector"
        }

    def _leaves(self, observation: Nest) -> dict[str, tuple[str, tf.Tensor]]:
        return {
            f"{index}_{part}": (self.preprocessor.kinds[index], leaf)
            for index, run in self.preprocessor.runs(observation)
            for part, leaf in enumerate(tf.nest.flatten(run))
        }

    def __call__(self, observation: Nest) -> list[tf.Tensor]:
        return [
            self.normalizers[name](leaf)
            if name in self.normalizers
            else tf.clip_by_value(leaf, -_CLIP, _CLIP)
            for name, (_, leaf) in self._leaves(observation).items()
        ]

    def update(self, observation: Nest, reducer: Reducer) -> None:
        self.preprocessor.update(observation, reducer)
        for name, (_, leaf) in self._leaves(observation).items():
            if name in self.normalizers:
                self.normalizers[name].update(leaf, reducer)


class Embedder(snt.Module):
    """Maps a `Standardizer`'s leaves to a vector; large images get convolutions."""

    def __init__(
        self, example: list[tf.Tensor], sizes: Sequence[int], size: int
    ) -> None:
        super().__init__()
        self.convolutions = {
            str(i): ConvNet()
            for i, x in enumerate(example)
            if x.shape.rank == 4 and math.prod(x.shape) > _LARGEST_FLAT_IMAGE
        }
        self.torso, self.output = networks.MLP(sizes), networks.linear(size)
        self(example)

    def __call__(self, leaves: list[tf.Tensor]) -> tf.Tensor:
        parts = [
            self.convolutions.get(str(i), preprocessing.flatten)(leaf)
            for i, leaf in enumerate(leaves)
        ]
        return self.output(self.torso(tf.concat(parts, 1)))


@gin.configurable(module="sestet.training")
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class RND(modules.HasReferences, Bonus):
    """Random network distillation: rewards observations that a predictor gets wrong.

    The predictor imitates a fixed random network. Its error is divided by the standard
    deviation of the error's discounted return.

    Attributes:
        weight: A factor on the bonus; may be a schedule of the agent's steps.
        discount: The discount factor of that return, which runs across episodes.
        hidden_sizes: The widths of the hidden layers of both networks.
        size: The width of their outputs.
        learning_rate: The predictor's learning rate.
        minibatch_size: The maximum transitions in a gradient step of the predictor,
            which makes one pass over each batch that the agent learns from.
    """

    __slots__ = ("_steps",)

    weight: settings.Schedule = 1.0
    discount: settings.Fraction = 0.99
    hidden_sizes: settings.Sizes = (64, 64)
    size: settings.Size = 32
    learning_rate: settings.Schedule = 1e-3
    minibatch_size: settings.Count = 256

    def __post_init__(self) -> None:
        Bonus.__init__(self)
        settings.check(self)

    def build(self, agent: Agent, num_envs: int) -> None:
        self._steps, self._workers = agent.steps, agent.reducer_slot
        self._hides = agent.has_privileged
        spec = self._seen(agent.observation_spec)
        # The offset keeps these weights different from the agent's.
        with initializers.seeded(agent.seed + 2**32):
            self.standardizer = Standardizer(spec)
            example = self.standardizer(specs.zeros(spec, 1))
            self.target, self.predictor = (
                Embedder(example, self.hidden_sizes, self.size) for _ in range(2)
            )
        self.learner = blocks.Optimizer(agent, [self.predictor], self.learning_rate)
        self.returns = networks.Normalizer()
        self.last_returns = tf.Variable(tf.zeros([num_envs]), trainable=False)

    def _seen(self, observation: Nest) -> Nest:
        whole = not self._hides
        return _state_part(observation if whole else privileged.without(observation))

    def _errors(self, batch: Transition) -> tf.Tensor:
        seen = self.standardizer(nests.merge_time(self._seen(batch.next_observation)))
        errors = self.predictor(seen) - tf.stop_gradient(self.target(seen))
        return tf.reshape(
            tf.reduce_mean(tf.square(errors), 1), nests.shape_of(batch.reward)
        )

    def observe(self, rollout: Transition) -> None:
        reducer = self._workers.reducer
        seen = nests.merge_time(self._seen(rollout.next_observation))
        self.standardizer.update(seen, reducer)
        # Future errors are not known yet, so each return is a discounted sum of past
        # errors.
        errors = self._errors(rollout)[::-1]
        discounts = tf.zeros_like(errors) + self.discount
        returns = ops.discounted_returns(errors, discounts, self.last_returns)
        self.last_returns.assign(returns[0])
        self.returns.update(returns, reducer)

    def reward(self, batch: Transition) -> tf.Tensor:
        deviation = tf.cast(tf.sqrt(self.returns.variance), tf.float32)
        weight = blocks.scheduled(self.weight, self._steps)
        return weight * tf.math.divide_no_nan(self._errors(batch), deviation)

    def update(self, batch: Transition, seed: Seed) -> Metrics:
        def step(rows: blocks.Rollout, seed: Seed) -> tuple[Metrics, bool]:
            def loss() -> tuple[tf.Tensor, Metrics]:
                return tf.reduce_mean(self._errors(rows.batch)), {}

            return self.learner.minimize(loss, seed), False

        rows = blocks.Rollout(batch, {}, tf.ones_like(batch.reward))
        metrics = blocks.run_epochs(step, rows, 1, self.minibatch_size, seed)
        return {"loss": metrics["loss"]}
