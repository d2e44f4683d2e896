"""An agent that costs next to nothing to train, and whose score its settings decide."""

import os
import time

import gin
import tensorflow as tf

from sestet import agents, envs, utils

AGENT, ENV = f"{__name__}:Dial", f"{__name__}:Peak"
QUICK = ("Trainer.xla=False", "Trainer.eval_episodes=1", "Trainer.eval_every=1")


class Peak(envs.GraphEnvironment):
    """One step, which pays most for the action 0.3."""

    observation_spec = action_spec = utils.Spec([], tf.float32, -9, 9)

    def initial(self, seed):
        return tf.zeros([self.num_envs])

    def transition(self, state, action, seed):
        return state, -tf.abs(action - 0.3), tf.ones([self.num_envs], tf.bool)


@gin.configurable
class Dial(agents.Agent):
    """Always takes `level`, plus a thousandth of its seed."""

    def __init__(self, observation_spec, action_spec, level=0.0, fate=None, seed=0):
        super().__init__(observation_spec, action_spec)
        self.level, self.seed = level, seed
        self.action = tf.Variable(level + seed / 1000)
        if fate == "raises":
            raise RuntimeError("It was fated.")
        if fate == "dies":
            os._exit(7)
        while fate and os.path.exists(fate):
            time.sleep(0.05)

    @property
    def data_request(self):
        return agents.DataRequest(rollout_length=1, window_length=1)

    def act(self, observation, state, seed, greedy=False):
        return observation + self.action, (), state

    def update(self, batch, state, seed, weights=None):
        return agents.UpdateResult({"pid": tf.constant(os.getpid() / 1e6, tf.float64)})
