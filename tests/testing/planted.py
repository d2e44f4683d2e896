"""Two small agents of a user's own, in which faults can be planted."""

import dataclasses

import tensorflow as tf

from sestet import agents, networks, ops, utils
from sestet.utils import nests

CELLS = 64


@dataclasses.dataclass(frozen=True)
class Faults:
    bootstraps_past_the_end: bool = False
    shifts_rewards: bool = False
    never_discounts: bool = False
    stops_at_time_limits: bool = False
    ignores_the_future: bool = False
    descends: bool = False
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
        if self._faults.stops_at_time_limits:
            batch = batch._replace(terminated=batch.done)
        if self._faults.bootstraps_past_the_end:
            batch = batch._replace(terminated=tf.zeros_like(batch.done))
        if self._faults.shifts_rewards:
            batch = batch._replace(reward=tf.roll(batch.reward, 1, 0))
        discount = 1.0 if self._faults.never_discounts else self._discount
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


class Actor(agents.Agent):
    """A tabular policy gradient, with no critic, for any kind of action."""

    def __init__(self, observation_spec, action_spec, discount, faults):
        super().__init__(observation_spec, action_spec)
        self._discount, self._faults = discount, faults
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
        if self._faults.ignores_the_future:
            returns = batch.reward
        observation, sample, advantage = nests.merge_time(
            (batch.observation, batch.extras, returns - tf.reduce_mean(returns))
        )
        with tf.GradientTape() as tape:
            policy = self._policy(observation)
            gain = advantage * utils.compute_log_probability(policy, sample)
            gain = tf.reduce_mean(gain)
        rate = -0.1 if self._faults.descends else 0.1
        # The deviation stays as it is, which keeps plain gradient steps stable.
        tables = [v for v in self.trainable_variables if v.shape.rank == 2]
        for table, slope in zip(tables, tape.gradient(gain, tables), strict=True):
            table.assign_add(rate * slope)
        return agents.UpdateResult({})
