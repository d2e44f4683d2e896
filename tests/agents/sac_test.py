import numpy as np
import tensorflow as tf

from sestet import agents
from tests.agents import support
from tests.agents.support import Constant, batch_for, make, set_biases, update


class SACTest(support.AgentsCase):
    def test_the_discrete_soft_value_is_the_exact_expectation(self):
        entropy = agents.EntropySettings(initial_temperature=2.0)
        probabilities, values = np.float32([0.5, 0.3, 0.2]), np.float32([5, 1, 0])
        for prior, log_prior in ((None, 0.0), (agents.UniformPrior(), -np.log(3))):
            agent = make(
                agents.SAC,
                support.CHOICE,
                actor=Constant(),
                critic=Constant(),
                entropy=entropy,
                prior=prior,
                discount=0.5,
            )
            set_biases(agent, values)
            set_biases(agent.policy, np.log(probabilities))
            batch = batch_for(agent, 1, 1, reward=1, action=np.int32([[2]]))
            soft = probabilities @ (values - 2.0 * (np.log(probabilities) - log_prior))
            self.assertAllClose(agent.update(batch, {}, 0).priorities, [1 + 0.5 * soft])

    def test_each_kind_of_action_has_its_own_entropy(self):
        agent = make(agents.SAC, actor=Constant())
        metrics = update(agent, batch_for(agent, 1, 4000))
        x = np.random.default_rng(0).normal(size=10**5)
        squashed = 0.5 * np.log(2 * np.pi * np.e) + np.mean(np.log(1 - np.tanh(x) ** 2))
        self.assertNear(metrics["continuous_entropy"], 2 * squashed, 0.03)
        self.assertNear(metrics["discrete_entropy"], np.log(3), 1e-5)

    def test_the_repeat_prior_is_a_distribution_over_allowed_actions(self):
        prior = agents.RepeatActionPrior(probability=0.7, scale=0.1)
        allowed = tf.constant([[True, True, True], [False, True, True], [True] * 3])
        previous = tf.constant([[True, False, False]] * 2 + [[False] * 3])
        expected = [[0.8, 0.1, 0.1], [0, 0.5, 0.5], [1 / 3] * 3]
        self.assertAllClose(prior.discrete_probs(allowed, previous), expected)
        action, started = tf.constant([[0.2], [-0.9], [0.2]]), [True, True, False]
        log_density = prior.continuous_log_prob(action, tf.fill([3, 1], 0.2), started)
        peak = 0.7 / np.sqrt(2 * np.pi * 0.01)
        self.assertAllClose(np.exp(log_density), [peak + 0.15, 0.15, 0.5], rtol=1e-5)

    def test_the_entropy_becomes_minus_the_kl_from_the_repeat_prior(self):
        prior = agents.RepeatActionPrior(probability=0.7)
        agent = make(
            agents.SAC, support.CHOICE, actor=Constant(), prior=prior, learning_rate=0.0
        )
        batch, first = batch_for(agent, 1), agent.initial_state(6)
        later = agent.act(batch.observation[0], first, 0)[2]
        found = [
            agent.update(batch, x, 0).metrics["discrete_entropy"]
            for x in (first, later)
        ]
        # The policy is uniform, as is the prior at the start of an episode.
        self.assertAllClose(found, [0, np.mean(np.log(3 * np.array([0.8, 0.1, 0.1])))])
