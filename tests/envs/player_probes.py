"""Environments with several players, whose transitions and values are known."""

import numpy as np
import pettingzoo
import tensorflow as tf
from gymnasium import spaces

from sestet import envs, utils

CLOCK = spaces.Box(0, 99, (2,))


class Leaver(pettingzoo.ParallelEnv):
    """Four steps. 0 stays for all, 1 leaves after one, 2 joins after two, 3 never.

    A player sees [its number, the time] and is paid its number + 1 in each step. Player
    0 is truncated at the end, and the others terminate. The state is the time.
    """

    metadata = {"name": "leaver"}  # noqa: RUF012
    state_space = spaces.Box(0, 99, (1,))

    def __init__(self, render_mode=None):
        self.possible_agents = [("p", i) for i in range(4)]
        self.render_mode = render_mode

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.array([self.time], np.float32)

    def render(self):
        return np.full((8, 8, 3), 60 * self.time, np.uint8)

    def _seen(self, agents):
        seen = {x: np.array([x[1], self.time], np.float32) for x in agents}
        return seen | {"common": "no player"}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, self.possible_agents[:2]
        return self._seen(self.agents), {x: {} for x in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents), actions
        self.time += 1
        rewards = {x: x[1] + 1 for x in self.agents}
        infos = {x: {"cost": x[1]} for x in self.agents}
        everyone = self.agents + [("p", 2)] * (self.time == 2)
        ended = {x: (x[1], self.time) in ((1, 1), (2, 4)) for x in everyone}
        cut = {x: (x[1], self.time) == (0, 4) for x in everyone}
        self.agents = [x for x in everyone if not (ended[x] or cut[x])]
        return self._seen(everyone), rewards, ended, cut, infos


class Late(pettingzoo.AECEnv):
    """The turns are a, a, b, a, b. Move k pays 10**k to the player who did not make it.

    A player sees [its number, the moves made]. Its info allows only action k % 2.
    """

    TURNS = "aabab"

    def __init__(self):
        self.possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([agent == "b", self.time], np.float32)

    def _turn(self):
        self.agent_selection = self.TURNS[self.time % 5]
        mask = np.eye(2, dtype=np.int8)[self.time % 2]
        self.infos = {x: {"action_mask": mask} for x in self.agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "b"]
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict(self.terminations)
        self._turn()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action == self.time % 2
        self._cumulative_rewards[mover] = 0
        self.rewards = {x: 10**self.time * (x != mover) for x in self.agents}
        self._accumulate_rewards()
        self.time += 1
        self.terminations = dict.fromkeys(self.agents, self.time == 5)
        return self._turn()


class GraphLeaver(envs.MultiPlayerEnvironment):
    """`Leaver` in the graph. An absent player's observation is NaN."""

    players = ("p_0", "p_1", "p_2", "p_3")
    observation_spec = utils.Spec([2], tf.float32, 0, 99)
    action_spec = utils.Spec([], tf.int64, 0, 1, categorical=True)
    state_spec = utils.Spec([1], tf.float32, 0, 99)
    max_episode_steps = 4

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def acting(self, time):
        return (time >= [0, 0, 2, 99]) & (time < [99, 1, 99, 99])

    def observe(self, time):
        there = self.acting(time) | self.acting(time - 1)
        return {
            x: tf.where(there[:, i, None], tf.concat([0 * time + i, time], 1), np.nan)
            for i, x in enumerate(self.players)
        }

    def transition(self, time, action, seed):
        acted = tf.cast(self.acting(time), tf.float32)
        ended = tf.equal(time + 1, [-1, 1, 4, -1])
        return time + 1, acted * [1, 2, 3, 4], ended, {"cost": acted * [0, 1, 2, 3]}


class GraphLate(envs.TurnBasedEnvironment):
    """`Late` in the graph, without its masks."""

    players = ("a", "b")
    observation_spec = utils.Spec([2], tf.float32, 0, 99)
    action_spec = utils.Spec([], tf.int64, 0, 1, categorical=True)

    def initial(self, seed):
        return tf.zeros([self.num_envs], tf.int32)

    def to_move(self, time):
        return tf.gather([0, 0, 1, 0, 1, 0], time)

    def observe(self, time):
        return tf.cast(tf.stack([self.to_move(time), time], 1), tf.float32)

    def transition(self, time, action, seed):
        amount = 10 ** tf.cast(time, tf.float32)[:, None]
        return time + 1, amount * tf.one_hot(1 - self.to_move(time), 2), time == 4


class TwoStep(envs.MultiPlayerEnvironment):
    """The game of Rashid et al. (2018). The first player picks A, worth 7, or B."""

    players = ("first", "second")
    observation_spec = state_spec = utils.Spec([], tf.int32, 0, 2, categorical=True)
    action_spec = utils.Spec([], tf.int32, 0, 1, categorical=True)

    def initial(self, seed):
        return tf.zeros([self.num_envs], tf.int32)

    def observe(self, state):
        return dict.fromkeys(self.players, state)

    def transition(self, state, action, seed):
        first, second = action["first"], action["second"]
        pay = tf.gather([0.0, 1.0, 8.0], first + second)
        pay = tf.where(state == 2, pay, 7 * tf.cast(state, tf.float32))
        return tf.where(state == 0, 1 + first, 0), tf.stack([pay, pay], 1), state > 0
