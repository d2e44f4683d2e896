import numpy as np
import tensorflow as tf

from sestet import agents, testing
from tests.agents import support
from tests.agents.support import Constant, make


class SARSATest(support.TestCase):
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


class OnPolicyDeterministicTest(testing.AgentTestCase):
    """The other side of each of SARSA's switches from that in the conformance list."""

    actions = "continuous"
    steps = 200_000
    # The recurrent, stochastic SARSA goes through these, on the same code.
    check_host_equals_graph = check_no_retracing = check_eager_equals_compiled = None

    def make_agent(self, observation_spec, action_spec, discount):
        return agents.SARSA(
            observation_spec,
            action_spec,
            discount=discount,
            replay=None,
            rollout_length=8,
            deterministic=True,
            dqda_clipping=1.0,
            noise_stddev=0.4,
            hidden_sizes=(32, 32),
            target_rate=0.2,
            learning_rate=agents.LinearSchedule(5e-3, 0, self.steps),
        )
