"""Tasks of one decision, whose best return is 1, for what networks must perceive."""

import numpy as np
import tensorflow as tf

from sestet import envs, training, utils
from tests.agents import support

TWO = utils.Spec((), tf.int32, 0, 1, categorical=True)


class Quiz(envs.GraphEnvironment):
    """Pays 1 for the action that `draw(seed, size)` gives beside an observation."""

    def __init__(self, observation_spec, draw, action_spec=TWO, num_envs=64):
        super().__init__(num_envs)
        self.observation_spec, self.action_spec = observation_spec, action_spec
        self._draw = draw

    def initial(self, seed):
        observation, right = self._draw(seed, self.num_envs)
        return {"observation": observation, "right": tf.cast(right, tf.int32)}

    def observe(self, state):
        return state["observation"]

    def transition(self, state, action, seed):
        reward = tf.cast(tf.equal(action, state["right"]), tf.float32)
        return state, reward, tf.ones_like(reward, tf.bool)

    def accuracy(self, agent, size=1000):
        """The share of new questions that the greedy policy gets right."""
        observation, right = self._draw(utils.fold_seed(99, 0), size)
        action = agent.act(observation, agent.initial_state(size), 0, greedy=True)[0]
        return np.mean(action.numpy() == np.asarray(right))


def trained(agent_class, env, steps, xla=False, **settings):
    agent = support.make(agent_class, env.action_spec, env.observation_spec, **settings)
    training.Trainer(agent, env, progress=False, eval_every=0, xla=xla).run(steps)
    return agent
