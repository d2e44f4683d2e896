"""Distributions, the values of actions, and explained variance."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, networks, utils
from tests.agents import support
from tests.agents.support import each, make

OBSERVATION = np.float32([[0.3, -1.0], [1.0, 2.0]])
RANGE = utils.Spec([2], tf.float32, [1, -np.inf], [5, np.inf])
MASKED = {"x": support.VECTOR, "action_mask": utils.Spec([3], tf.bool)}
SEEN = {"x": OBSERVATION, "action_mask": np.array([[1, 0, 1], [1, 1, 1]], bool)}
NO_Q = (*support.ON_POLICY, agents.AlphaZero, agents.BC, agents.HIDIO)


def shaken(agent):
    random = np.random.default_rng(0)
    for weight in agent.trainable_variables:
        weight.assign(0.3 * random.normal(size=weight.shape))
    agent.steps.assign(15_000.0)
    return agent


class InsideTest(support.AgentsCase):
    @each(support.WITH_CHOICES)
    def test_with_masked_choices(self, agent_class):
        settings = support.known(agent_class, rows_per_step=16)
        agent = make(agent_class, support.CHOICE, MASKED, **settings)
        if agent_class in support.BANDITS:  # Rewards give their values a unit.
            rows = {key: np.stack([x] * 8) for key, x in SEEN.items()}
            seen = {"observation": rows, "next_observation": rows}
            support.update(agent, support.batch_for(agent, 8, 2, **seen))
        agent = shaken(agent)
        state = agent.initial_state(2)
        if agent_class is agents.HIDIO:
            state["step"] += 1  # A skill is held.
        probs = agent.action_distribution(SEEN, state).probs_parameter()
        expected = [agent.log_prob(SEEN, state, [i, i]) for i in range(3)]
        self.assertAllClose(probs, np.exp(expected).T)
        self.assertEqual(probs[0, 1], 0)
        if agent_class in NO_Q:
            with self.assertRaisesRegex(utils.SestetError, "of actions"):
                agent.action_values(SEEN, state)
            return
        values = agent.action_values(SEEN, state).numpy()
        self.assertAllEqual(np.isfinite(values), SEEN["action_mask"])
        self.assertAllClose(
            agent.action_values(SEEN, state, [2, 1]), values[[0, 1], [2, 1]]
        )
        if not isinstance(agent.policy_head(), networks.Policy):
            self.assertAllEqual(agent.serve(SEEN, state, 0)[0], values.argmax(1))
            self.assertAllClose(agent.value(SEEN, state), values.max(1))

    @parameterized.parameters(
        (agents.PPO, RANGE, {}),
        (agents.PPO, utils.Spec([2], tf.float32, 1, 5), {"distribution": "beta"}),
        (agents.SAC, RANGE, {}),
        (agents.SARSA, RANGE, {"deterministic": False}),
    )
    def test_a_density_is_in_the_actions_units(self, agent_class, spec, settings):
        agent, action = (
            shaken(make(agent_class, spec, **settings)),
            [[2.0, 3.0], [4.5, 1.5]],
        )
        distribution = agent.action_distribution(OBSERVATION, {})
        self.assertAllClose(
            distribution.log_prob(action), agent.log_prob(OBSERVATION, {}, action), 1e-5
        )
        many = np.repeat(OBSERVATION[:1], 4000, 0)
        self.assertAllClose(
            np.median(distribution.sample(4000, seed=[1, 2])[:, 0], 0),
            np.median(agent.serve(many, {}, 0, greedy=False)[0], 0),
            atol=0.15,
        )

    def test_values_of_actions_are_learned_in_the_rewards_units(self):
        agent = make(agents.DQN, n_step=1, learning_rate=0.02, normalize_rewards=True)
        batch = support.batch_for(agent, 1, 60, terminated=True)
        batch = batch._replace(reward=tf.gather([10.0, -30.0, 50.0], batch.action))
        update = tf.function(lambda: agent.update(batch, {}, 0), autograph=False)
        for _ in range(400):
            update()
        values = agent.action_values(batch.observation[0], {})
        self.assertAllClose(np.mean(values, 0), [10, -30, 50], atol=2)

    def test_a_deterministic_actor_has_values_and_no_distribution(self):
        agent = shaken(make(agents.TD3))
        greedy = agent.serve(OBSERVATION, {}, 0)[0]
        value = agent.value(OBSERVATION, {})
        self.assertAllClose(agent.action_values(OBSERVATION, {}, greedy), value)
        self.assertNotAllClose(agent.action_values(OBSERVATION, {}, -greedy), value)
        with self.assertRaisesRegex(utils.SestetError, "no action distribution"):
            agent.action_distribution(OBSERVATION, {})

    @each(support.ON_POLICY)
    def test_explained_variance(self, agent_class):
        agent = make(agent_class, normalize_rewards=False)
        batch = support.batch_for(agent, terminated=True)
        values = support.values_of(agent, batch.observation)
        reward = np.float32(values + 0.2 * batch.reward)
        found = support.update(agent, batch._replace(reward=reward))
        expected = 1 - np.var(reward - values) / np.var(reward)
        self.assertAllClose(found["explained_variance"], expected, atol=1e-4)
