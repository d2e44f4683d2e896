"""What the networks must learn to perceive and to remember."""

import tempfile

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, envs, networks, training, utils
from tests.agents import support, tasks
from tests.agents.action_features_test import CHOICE, SPEC, offers
from tests.agents.tasks import TWO
from tests.networks.parts_test import BOARD

REPLAY = agents.ReplaySettings(warmup_steps=256, steps_per_update=16, capacity=9000)


class Echo(gymnasium.Env):
    """Shows a text and a sequence. It pays if the action says whether the text begins
    with "a", and again if it says whether the sequence is empty."""

    observation_space = spaces.Dict(
        text=spaces.Text(3, charset="abc"), seen=spaces.Sequence(spaces.Box(0, 1))
    )
    action_space = spaces.MultiDiscrete([2, 2])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        letters, count = self.np_random.integers(1, 4), self.np_random.integers(3)
        text = "".join(self.np_random.choice(list("abc"), letters))
        seen = tuple(self.np_random.random([count, 1], np.float32))
        self.shown = {"text": text, "seen": seen}
        return self.shown, {}

    def step(self, action):
        right = self.shown["text"][0] == "a", not self.shown["seen"]
        return self.shown, float(np.sum(action == right)), True, False, {}


class LongRecall(envs.GraphEnvironment):
    """Shows a cue in the first step, and pays for naming it `delay` steps later."""

    observation_spec = utils.Spec([2])
    action_spec = TWO

    def __init__(self, num_envs=32, delay=30):
        super().__init__(num_envs)
        self._delay = delay

    def initial(self, seed):
        cue = utils.random_integers(seed, [self.num_envs], 2)
        return {"cue": cue, "step": tf.zeros_like(cue)}

    def observe(self, state):
        cue = (2 * state["cue"] - 1) * tf.cast(tf.equal(state["step"], 0), tf.int32)
        asked = tf.cast(tf.equal(state["step"], self._delay), tf.int32)
        return tf.cast(tf.stack([cue, asked], 1), tf.float32)

    def transition(self, state, action, seed):
        asked = tf.equal(state["step"], self._delay)
        reward = tf.cast(asked & tf.equal(action, state["cue"]), tf.float32)
        return state | {"step": state["step"] + 1}, reward, asked


class ActionFeaturesTest(support.TestCase):
    @parameterized.named_parameters(
        ("PPO", agents.PPO, {"rollout_length": 2, "epochs": 4}),
        ("DQN", agents.DQN, {"replay": REPLAY, "n_step": 1}),
        ("SAC", agents.SAC, {"replay": REPLAY}),
    )
    def test_it_picks_among_items_that_it_never_saw(self, agent_class, settings):
        env = tasks.Quiz(SPEC, offers, CHOICE)
        agent = tasks.trained(
            agent_class, env, 8192, hidden_sizes=(32,), learning_rate=0.01, **settings
        )
        self.assertGreater(env.accuracy(agent), 0.85)  # Chance is about 0.27.


class EncodersTest(support.TestCase):
    def test_a_text_and_a_sequence_are_learned_from(self):
        env = envs.load(Echo, 16, max_sequence_length=2)
        agent = tasks.trained(
            agents.A2C, env, 8000, rollout_length=2, learning_rate=0.01
        )
        self.assertEqual(training.evaluate(agent, env, 100).mean_return, 2)

    def test_one_id_among_100000_is_told_from_all_others(self):
        def draw(seed, size):
            special = utils.random_uniform(seed, [size]) < 0.5
            others = utils.random_integers(utils.fold_seed(seed, 1), [size], 100_000)
            ids = tf.where(special, 77_777, others)
            return ids, tf.equal(ids, 77_777)

        env = tasks.Quiz(utils.Spec((), tf.int32, 0, 99_999, categorical=True), draw)
        agent = tasks.trained(
            agents.A2C, env, 10_000, xla=True, rollout_length=1, learning_rate=0.01
        )
        self.assertGreater(env.accuracy(agent), 0.99)
        ids = np.int32([77_776, 77_777, 77_778])
        self.assertAllEqual(agent.act(ids, {}, 0, greedy=True)[0], [0, 1, 0])

    def test_a_small_board_of_small_codes_is_learned_by_default(self):
        """Bytes of 0 to 2, as in MiniGrid: which half holds the 2?"""

        def draw(seed, size):
            column = utils.random_integers(seed, [size], 6)
            row = utils.random_integers(utils.fold_seed(seed, 1), [size], 7)
            cells = tf.one_hot(7 * row + column, 49, 2, 1)[..., None] * [1, 0, 0]
            return tf.cast(tf.reshape(cells, [size, 7, 7, 3]), tf.uint8), column >= 3

        env = tasks.Quiz(BOARD, draw)
        agent = tasks.trained(agents.A2C, env, 6400, rollout_length=1)
        self.assertGreater(env.accuracy(agent), 0.95)


class AttentionTest(support.TestCase):
    def test_the_export_recalls_a_cue_30_steps_later(self):
        env = LongRecall(32)
        agent = tasks.trained(
            agents.A2C,
            env,
            100 * 31 * 32,
            xla=True,
            recurrent=networks.GTrXL(16, heads=2),
            rollout_length=31,
            learning_rate=0.01,
            discount=0.5,
        )
        training.export(agent, path := self.enterContext(tempfile.TemporaryDirectory()))
        policy = tf.saved_model.load(path)
        self.assertEqual(training.evaluate(policy, env, 64).mean_return, 1)
