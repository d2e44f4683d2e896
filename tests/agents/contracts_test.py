"""What the agents of a family share, and what a block may know of its agent."""

import gc
import weakref

import numpy as np
import tensorflow as tf

from sestet import agents, blocks, training, utils
from tests.agents import support

OBSERVATION = tf.zeros([1, 2])


class ReferencesTest(support.AgentsCase):
    def test_blocks_outlive_their_agent_and_own_none_of_its_variables(self):
        agent = support.make(agents.PPO)
        rnd = training.RND(hidden_sizes=(4,))
        rnd.build(agent, 1)
        others = {id(v) for v in (agent.steps, *agent.trunk.variables)}
        parts = agent.heads, agent.learner, rnd
        for part in parts:
            self.assertEmpty(others & set(map(id, part.variables)))
        reference = weakref.ref(agent)
        del agent
        gc.collect()
        self.assertIsNone(reference())

    def test_a_frozen_copy_owns_none_of_the_agents_variables(self):
        agent = support.make(agents.DQN)
        own = set(map(id, training.FrozenPolicy(agent).variables))
        self.assertNotEmpty(own)
        self.assertEmpty(own & set(map(id, agent.variables)))

    def test_blocks_follow_a_reducer_and_a_setting_that_are_given_later(self):
        class Silent(utils.Reducer):
            def mean(self, values):
                return tf.nest.map_structure(tf.zeros_like, values)

        agent = support.make(agents.A2C, entropy_cost=0.0, normalize_rewards=False)
        agent.reducer, agent.value_cost = Silent(), 2.0
        metrics = support.update(agent, support.batch_for(agent))
        self.assertEqual(metrics["gradient_norm"], 0)
        expected = metrics["policy_loss"] + 2 * metrics["value_loss"]
        self.assertAllClose(metrics["loss"], expected)


class Stubborn(agents.DQN):
    def choose(self, features, observation, seed, greedy):
        return tf.zeros(tf.shape(features)[:1], tf.int32), ()


class ProbabilitiesTest(support.AgentsCase):
    def test_a_subclass_that_acts_otherwise_can_declare_its_own(self):
        class Declared(Stubborn):
            def likelihood(self, features, observation, action):
                return tf.where(action == 0, 0.0, -np.inf)

        stubborn = Stubborn(support.VECTOR, support.CHOICE)
        self.assertFalse(stubborn.has_log_prob)
        self.assertEqual(stubborn.extra_policy_functions(), {})
        agent = Declared(support.VECTOR, support.CHOICE)
        self.assertIn("log_prob", agent.extra_policy_functions())
        distribution = agent.action_distribution(OBSERVATION, {})
        self.assertAllClose(distribution.probs_parameter(), [[1, 0, 0]])

    def test_an_override_that_samples_alike_can_keep_its_parents(self):
        class Same(agents.DQN):
            has_log_prob = True

            def act(self, *arguments, **options):
                return super().act(*arguments, **options)

        agent = Same(support.VECTOR, support.CHOICE, epsilon=0.3)
        self.assertIn("log_prob", agent.extra_policy_functions())
        probs = agent.action_distribution(tf.ones([1, 2]), {}).probs_parameter()
        self.assertAllClose(np.sort(probs[0]), [0.1, 0.1, 0.8])

    def test_a_mixin_that_acts_otherwise_inherits_none(self):
        class Greedy:
            def serve(self, observation, state, seed, greedy=True):
                return super().serve(observation, state, seed)

        class Mixed(Greedy, agents.DQN):
            pass

        self.assertFalse(Mixed(support.VECTOR, support.CHOICE).has_log_prob)


class MultiplierTest(support.AgentsCase):
    def test_an_optimizer_trains_it_at_its_own_rate_and_within_its_limits(self):
        agent, multiplier = support.make(agents.DQN), blocks.Multiplier(2.0, rate=5.0)
        learner = blocks.Optimizer(agent, [agent.critics, multiplier], 1e-3)

        def loss():
            return -multiplier.log_value + 0 * tf.reduce_sum(
                agent.critics(OBSERVATION)
            ), {}

        learner.minimize(loss)
        self.assertAllClose(multiplier(), 2 * np.exp(5), rtol=1e-3)
        for _ in range(2):
            learner.minimize(loss)
        self.assertAllClose(multiplier(), 1e5, rtol=1e-3)
