"""Two of mpe2's tasks in the graph, where they step many times faster."""

import numpy as np
import tensorflow as tf

from sestet import envs, utils
from sestet.utils import Nest, Seed

_PUSHES = 5 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], np.float32)
_OTHERS = [[1, 2], [0, 2], [0, 1]]
_DIAMETER, _MARGIN = 0.3, 1e-3


def _moved(state: Nest, force: tf.Tensor) -> Nest:
    place = state["place"] + 0.1 * state["speed"]
    return state | {"place": place, "speed": 0.75 * state["speed"] + 0.1 * force}


class Spread(envs.MultiPlayerEnvironment):
    """Three players are to cover three landmarks without colliding."""

    players = ("agent_0", "agent_1", "agent_2")
    observation_spec, state_spec = utils.Spec([18]), utils.Spec([54])
    action_spec = utils.Spec([], tf.int64, 0, 4, categorical=True)
    max_episode_steps = 25

    def initial(self, seed: Seed) -> Nest:
        places = utils.random_uniform(seed, [2, self.num_envs, 3, 2], -1.0, 1.0)
        return {"place": places[0], "speed": 0 * places[0], "landmarks": places[1]}

    def _to_others(self, place: tf.Tensor) -> tf.Tensor:
        return tf.gather(place, _OTHERS, axis=1) - place[:, :, None]

    def global_state(self, state: Nest) -> tf.Tensor:
        place, others = state["place"], self._to_others(state["place"])
        own = tf.stack([state["speed"], place], 2)
        landmarks = state["landmarks"][:, None] - place[:, :, None]
        return tf.reshape(tf.concat([own, landmarks, others, 0 * others], 2), [-1, 54])

    def observe(self, state: Nest) -> Nest:
        parts = tf.split(self.global_state(state), 3, 1)
        return dict(zip(self.players, parts, strict=True))

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Nest, ...]:
        others = self._to_others(state["place"])
        distance = tf.norm(others, axis=-1, keepdims=True)
        overlap = tf.nn.softplus((_DIAMETER - distance) / _MARGIN) * _MARGIN
        force = tf.gather(_PUSHES, tf.stack([action[x] for x in self.players], 1))
        force -= 100 * tf.reduce_sum(others / distance * overlap, 2)
        state = _moved(state, force)
        place = state["place"]

        gaps = tf.norm(state["landmarks"][:, None] - place[:, :, None], axis=-1)
        uncovered = tf.reduce_sum(tf.reduce_min(gaps, 1), 1, keepdims=True)
        touching = tf.norm(self._to_others(place), axis=-1) < _DIAMETER
        collisions = tf.reduce_sum(tf.cast(touching, tf.float32), 2)
        return state, -(uncovered + collisions) / 2, tf.zeros([self.num_envs], tf.bool)


class SpeakerListener(envs.MultiPlayerEnvironment):
    """A speaker, who knows the goal, has three words to guide a listener there."""

    players = ("speaker_0", "listener_0")
    observation_specs = {"speaker_0": utils.Spec([3]), "listener_0": utils.Spec([11])}  # noqa: RUF012
    action_specs = {  # noqa: RUF012
        "speaker_0": utils.Spec([], tf.int64, 0, 2, categorical=True),
        "listener_0": utils.Spec([], tf.int64, 0, 4, categorical=True),
    }
    state_spec = utils.Spec([14])
    max_episode_steps = 25

    def initial(self, seed: Seed) -> Nest:
        place_seed, goal_seed = utils.split_seed(seed)
        places = utils.random_uniform(place_seed, [self.num_envs, 4, 2], -1.0, 1.0)
        goal = tf.argmax(utils.random_uniform(goal_seed, [self.num_envs, 3]), 1)
        return {
            "place": places[:, 0],
            "speed": 0 * places[:, 0],
            "landmarks": places[:, 1:],
            "goal": tf.one_hot(goal, 3),
            "word": tf.zeros([self.num_envs, 3]),
        }

    def global_state(self, state: Nest) -> tf.Tensor:
        colour = 0.15 + 0.5 * state["goal"]
        offsets = tf.reshape(state["landmarks"] - state["place"][:, None], [-1, 6])
        return tf.concat([colour, state["speed"], offsets, state["word"]], 1)

    def observe(self, state: Nest) -> Nest:
        parts = tf.split(self.global_state(state), [3, 11], 1)
        return dict(zip(self.players, parts, strict=True))

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Nest, ...]:
        state = _moved(state, tf.gather(_PUSHES, action["listener_0"]))
        state["word"] = tf.one_hot(action["speaker_0"], 3)
        goal = tf.reduce_sum(state["landmarks"] * state["goal"][..., None], 1)
        reward = -tf.reduce_sum(tf.square(goal - state["place"]), 1, keepdims=True)
        return state, tf.tile(reward, [1, 2]), tf.zeros([self.num_envs], tf.bool)
