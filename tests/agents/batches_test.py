"""What every agent's update reads from a batch, and what it must ignore."""

import functools

import numpy as np
import tensorflow as tf

from sestet import agents, networks, utils
from tests.agents import support
from tests.agents.support import arrays, each, moved

# The first two columns end by termination at every row, and the next two by truncation.
TERMINATED, TRUNCATED = np.arange(6) // 2 == 0, np.arange(6) // 2 == 1
CRITICS_LOSSES = "scheduler_critic_loss", "critic_loss", "value_loss", "loss"
REPLAYED = [x for x in support.ALL if issubclass(x, agents.ReplayAgent)]
# AlphaZero bootstraps from its search, which `alphazero_test.py` checks.
NEVER_BOOTSTRAP = (agents.BC, agents.AlphaZero, *support.BANDITS)


class Trial:
    """A masked agent and a batch, with the results of one update to compare with."""

    def __init__(self, agent_class, **settings):
        self.agent_class = agent_class
        self.agent = self.new_agent(**settings)
        self.start = arrays(self.agent.variables)
        self.first_weights = arrays(self.agent.trainable_variables)
        rows = support.rows_for(self.agent)
        now, after = np.random.default_rng(1).normal(size=(2, rows, 6, 2))
        self.batch = support.batch_for(
            self.agent,
            rows,
            observation=self.observe(now),
            next_observation=self.observe(after),
            terminated=TERMINATED,
            truncated=TRUNCATED,
        )
        self.metrics = self.update()
        self.weights = arrays(self.agent.trainable_variables)
        self.learned = arrays(self.agent.variables)

    def new_agent(self, **settings):
        spec = {"x": support.VECTOR} | self._mask(utils.Spec([3], tf.int8, 0, 1))
        defaults = support.known(
            self.agent_class,
            discount=0.5,
            normalize_observations=False,
            normalize_rewards=True,
            rows_per_step=12,
        )
        return support.make(self.agent_class, None, spec, **defaults | settings)

    def _mask(self, flags):
        if self.agent_class in support.CONTINUOUS_ONLY:
            return {}
        is_nest = self.agent_class not in support.DISCRETE_ONLY
        return {"action_mask": {"choice": flags} if is_nest else flags}

    def observe(self, x, mask=(0, 1, 1)):
        flags = np.broadcast_to(np.int8(mask), (*x.shape[:-1], 3))
        return {"x": np.float32(x)} | self._mask(flags)

    def moving_next_observations(self, columns, mask=(0, 1, 1)):
        """The batch with other next observations, which have `mask`, in `columns`."""
        x, where = self.batch.next_observation["x"].numpy(), columns[:, None]
        seen = self.observe(
            np.where(where, 3 * x + 1, x), np.where(where, mask, (0, 1, 1))
        )
        return self.batch._replace(next_observation=seen)

    def update(self, batch=None, **arguments):
        """The metrics of an update from the first variables."""
        support.assign(self.agent.variables, self.start)
        return support.update(self.agent, batch or self.batch, **arguments)


trial_of = functools.cache(Trial)


def skipped(metrics):
    """The shares of steps that an update's optimisers skipped."""
    return {float(x) for name, x in metrics.items() if "skipped_fraction" in name}


def critics_loss(metrics):
    return metrics[next(name for name in CRITICS_LOSSES if name in metrics)]


class BatchesTest(support.AgentsCase):
    @classmethod
    def tearDownClass(cls):
        trial_of.cache_clear()
        super().tearDownClass()

    @each(support.ALL)
    def test_a_time_limit_bootstraps_and_a_termination_does_not(self, cls):
        """After a termination, even a mask that allows nothing is harmless."""
        trial = trial_of(cls)
        if cls is agents.CrossQ:  # Its default critic normalises both observations.
            empty = trial.moving_next_observations(TERMINATED, mask=0)
            self.assertEqual(skipped(trial.update(empty)), {0})
            trial = Trial(cls, critic=networks.MLP([8]))
        metrics = trial.update(trial.moving_next_observations(TERMINATED, mask=0))
        self.assertEqual(skipped(metrics), {0})
        self.assertAllClose(critics_loss(metrics), critics_loss(trial.metrics), atol=0)
        if cls is not agents.HIDIO:  # Its skills are told apart by where they lead.
            self.assertAllClose(metrics, trial.metrics)
        if cls not in NEVER_BOOTSTRAP:
            cut = trial.update(trial.moving_next_observations(TRUNCATED))
            losses = critics_loss(cut), critics_loss(trial.metrics)
            self.assertNotAllClose(*losses, atol=0, msg="A time limit must bootstrap.")

    @each(support.WITH_CHOICES)
    def test_acting_obeys_a_mask_and_refuses_an_empty_one(self, cls):
        trial = trial_of(cls)
        action = trial.batch.action
        self.assertAllGreater(
            action["choice"] if tf.nest.is_nested(action) else action, 0
        )
        seen = trial.observe(np.zeros([2, 2]), [[0, 1, 0], [0, 0, 0]])
        with self.assertRaisesRegex(
            utils.SestetError, "action_mask.* allows no action"
        ):
            trial.agent.act(seen, trial.agent.initial_state(2), 0)

    @each(x for x in support.ALL if x is not agents.BC)  # It reads no reward.
    def test_a_reward_that_is_not_finite_leaves_no_trace(self, cls):
        trial = trial_of(cls)
        agent, good = trial.agent, trial.batch
        metrics = trial.update(good._replace(reward=good.reward * np.nan))
        self.assertTrue(all(np.isfinite(x).all() for x in arrays(agent.variables)))
        self.assertIn(1, skipped(metrics))
        if cls is agents.HIDIO:
            return  # Its worker and its discriminator read no reward.
        if cls not in support.BANDITS:  # They refit their posterior at once.
            self.assertNotIn(
                True, moved(trial.first_weights, agent.trainable_variables)
            )
        self.assertEqual(skipped(support.update(agent, good)), {0})
        # TD3 counts the update toward its actor's turn, and NeuralLinear its rows.
        if cls not in (agents.TD3, agents.NeuralLinear):
            self.assertAllClose(arrays(agent.trainable_variables), trial.weights)

    @each([*REPLAYED, agents.HIDIO])
    def test_normalised_rewards_teach_alike_and_values_keep_their_units(self, cls):
        trial = trial_of(cls)
        agent, batch = trial.agent, trial.batch
        support.assign(agent.variables, trial.learned)
        values = support.values_of(agent, batch.observation)
        self.assertTrue(np.all(values))
        trial.update(batch._replace(reward=1024 * batch.reward))
        self.assertAllClose(arrays(agent.trainable_variables), trial.weights)
        self.assertAllClose(support.values_of(agent, batch.observation), 1024 * values)

    @each(REPLAYED)
    def test_given_discounts_take_the_place_of_the_agents(self, cls):
        trial = trial_of(cls)
        given = trial.update(discounts=tf.ones_like(trial.batch.reward))["loss"]
        own = support.update(trial.new_agent(discount=1), trial.batch)["loss"]
        self.assertEqual(given, own)
        self.assertNotEqual(given, trial.metrics["loss"])
