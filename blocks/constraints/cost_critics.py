"""Critics of the signal "cost", which add the weighted cost to a policy's loss."""

from typing import Any

import tensorflow as tf

from sestet import networks
from sestet.blocks import reducer_slot
from sestet.blocks.actor_critic import ActorCritic, Outputs, Rollout, default_layers
from sestet.blocks.constraints.cost_limit import CostLimit
from sestet.blocks.rewards import RewardScale
from sestet.blocks.target import Target
from sestet.blocks.temperature import SoftDraw
from sestet.blocks.windows import Steps
from sestet.utils import nests
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.nests import Nest
from sestet.utils.signals import COST
from sestet.utils.tracing.loops import Metrics
from sestet.utils.variables import modules

_STEPS_OF_A_PERIOD = 2048
_UPDATES_OF_A_PERIOD = 256
_PERIODS_OF_A_SCALE = 50


class _Size(tf.Module):
    """A running root mean square; 1 while all values have been 0."""

    def __init__(self) -> None:
        super().__init__()
        self._sums = tf.Variable(tf.zeros([2], tf.float64), trainable=False)

    def __call__(self, values: tf.Tensor, kept: float, reducer: Reducer) -> tf.Tensor:
        """Adds `values`, decays earlier weights by `kept`, and returns the result."""
        values = tf.cast(tf.stop_gradient(values), tf.float64)
        square = reducer.mean(tf.reduce_mean(tf.square(values)))
        sums = kept * self._sums + tf.stack([square, 1.0])
        sums = tf.where(tf.math.is_finite(square), sums, self._sums)
        self._sums.assign(sums)
        size = tf.cast(tf.sqrt(tf.math.divide_no_nan(sums[0], sums[1])), tf.float32)
        return tf.where(size > 0, size, 1.0)


def _mixed(reward: tf.Tensor, cost: tf.Tensor, multiplier: tf.Tensor) -> tf.Tensor:
    return (reward - multiplier * cost) / (1 + multiplier)


class CostValue(modules.HasReferences, tf.Module):
    """Keeps an on-policy agent to its `cost_limit`, with a state value of the cost.

    Args:
        agent: Gives its `heads`, reducer and settings.

    Attributes:
        constraint: The `CostLimit`, for the agent's `DataRequest`.
    """

    __slots__ = ("_heads", "_layout")

    def __init__(self, agent: Any) -> None:
        super().__init__()
        self._heads: ActorCritic = agent.heads
        self._workers = reducer_slot.slot_of(agent)
        self.constraint = CostLimit(agent, agent.cost_limit, _STEPS_OF_A_PERIOD)
        trunk, torso = agent.value_trunk, networks.clone(agent.critic)
        self._layout = trunk.action_layout
        self._critic = networks.ValueHead(torso or default_layers(agent))
        self._value(tf.zeros([1, trunk.size]))
        self._scale = RewardScale(discount=agent.discount)
        self._reward_size, self._cost_size = _Size(), _Size()

    def penalize(self, rollout: Rollout, outputs: Outputs) -> Rollout:
        """Subtracts the cost's weighted advantages from the rollout's advantages.

        The cost's advantages are centred, and scaled to the size of the reward's. Both
        sizes are slow averages, so that the multiplier keeps its meaning between
        rollouts, and a rollout with little cost does not magnify the critic's noise.
        """
        batch, reducer = rollout.batch, self._workers.reducer
        self.constraint.observe(batch)
        scaled = self._scale(batch._replace(reward=batch.signals[COST]), reducer)
        costs = self._heads.advantages(
            rollout._replace(batch=scaled), outputs, self._value
        )
        own, raw, given = (
            x - reducer.mean(tf.reduce_mean(x))
            for x in (
                costs.advantages,
                rollout.returns - rollout.values,
                rollout.advantages,
            )
        )
        steps = batch.reward.shape.num_elements() * reducer.workers
        kept = max(1 - steps / (_PERIODS_OF_A_SCALE * _STEPS_OF_A_PERIOD), 0.9)
        rate = self._reward_size(raw, kept, reducer)
        rate /= self._cost_size(own, kept, reducer)
        # Apply the same factor by which standardising scaled the reward's advantages.
        after, before = (reducer.mean(tf.reduce_mean(x * x)) for x in (given, raw))
        own *= rate * tf.where(before > 0, tf.sqrt(after / before), 1.0)
        advantages = _mixed(rollout.advantages, own, self.constraint.advance())
        return rollout._replace(advantages=advantages, cost_returns=costs.returns)

    def _value(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        shared = self._layout.shared(features) if self._layout else features
        return self._critic(shared, training)

    def loss(self, rollout: Rollout, outputs: Outputs) -> tuple[tf.Tensor, Metrics]:
        """The critic's mean squared error on a part of a penalised rollout."""
        self.constraint.require_applied()
        returns, weights = nests.merge_time((rollout.cost_returns, rollout.weights))
        errors = returns - self._value(outputs.value_features, training=True)
        loss = tf.reduce_mean(tf.square(errors) * weights)
        multiplier = self.constraint.multiplier()
        return loss, {"cost_loss": loss, "cost_multiplier": multiplier}


class CostCritic(tf.Module):
    """Keeps an off-policy agent to its `cost_limit`, with a Q-function of the cost.

    Args:
        agent: Gives its `value_trunk`, reducer and settings.

    Attributes:
        constraint: The `CostLimit`, for the agent's `DataRequest`.
        target: The `Target` of its critic, which the agent must update.
    """

    def __init__(self, agent: Any) -> None:
        super().__init__()
        self._workers, self._codec = reducer_slot.slot_of(agent), agent.codec
        period = _UPDATES_OF_A_PERIOD * agent.replay.steps_per_update
        self.constraint = CostLimit(agent, agent.cost_limit, period, per_worker=True)
        torso = networks.clone(agent.critic) or agent.default_critic()
        self._critic = networks.Critics(agent.value_trunk, torso)
        self.target = Target(critic=self._critic)
        self._scale, self._reward_gap, self._cost_gap = _Size(), _Size(), _Size()

    def td_loss(
        self,
        steps: Steps,
        features: tf.Tensor,
        next_features: tf.Tensor,
        after: SoftDraw,
    ) -> tuple[tf.Tensor, Metrics]:
        """The cost critic's loss [N]; `after` is the policy's next-state sample."""
        cost = steps.signal(COST)
        cost /= self._scale(cost, 1.0, self._workers.reducer)
        values = self.target.critic.values(next_features, after.vector)
        later = tf.reduce_sum(after.probabilities * values, -1)
        targets = cost + steps.discount * later
        losses = self._critic.td_loss(features, steps.action, targets)[0]
        loss, multiplier = tf.reduce_mean(losses), self.constraint.multiplier()
        return losses, {"cost_loss": loss, "cost_multiplier": multiplier}

    def ascent_loss(
        self,
        critics: networks.Critics,
        action: Nest,
        features: tf.Tensor,
        vector: tf.Tensor,
        probabilities: Any,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The `ascent_loss` of the reward's `critics`, minus the weighted cost's.

        The two terms are scaled to the same size, by how far each critic separates the
        policy's actions from the replayed `action`. A reward offset has no effect.
        """
        kept = 1 - 1 / (_PERIODS_OF_A_SCALE * _UPDATES_OF_A_PERIOD)
        code, both = self._codec.encode(action), []
        for own, gap in (critics, self._reward_gap), (self._critic, self._cost_gap):
            losses, values = own.ascent_loss(features, vector, probabilities)
            taken = own.chosen(own.values(features, self._codec.vector(code)), code)
            gaps = tf.reduce_sum(probabilities * values, -1) - taken
            both.append((losses, values, gap(gaps, kept, self._workers.reducer)))
        (losses, values, size), (cost_losses, costs, cost_size) = both
        multiplier, rate = self.constraint.advance(), size / cost_size
        return (
            _mixed(losses, rate * cost_losses, multiplier),
            _mixed(values, rate * costs, multiplier),
        )
