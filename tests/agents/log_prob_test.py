"""`log_prob` is that of what `serve` really draws."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, utils
from tests.agents import support

LEVEL = utils.Spec((), tf.float32, 2, 6)
COUNT = 20_000


def draws(agent):
    """Actions at one observation, and a function for the chances of any."""

    def at(count):
        return np.ones([count, 2], np.float32), agent.initial_state(count)

    def chances(action):
        return np.exp(agent.log_prob(*at(len(action)), action))

    return np.asarray(agent.serve(*at(COUNT), 0, greedy=False)[0]), chances


class LogProbTest(support.AgentsCase):
    def assert_densities(self, agent):
        """Four bins inside the bounds hold what their densities add up to."""
        drawn, chances = draws(agent)
        grid = np.float32(np.linspace(2.2, 5.8, 201))
        masses = chances((grid[1:] + grid[:-1]) / 2).reshape(4, 50).sum(1) * 0.018
        self.assertAllClose(
            masses, np.histogram(drawn, grid[::50])[0] / COUNT, atol=0.015
        )
        return drawn, chances

    @support.each(support.ALL)
    def test_every_agent(self, agent_class):
        if agent_class in support.CONTINUOUS_ONLY:
            agent = support.make(agent_class, LEVEL, noise_stddev=0.4)
            agent.steps.assign(1)
            self.assert_densities(agent)
            return
        greedy = {"epsilon": 0.3} if hasattr(agent_class, "epsilon") else {}
        drawn, chances = draws(support.make(agent_class, support.CHOICE, **greedy))
        self.assertAllClose(chances([0, 1, 2]), np.bincount(drawn) / COUNT, atol=0.015)

    @parameterized.parameters("normal", "squashed_normal", "beta", "state_dependent")
    def test_densities_are_in_the_units_of_the_action(self, distribution):
        agent = support.make(agents.PPO, LEVEL, distribution=distribution)
        drawn, chances = self.assert_densities(agent)
        self.assertAllEqual(chances([1.9, 6.1]), [0, 0])
        if distribution == "normal":  # A bound has the chance of all beyond it.
            shares = [np.mean(drawn == 2), np.mean(drawn == 6)]
            self.assertAllClose(chances([2.0, 6.0]), shares, atol=0.01)

    def test_a_wide_integer_has_probabilities(self):
        drawn, chances = draws(
            support.make(agents.SAC, utils.Spec((), tf.int32, 0, 999))
        )
        masses = chances(np.arange(1000)).reshape(4, 250).sum(1)
        self.assertAllClose(masses, np.bincount(drawn // 250) / COUNT, atol=0.015)
