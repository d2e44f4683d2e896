"""A replay keeps a large observation once, and still gives back every row exactly."""

from unittest import mock

import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.data import frame_ring
from sestet.data import replay as replays
from sestet.training.runs import variable_files
from sestet.utils import memory, nests
from sestet.utils.transition import transition_spec
from tests.agents import support
from tests.training import fakes

NUMBER = tf.TensorSpec([], tf.int32)
STACK = utils.Spec([4, 64], tf.uint8, stacked=True)
PLAIN = utils.Spec([4, 64], tf.uint8)


def make_replay(spec, num_envs, window, **settings):
    settings = agents.ReplaySettings(**{"batch_size": 400} | settings)
    return training.Replay(
        transition_spec(spec, NUMBER, ()), num_envs, window, settings
    )


def play(length, num_envs, chance_of_an_end, seed=0):
    """Stacks of random frames. The action is the row's number times `num_envs`, plus
    its environment."""
    random = np.random.default_rng(seed)

    def draw(count):
        return random.integers(256, size=(num_envs, count, 64), dtype=np.uint8)

    rows, stack = [], draw(4)
    for _ in range(length):
        after = np.concatenate([stack[:, 1:], draw(1)], 1)
        done = random.random(num_envs) < chance_of_an_end
        rows.append((stack, done, after))
        stack = np.where(done[:, None, None], draw(4), after)
    first, done, then = map(np.array, zip(*rows, strict=True))
    number = np.arange(done.size, dtype=np.int32).reshape(done.shape)
    return utils.Transition(
        first, number, np.float32(number), done, np.zeros_like(done), then
    )


def stored_bytes(replay):
    return sum(v.shape.num_elements() * v.dtype.size for v in replay.variables)


class Film(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (70,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=40):
        self._length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = self._length
        return self.np_random.random(70, np.float32), {}

    def step(self, action):
        self._left -= 1
        return self.np_random.random(70, np.float32), 1.0, not self._left, False, {}


def small_dqn(env, **settings):
    replay = {"capacity": 64, "batch_size": 4, "warmup_steps": 8} | settings
    return agents.DQN(
        env.observation_spec,
        env.action_spec,
        hidden_sizes=(4,),
        rollout_length=8,
        replay=agents.ReplaySettings(steps_per_update=8, **replay),
    )


class SharedFramesTest(fakes.TestCase, support.TestCase):
    def assertRowsOf(self, rows, batch):
        flat = nests.merge_time(tf.nest.map_structure(tf.constant, rows))
        expected = tf.nest.map_structure(lambda x: tf.gather(x, batch.action), flat)
        tf.nest.map_structure(self.assertAllEqual, expected, batch)

    @parameterized.parameters(
        (STACK, 0.0, 0.0, 5),
        (STACK, 0.3, 0.0, 1),
        (STACK, 0.3, 0.6, 3),
        (STACK, 1.0, 0.6, 30),
        (PLAIN, 0.05, 0.6, 2),
        (PLAIN, 0.7, 0.0, 7),
    )
    def test_it_gives_back_exactly_the_newest_windows_that_it_holds(
        self, spec, chance_of_an_end, exponent, length
    ):
        replay = make_replay(spec, 2, 2, capacity=60, priority_exponent=exponent)
        add, sample = (
            tf.function(x, jit_compile=True, autograph=False)
            for x in (replay.add, replay.sample)
        )
        rows = play(90, 2, chance_of_an_end)
        for end in range(length, 91, length):
            add(
                tf.nest.map_structure(
                    tf.constant, nests.index(rows, np.s_[end - length : end])
                )
            )
            held = int(replay.size()) // 2
            self.assertBetween(held, min(end, 2), min(end, 30))
            if chance_of_an_end < 0.1:
                self.assertEqual(held, min(end, 30))
            if end >= 2:
                batch = sample(tf.constant([0, end])).batch
                self.assertRowsOf(rows, batch)
                starts = np.unique(batch.action[0] // 2)
                self.assertAllEqual(starts, range(end - held, end - 1))

    def test_dropping_rows_keeps_the_priorities_of_the_others(self):
        replay = make_replay(
            PLAIN, 1, 1, capacity=16, priority_exponent=1.0, batch_size=20_000
        )
        rows = play(11, 1, 1.0)
        replay.add(nests.index(rows, np.s_[:10]))
        replay.update_priorities(tf.range(10), tf.range(1.0, 11.0))
        replay.add(nests.index(rows, np.s_[10:]))
        shares = np.bincount(replay.sample(0).batch.action[0]) / 20_000
        self.assertAllClose(shares, np.array([0, *range(2, 11), 10]) / 64, atol=0.01)

    def test_a_million_atari_steps_fit_in_8_gb(self):
        with envs.load("ALE/Pong-v5") as env:
            agent = agents.DQN(
                env.observation_spec,
                env.action_spec,
                hidden_sizes=(),
                replay=agents.ReplaySettings(capacity=10_000),
            )
        self.assertLess(stored_bytes(training.Replay.for_agent(agent, 4)), 7.5e7)

    def test_the_environment_tells_of_stacks_where_the_agents_space_does_not(self):
        env = envs.load(Film, wrappers=["FrameStackObservation(4)"])
        space = utils.space_from_spec(env.observation_spec)
        agent = agents.DQN(
            space, env.action_spec, replay=agents.ReplaySettings(capacity=4000)
        )
        size = stored_bytes(training.Replay.for_agent(agent, 1, env))
        self.assertBetween(size / 4000, 280, 280 * 1.2)

    def test_a_checkpoint_in_several_files_gives_it_back(self):
        rows, path = play(50, 2, 0.05), self.folder / "re[p]lay" / "replay"
        path.parent.mkdir()
        saved, loaded = (make_replay(STACK, 2, 2, capacity=60) for _ in "ab")
        saved.add(nests.index(rows, np.s_[:25]))
        with (
            mock.patch.object(frame_ring, "_BYTES_IN_A_PIECE", 1000),
            mock.patch.object(variable_files, "_LARGE", 100),
        ):
            variable_files.save(path, saved)
            variable_files.load(path, loaded)
        self.assertGreater(len(list(path.parent.glob("replay.data*"))), 3)
        for replay in (saved, loaded):
            replay.add(nests.index(rows, np.s_[25:35]))
        self.assertRowsOf(rows, loaded.sample(0).batch)
        self.assertAllEqual(saved.sample(0).keys, loaded.sample(0).keys)

    def test_a_checkpoint_has_only_the_rows_that_are_held(self):
        rows, path = play(9, 2, 0.2), self.folder / "replay"
        saved, loaded, other = (
            make_replay(STACK, 2, 2, capacity=size, priority_exponent=0.5)
            for size in (100_000, 100_000, 50_000)
        )
        saved.add(nests.index(rows, np.s_[:3]))
        variable_files.save(path, saved)
        self.assertLess(sum(map(len, fakes.contents(self.folder).values())), 5_000)
        loaded.add(play(40, 2, 0.2, seed=1))  # Nothing of these rows may stay.
        variable_files.load(path, loaded)
        for replay in (saved, loaded):
            replay.add(nests.index(rows, np.s_[3:]))
        for expected, got in zip(saved.variables, loaded.variables, strict=True):
            self.assertTrue(np.array_equal(expected, got))
        with self.assertRaisesRegex(utils.SestetError, r"\[100000.*not \[50000"):
            variable_files.load(path, other)

    def test_a_trainer_says_when_short_episodes_leave_too_little_room(self):
        env = envs.load(Film, length=1)
        trainer = training.Trainer(small_dqn(env), env, eval_every=0, xla=False)
        with self.assertWarnsRegex(UserWarning, "observations_once=False"):
            trainer.run(80)

    def test_logged_rows_that_do_not_follow_on_are_all_kept(self):
        agent, seen = small_dqn(envs.load(Film)), np.random.default_rng(0)
        first, then = seen.random((2, 64, 70), np.float32)
        no = np.zeros(64, bool)
        rows = utils.Transition(first, np.int64(no), np.float32(no), no, no, then)
        sizes, sample = [], training.Replay.sample

        def noting(replay, *arguments):
            with tf.init_scope():
                sizes.append(int(replay.size()))
            return sample(replay, *arguments)

        with mock.patch.object(replays.Replay, "sample", noting):
            training.train_from_dataset(
                agent, tf.data.Dataset.from_tensor_slices(rows), 1
            )
        # The first rows come again, so that the last ones can start a window.
        self.assertEqual(set(sizes), {64 + agent.data_request.window_length - 1})

    def test_the_check_of_memory_counts_the_shared_frames(self):
        with mock.patch.object(memory, "available_bytes", lambda: 2e6):
            make_replay(STACK, 1, 1, capacity=10_000, batch_size=8)
            with self.assertRaisesRegex(utils.SestetError, "ReplaySettings.capacity"):
                make_replay(PLAIN, 1, 1, capacity=10_000, batch_size=8)
