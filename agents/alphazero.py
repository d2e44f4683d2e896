"""AlphaZero (Silver et al., 2018), with the search of Danihelka et al. (2022)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from sestet import blocks, networks, ops, utils
from sestet.agents import DataRequest, NetworkAgent, UpdateResult
from sestet.utils import Metrics, Nest, Seed, Simulator, Transition, nests, settings

_MOST_CHOICES = 2**14


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AlphaZero(NetworkAgent):
    """Runs a tree search on the environment's rules, and learns from the results.

    `act` is the policy network alone. `plan` and `search` add the search.

    Attributes:
        encoder: By default a `networks.BoardEncoder`, if the observation has a board.
        actor: Hidden layers for the policy; the agent adds the output layer.
        num_simulations: The simulations of the search for each move in training.
        eval_simulations: The same for `search` and exports; by default as in training.
        max_actions: The maximum number of actions that the search tries at its root.
        value_scale: How strongly the search's returns outweigh the policy network.
        epsilon: The probability of a uniformly drawn allowed move in training, or its
            schedule. Values are learned as if the search's move had been made.
        trace_decay: The lambda of the value targets. With 1, values are trained toward
            the episode's outcome; with 0, toward the search's value of its move.
        value_cost: The weight of the value loss.
        epochs: Passes over each rollout.
        minibatch_size: The maximum transitions in a gradient step; None for all.
        symmetries: Whether to augment each position with a random symmetry from the
            environment's method `symmetries`, if the environment has that method.
        normalize_rewards: Whether to divide rewards by the returns' running scale.
    """

    takes_privileged = True

    learning_rate: settings.Schedule = 1e-3
    rollout_length: settings.Rows = 32
    hidden_sizes: settings.Sizes = (128, 128)
    actor: settings.Network | None = None
    num_simulations: settings.Size = 32
    eval_simulations: settings.Size | None = None
    max_actions: settings.Size = 16
    value_scale: settings.Positive = 0.1
    epsilon: settings.Chance = 0.1
    trace_decay: settings.Fraction = 0.8
    value_cost: settings.NonNegative = 1.0
    epochs: settings.Size = 4
    minibatch_size: settings.Count | None = 128
    symmetries: settings.Flag = True
    normalize_rewards: settings.Flag = True

    def make_trunk(self, **changes: Any) -> networks.Trunk:
        if self.recurrent:
            settings.refuse(self, "recurrent", "False, as it plans from whole states")
        seen = self.policy_observation_spec
        if self.encoder is None and networks.BoardEncoder.suits(seen):
            changes = {"encoder": networks.BoardEncoder()} | changes
        return super().make_trunk(**changes)

    def build(self) -> None:
        self.codec.require("discrete", self)
        if self.codec.num_choices > _MOST_CHOICES:
            raise utils.SestetError(
                f"AlphaZero searches at most {_MOST_CHOICES:,} combinations of the "
                f"action's entries; got {self.codec.num_choices:,}."
            )
        self.rewards = blocks.RewardScale(self.normalize_rewards, self.discount)
        actor = self.actor or networks.MLP(self.hidden_sizes)
        self.policy = networks.Policy(self.trunk, actor)
        self.values = networks.ValueHead(self.critic or networks.MLP(self.hidden_sizes))
        self.state_values(tf.zeros([1, self.value_trunk.size]), None)
        self.learner = self.make_optimizer()

    @property
    def data_request(self) -> DataRequest:
        number = tf.TensorSpec([])
        extras = {
            "policy": tf.TensorSpec([self.codec.num_choices]),
            # The search's value of its chosen move, for the player to move.
            "value": number,
            # 1 for the first player, whose rewards a batch holds; -1 for the other.
            "side": number,
            # Whether the search's move was played.
            "followed": tf.TensorSpec([], tf.bool),
        }
        return self.request(extras_spec=extras, needs_simulator=True)

    def policy_head(self) -> networks.Policy:
        return self.policy

    def state_values(self, features: tf.Tensor, observation: Nest) -> tf.Tensor:
        return self.rewards.undo(self._scaled_values(features))

    def _scaled_values(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.values(self.value_trunk.split(features)[0], training)

    def _outputs(
        self, observation: Nest, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The log-probabilities [N, J] of the choices, and the scaled values [N]."""
        features = self.trunk(observation, {}, training)[0]
        policy = self.policy(features, observation, training)
        if self.value_trunk is not self.trunk:
            features = self.value_trunk(observation, {}, training)[0]
        values = self._scaled_values(features, training)
        return self.policy.head.choice_log_probs(policy), values

    def _action(self, choice: tf.Tensor) -> Nest:
        return self.codec.decode(self.codec.from_parts(None, choice))

    def plan(
        self, simulator: Simulator, state: Nest, seed: Seed, greedy: bool = False
    ) -> tuple[Nest, Nest]:
        def evaluate(state: Nest) -> tuple[tf.Tensor, ...]:
            observation = simulator.observe(state)
            logits, values = self._outputs(observation, training=False)
            allowed = self.codec.allowed_choices(observation)
            return logits, self.rewards.undo(values), allowed

        def step(state: Nest, choice: tf.Tensor, seed: Seed) -> tuple[Any, ...]:
            state, reward, sign = simulator.step(state, self._action(choice), seed)
            return state, reward, self.discount * sign

        redraw_seed, search_seed, move_seed = utils.split_seed(seed, 3)
        state = simulator.checked(state)
        found = ops.gumbel_search(
            search_seed,
            simulator.redraw(state, redraw_seed),
            evaluate,
            step,
            (greedy and self.eval_simulations) or self.num_simulations,
            max_actions=self.max_actions,
            gumbel_scale=0.0 if greedy else 1.0,
            value_scale=self.value_scale,
            stochastic=simulator.stochastic,
        )
        if greedy:
            return self._action(found.action), ()
        best = tf.one_hot(found.action, self.codec.num_choices)
        allowed = self.codec.allowed_choices(simulator.observe(state))
        explore = ops.epsilon_greedy(blocks.scheduled(self.epsilon, self.steps))
        choice = explore.sample(move_seed, best, mask=allowed)
        return self._action(choice), {
            "policy": found.weights,
            "value": tf.reduce_sum(best * found.q_values, 1),
            "side": 1 - 2 * tf.cast(simulator.to_move(state), tf.float32),
            "followed": tf.equal(choice, found.action),
        }

    def search(self, state: Nest) -> Nest:
        """The best actions [B] that the search finds from states of its `simulator`."""
        if self.simulator is None:
            raise utils.SestetError(
                "AlphaZero has no simulator to search with yet. Train it with a "
                "Trainer, or set agent.simulator = env.simulator()."
            )
        return self.plan(self.simulator, state, Simulator.FIXED_SEED, greedy=True)[0]

    def update(
        self,
        batch: Transition,
        state: Nest,
        seed: Seed,
        weights: tf.Tensor | None = None,
    ) -> UpdateResult:
        if not tf.nest.flatten(batch.extras):
            raise utils.SestetError(
                "AlphaZero learns from its search. Collect with `plan`, and not with "
                "`act`, and keep its extras in the batch."
            )
        batch, weights = self.check_batch(batch, weights)
        self.rewards(batch, self.reducer)
        returns = self.returns(batch) / self.rewards.undo(tf.ones([]))

        def step(minibatch: blocks.Rollout, seed: Seed) -> tuple[Metrics, bool]:
            symmetry_seed, seed = utils.split_seed(seed)
            minibatch = self._in_any_form(minibatch, symmetry_seed)
            return self.learner.minimize(lambda: self.loss(minibatch), seed), False

        weights = tf.zeros_like(returns) + weights
        rollout = blocks.Rollout(batch, {}, weights, returns=returns)
        metrics = blocks.run_epochs(
            step, rollout, self.epochs, self.minibatch_size, seed
        )
        self.advance(batch)
        return UpdateResult(metrics)

    def returns(self, batch: Transition) -> tf.Tensor:
        """The value targets [T, B], each from the view of the player to move.

        A target mixes the search's value with the reward plus the next target. It is
        the search's value alone where the move was not the search's choice, and where a
        time limit or the rollout's end leaves no next time step.
        """
        side, length = batch.extras["side"], nests.shape_of(batch.reward)[0]
        has_next = batch.continues & (tf.range(length) < length - 1)[:, None]
        traced = batch.extras["followed"] & (has_next | batch.terminated)
        decay = self.trace_decay * tf.cast(traced, tf.float32)
        terms = decay * batch.reward + (1 - decay) * side * batch.extras["value"]
        discounts = decay * batch.bootstrap_discount(self.discount)
        return side * ops.discounted_returns(terms, discounts, 0.0)

    def _in_any_form(self, minibatch: blocks.Rollout, seed: Seed) -> blocks.Rollout:
        """Applies a random symmetry to each transition's observation and policy."""
        symmetries = self.symmetries and self.simulator and self.simulator.symmetries
        if not symmetries:
            return minibatch
        batch, shape = minibatch.batch, nests.shape_of(minibatch.weights)
        chosen = nests.merge_time((batch.observation, batch.extras["policy"]))
        others = symmetries(*chosen)
        draws = utils.random_integers(seed, [shape[0] * shape[1]], len(others) + 1)
        for number, other in enumerate(others):
            chosen = nests.select(tf.equal(draws, number), other, chosen)
        observation, policy = nests.split_time(chosen, *shape)
        extras = batch.extras | {"policy": policy}
        return minibatch._replace(
            batch=batch._replace(observation=observation, extras=extras)
        )

    def loss(self, minibatch: blocks.Rollout) -> tuple[tf.Tensor, Metrics]:
        """The loss and metrics of one gradient step; a subclass may extend them."""
        batch = minibatch.batch
        observation, target, returns, weights = nests.merge_time(
            (
                batch.observation,
                batch.extras["policy"],
                minibatch.returns,
                minibatch.weights,
            )
        )
        log_probs, values = self._outputs(observation, training=True)
        divergence = tf.math.xlogy(target, target) - target * log_probs
        losses = {
            "policy_loss": tf.reduce_sum(divergence, 1),
            "value_loss": 0.5 * tf.square(returns - values),
        }
        metrics = {name: tf.reduce_mean(x * weights) for name, x in losses.items()}
        loss = metrics["policy_loss"] + self.value_cost * metrics["value_loss"]
        entropy = -tf.reduce_sum(tf.exp(log_probs) * log_probs, 1)
        return loss, metrics | {"entropy": tf.reduce_mean(entropy)}
