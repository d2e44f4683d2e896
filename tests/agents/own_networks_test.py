"""Every agent trains all the weights of a user's networks, Sonnet's or Keras's."""

import sonnet as snt
import tensorflow as tf

from sestet import agents, utils
from tests.agents import keras_support as models
from tests.agents import support

KERAS, TF_KERAS = models.PACKAGES.values()
TRAINED = [x for x in support.ALL if x not in support.LINEAR_BANDITS]
FAMILIES = (agents.PPO, agents.DQN, agents.SAC)


def sonnet_networks():
    def layers():
        return snt.nets.MLP([6, 6], activation=tf.tanh, activate_final=True)

    core = snt.DeepRNN([snt.GRU(4), snt.LSTM(5)])
    return {
        "encoder": layers(),
        "recurrent": core,
        "critic": layers(),
        "actor": layers(),
    }


def keras_networks(k, cell):
    return {
        "encoder": models.Holder(k),
        "recurrent": cell(4),
        "critic": models.subclassed(k),
        "actor": models.sequential(k),
    }


class OwnNetworksTest(support.TestCase):
    def assert_all_learn(self, agent_class, networks):
        if agent_class in (agents.AlphaZero, *support.BANDITS):
            del networks["recurrent"]
        if agent_class is agents.BC:
            del networks["critic"]
        networks = support.known(agent_class, **networks)
        settings = support.known(
            agent_class,
            burn_in=0,
            sequence_length=2,
            n_step=1,
            actor_period=1,
            epochs=1,
            rows_per_step=12,
        )
        agent = support.make(agent_class, **networks, **settings)
        for network in networks.values():
            self.assertGreaterEqual(len(models.weights(network)), 3)
        variables = models.weights(networks)
        self.assertContainsSubset(
            map(id, variables), map(id, agent.trainable_variables)
        )
        before = support.arrays(variables)
        support.update(agent, support.batch_for(agent, support.rows_for(agent)))
        self.assertNotIn(False, support.moved(before, variables))

    @support.each(TRAINED)
    def test_keras_and_sonnet_together(self, agent_class):
        """Keras's weights are the ones that `tf.Module` would not find."""
        networks = keras_networks(KERAS, KERAS.layers.SimpleRNNCell)
        self.assert_all_learn(agent_class, networks)

    @support.each(FAMILIES)
    def test_sonnet(self, agent_class):
        self.assert_all_learn(agent_class, sonnet_networks())

    @support.each(FAMILIES)
    def test_tf_keras(self, agent_class):
        networks = keras_networks(TF_KERAS, TF_KERAS.layers.LSTMCell)
        self.assert_all_learn(agent_class, networks)

    @support.each(support.LINEAR_BANDITS)
    def test_a_linear_bandit_learns_on_the_features_of_an_encoder(self, agent_class):
        encoder = KERAS.layers.Dense(1, "relu", False, "ones")
        agent = support.make(agent_class, encoder=encoder, ridge=1e-3)
        batch = support.batch_for(agent, 1, 200)
        reward = encoder(batch.observation)[..., 0]
        action = utils.random_integers(0, [1, 200], 3)
        support.update(agent, batch._replace(reward=reward, action=action))
        self.assertAllClose(
            agent.value([[1.0, 2.0], [1.0, -2.0]], {}), [3, 0], atol=0.01
        )
