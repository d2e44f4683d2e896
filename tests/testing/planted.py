"""A small agent of a user's own, in which faults can be planted."""

import dataclasses

import tensorflow as tf

from sestet import agents, utils
from sestet.testing import probes

CELLS = 64


@dataclasses.dataclass(frozen=True)
class Faults:
    """With `misreads_each_probe`, each probe meets the one fault that it must find."""

    misreads_each_probe: bool = False
    ignores_masks: bool = False
    counts_in_python: bool = False
    draws_statefully: bool = False
    changes_its_state_type: bool = False
    serves_another_policy: bool = False


def cell(observation):
    if "position" in observation:
        return tf.cast(observation["position"][..., 0] > 0, tf.int32)
    cue = tf.cast(observation["cue"][..., 0] > 0, tf.int32)
    return 8 * observation["probe"] + 2 * observation["step"] + cue


def misread(batch, discount):
    """The batch and its discounts, with another fault in the rows of each probe."""
    seen = batch.observation
    # The delayed reward has the first probe's label, at steps which that never takes.
    delayed = (seen["probe"] == 0) & (seen["step"] > 0)

    def playing(name):
        return (seen["probe"] == probes.NAMES.index(name)) & ~delayed

    terminated = batch.terminated & ~playing("constant_reward")
    terminated |= batch.truncated & playing("time_limit")
    shifted = tf.roll(batch.reward, 1, 0)
    reward = tf.where(playing("reward_by_observation"), shifted, batch.reward)
    reward = tf.where(playing("best_action"), -reward, reward)
    discount = tf.where(playing("discounting"), 1.0, tf.where(delayed, 0.0, discount))
    return batch._replace(terminated=terminated, reward=reward), discount


class Table(agents.Agent):
    """Tabular Q-learning from uniformly drawn actions."""

    def __init__(self, observation_spec, action_spec, discount, faults):
        super().__init__(observation_spec, action_spec)
        self._discount, self._faults, self._calls = discount, faults, 0
        self.table = tf.Variable(tf.zeros([CELLS, 3]))

    @property
    def data_request(self):
        return agents.DataRequest(rollout_length=4, window_length=4)

    def _allowed(self, scores, observation):
        if self._faults.ignores_masks:
            return scores
        return tf.where(observation["action_mask"], scores, -1e9)

    def _q(self, observation):
        return self._allowed(tf.gather(self.table, cell(observation)), observation)

    def value(self, observation, state):
        return tf.reduce_max(self._q(observation), -1)

    def initial_state(self, batch_size):
        return {"unused": tf.zeros([batch_size])}

    def reset_state(self, state, done):
        return state

    def act(self, observation, state, seed, greedy=False):
        scores = self._q(observation)
        if not greedy:
            noise = utils.random_uniform(seed, tf.shape(scores))
            if self._faults.draws_statefully:
                noise = tf.random.uniform(tf.shape(scores))
            scores = self._allowed(noise, observation)
        if self._faults.changes_its_state_type:
            state = {"unused": tf.cast(state["unused"], tf.float64)}
        return tf.argmax(scores, -1, tf.int32), (), state

    def serve(self, observation, state, seed, greedy=True):
        greedy = greedy and not self._faults.serves_another_policy
        return super().serve(observation, state, seed, greedy)

    def update(self, batch, state, seed, weights=None):
        discount = self._discount
        if self._faults.misreads_each_probe:
            batch, discount = misread(batch, discount)
        self._calls += 1
        rate = 0.5 / self._calls if self._faults.counts_in_python else 0.5
        after = self.value(batch.next_observation, state)
        targets = batch.reward + batch.bootstrap_discount(discount) * after
        hot = tf.one_hot(3 * cell(batch.observation) + batch.action, CELLS * 3)
        errors = hot * (targets[..., None] - tf.reshape(self.table, [-1]))
        means = tf.math.divide_no_nan(
            *(tf.reduce_sum(x, [0, 1]) for x in (errors, hot))
        )
        self.table.assign_add(rate * tf.reshape(means, [CELLS, 3]))
        return agents.UpdateResult({})
