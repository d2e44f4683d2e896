import numpy as np
import tensorflow as tf

from sestet import agents
from tests.agents import support
from tests.agents.support import Constant, make


class SARSATest(support.AgentsCase):
    def test_noise_is_ornstein_uhlenbeck_and_restarts_with_each_episode(self):
        agent = make(
            agents.SARSA,
            actor=Constant(),
            deterministic=True,
            noise_stddev=0.1,
            noise_damping=0.25,
        )
        observation, ended = tf.zeros([4000, 2]), np.arange(4000) < 2000
        first, _, state = agent.act(observation, agent.initial_state(4000), 0)
        second, _, state = agent.act(observation, agent.reset_state(state, ended), 1)
        first, second = first.numpy(), second.numpy()
        for rows, kept in ((ended, 0.0), (~ended, 0.75)):
            fresh = (second - kept * first)[rows].ravel()
            self.assertNear(fresh.std(), 0.1, 0.005)
            self.assertNear(np.corrcoef(fresh, first[rows].ravel())[0, 1], 0, 0.05)
        self.assertAllEqual(
            agent.act(observation, state, 2, greedy=True)[0], observation
        )
