"""The probes find faults that are planted in an actor, with each kind of action."""

import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, networks, ops, utils
from sestet.utils import nests
from tests.testing import agent_case_test
from tests.testing.planted import CELLS, cell


class Actor(agents.Agent):
    """A tabular policy gradient, with no critic, for any kind of action."""

    def __init__(self, observation_spec, action_spec, discount, fault):
        super().__init__(observation_spec, action_spec)
        self._discount, self._fault = discount, fault
        tf.random.set_seed(0)
        self.head = networks.DistributionHead(action_spec, initial_scale=0.3)
        self.head(tf.zeros([1, CELLS]))

    @property
    def data_request(self):
        sample = tf.nest.map_structure(
            lambda spec: tf.TensorSpec(spec.shape, spec.dtype), self.action_spec
        )
        return agents.DataRequest(rollout_length=8, window_length=8, extras_spec=sample)

    def _policy(self, observation):
        return self.head(tf.one_hot(cell(observation), CELLS), observation)

    def act(self, observation, state, seed, greedy=False):
        sample = self.head.sample(self._policy(observation), seed, greedy)
        return self.head.to_action(sample), sample, state

    def update(self, batch, state, seed, weights=None):
        returns = ops.discounted_returns(
            batch.reward,
            batch.bootstrap_discount(self._discount),
            tf.zeros_like(batch.reward),
            continues_t=batch.continues,
        )
        if self._fault == "myopic":
            returns = batch.reward
        observation, sample, advantage = nests.merge_time(
            (batch.observation, batch.extras, returns - tf.reduce_mean(returns))
        )
        with tf.GradientTape() as tape:
            policy = self._policy(observation)
            gain = advantage * utils.compute_log_probability(policy, sample)
            gain = tf.reduce_mean(gain)
        rate = -0.1 if self._fault == "descends" else 0.1
        # The deviation stays as it is, which keeps plain gradient steps stable.
        tables = [v for v in self.trainable_variables if v.shape.rank == 2]
        for table, slope in zip(tables, tape.gradient(gain, tables), strict=True):
            table.assign_add(rate * slope)
        return agents.UpdateResult({})


def variant(fault, **settings):
    def make_agent(self, observation_spec, action_spec, discount):
        return Actor(observation_spec, action_spec, discount, fault)

    return agent_case_test.variant(make_agent=make_agent, has_values=False, **settings)


class FaultsTest(agent_case_test.FaultsCase):
    @parameterized.parameters("discrete", "continuous", "mixed")
    def test_an_actor_that_ignores_the_future(self, actions):
        sound, myopic = (
            variant(x, actions=actions, steps=200_000) for x in (None, "myopic")
        )
        self.assert_passes(sound, "best_action", "delayed_reward")
        self.assert_passes(myopic, "best_action")
        self.assert_fails(myopic, "delayed_reward")

    def test_an_actor_whose_loss_has_the_wrong_sign(self):
        self.assert_fails(variant("descends"), "best_action")
