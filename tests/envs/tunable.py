"""One task with parameters, in the graph and on the host. It pays its `level`."""

import tensorflow as tf

from sestet import envs, utils


class InGraph(envs.GraphEnvironment):
    observation_spec = utils.Spec([1])
    action_spec = utils.Spec([], tf.int64, 0, 1, categorical=True)
    max_episode_steps = 2
    shared_variables = ("goal",)

    def __init__(self, num_envs=1):
        super().__init__(num_envs)
        self.level = tf.Variable(tf.ones([num_envs]))
        self.goal = tf.Variable([0.0, 0.0, 0.0])
        self.plain = 0.0

    def raise_level(self, by=1.0):
        return self.level.assign_add(tf.fill([self.num_envs], by))

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def transition(self, state, action, seed):
        reward = self.level + tf.tensordot(self.goal, [1.0, 1.0, 1.0], 1) + self.plain
        return state, reward, tf.zeros([self.num_envs], tf.bool)
