"""What a learner gets of players who leave, join and take turns."""

import collections

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.training.players.turns import Batcher
from sestet.utils.transition import transition_spec
from tests.envs import player_probes as probes
from tests.training import fakes


class Witness(agents.Agent):
    """Keeps the batches that it is given. Its state counts its player's turns."""

    logs_histograms = False

    def __init__(self, env, length=3, window=None, **replay):
        super().__init__(env.observation_spec, env.action_spec)
        self._length, self._window, self._replay = length, window, replay
        self.__dict__["given"] = []

    @property
    def data_request(self):
        replay = agents.ReplaySettings(**self._replay)
        return agents.DataRequest(
            rollout_length=self._length,
            window_length=self._window or self._length,
            extras_spec=tf.TensorSpec([]),
            replay=replay if self._window else None,
            histograms=self.logs_histograms,
        )

    def initial_state(self, batch_size):
        return {"turns": tf.zeros([batch_size])}

    def act(self, observation, state, seed, greedy=False):
        action = tf.zeros_like(state["turns"], tf.int64)
        if isinstance(observation, dict):
            action = tf.argmax(observation["action_mask"], 1)
        return action, state["turns"], {"turns": state["turns"] + 1}

    def update(self, batch, state, seed, weights=None):
        seen, reached = batch.observation, batch.next_observation
        if isinstance(seen, dict):
            seen, reached = seen["observation"], reached["observation"]
        cost = batch.signals.get("cost", 0 * batch.reward)
        flags = tf.cast([batch.terminated, batch.truncated], tf.float32)
        columns = *tf.unstack(seen, axis=2), batch.extras, batch.reward, cost
        rows = tf.stack([*columns, reached[..., 1], *tf.unstack(flags)], 2)
        tf.numpy_function(lambda *x: self.given.append(x), [rows, state["turns"]], [])
        metrics = {"reward": tf.reduce_mean(batch.reward), "rewards": batch.reward}
        return agents.UpdateResult(metrics)


# Player, time, its turns before, reward, cost, next time, terminated, truncated.
LEAVER = [
    (0, 0, 0, 1, 0, 1, 0, 0),
    (0, 1, 1, 1, 0, 2, 0, 0),
    (0, 2, 2, 1, 0, 3, 0, 0),
    (0, 3, 3, 1, 0, 4, 0, 1),
    (1, 0, 0, 2, 1, 1, 1, 0),
    (2, 2, 0, 3, 2, 3, 0, 0),
    (2, 3, 1, 3, 2, 4, 1, 0),
]
# What b is paid before its first turn belongs to no transition.
LATE = [
    (0, 0, 0, 0, 0, 1, 0, 0),
    (0, 1, 1, 100, 0, 3, 0, 0),
    (0, 3, 2, 10_000, 0, 5, 1, 0),
    (1, 2, 0, 1_000, 0, 4, 0, 0),
    (1, 4, 1, 0, 0, 5, 1, 0),
]


def trainer(agent, env, run_dir=None, **options):
    usual = {"xla": False, "progress": False, "self_play": False, "eval_every": 0}
    return training.Trainer(agent, env, run_dir, log_every=10**6, **usual | options)


class RealTransitionsTest(fakes.QuickCase):
    """Each probe gives the same joint steps in Python and in the graph."""

    saves_policies = False

    def assertOnlyReal(self, agent, expected):
        """Columns are consecutive transitions of one player, and each is as common."""
        columns = np.concatenate([rows for rows, _ in agent.given], 1)
        states = np.concatenate([state for _, state in agent.given])
        self.assertAllEqual(states, columns[0, :, 2])
        turns, ended = columns[..., 2], columns[..., 6:].any(-1)
        self.assertAllEqual(turns[1:], np.where(ended, 0, turns + 1)[:-1])
        self.assertAllEqual(columns[1:, :, 0], columns[:-1, :, 0])
        counts = collections.Counter(map(tuple, columns.reshape(-1, 8).tolist()))
        self.assertCountEqual(counts, expected)
        self.assertLess(max(counts.values()) / min(counts.values()), 1.35)

    def test_players_who_leave_early_and_join_late(self):
        env = envs.load(probes.Leaver, 2, signals=["cost"])
        agent = Witness(env)
        line = trainer(agent, env, eval_every=480).run(480)
        self.assertOnlyReal(agent, LEAVER)
        for name in ("episode_return", "episode_return/p", "eval_return"):
            self.assertAllClose(line[name], 4)
        self.assertAllClose(line["episode_cost"], 5 / 3)
        self.assertAllClose(line["reward"], 12 / 7, atol=0.02)
        self.assertEqual((line["episodes"], agent.steps.numpy()), (120, 480))

    def test_a_reward_that_comes_a_turn_late(self):
        env = envs.load(probes.GraphLate, 2)
        agent = Witness(env)
        agent.logs_histograms = True
        run = trainer(agent, env, self.folder)
        line = run.run(300)
        self.assertOnlyReal(agent, LATE)
        self.assertAllClose(line["episode_return"], 11_111 / 2)

        updates = len(agent.given)
        run.run(306)  # This rollout fills no batch.
        self.assertLen(agent.given, updates)
        events = max(self.folder.rglob("events.*"))
        found = [
            x.histo
            for event in tf.compat.v1.train.summary_iterator(str(events))
            for x in event.summary.value
            if x.tag == "rewards"
        ]
        latest = agent.given[-1][0][..., 3]
        self.assertEqual((found[-1].num, found[-1].max), (12, latest.max()))

    def test_replayed_windows_are_one_players_and_none_is_lost(self):
        env = envs.load(probes.Late, 2)
        options = {"capacity": 4 * 97, "batch_size": 64, "steps_per_update": 16}
        agent = Witness(env, 1, window=3, warmup_steps=64, **options)
        run = trainer(agent, env)
        with self.assertWarnsRegex(UserWarning, "learnt nothing"):
            run.run(48)
        self.assertEqual(agent.steps.numpy(), 0)  # TD3 acts at random until it moves.
        run.run(1_200)
        self.assertBetween(agent.steps.numpy(), 1_050, 1_150)
        self.assertOnlyReal(agent, LATE)


class ColumnsTest(fakes.QuickCase):
    @parameterized.parameters(0.0, 0.5)
    def test_a_replay_buffer_keeps_each_frame_once_and_each_window(self, exponent):
        def make(**options):
            settings = {"capacity": 200, "priority_exponent": exponent} | options
            settings = agents.ReplaySettings(**settings)
            return training.Replay(spec, 1, 2, settings, addition_length=5)

        frame = utils.Spec([64])
        spec = transition_spec(frame, utils.Spec([]), ())
        replay, zeros = make(), tf.zeros([5, 1])
        add = tf.function(replay.add, autograph=False)
        for column in range(50):  # No column follows on from the one before.
            frames = np.zeros([6, 1, 64], "f") + np.arange(6)[:, None, None]
            frames = tf.constant(frames + 10 * column, tf.float32)
            flags = zeros > 0, zeros > 0
            add(utils.Transition(frames[:-1], zeros, zeros, *flags, frames[1:]))
        self.assertEqual(replay.size(), 200)
        batch = replay.sample(0, count=3_000).batch
        self.assertAllEqual(batch.next_observation[0], batch.observation[1])
        firsts = [10 * column + row for column in range(10, 50) for row in range(4)]
        self.assertAllEqual(np.unique(batch.observation[0]), firsts)
        once, twice = (
            sum(x.numpy().nbytes for x in buffer.variables)
            for buffer in (replay, make(observations_once=False))
        )
        self.assertLess(once, 0.72 * twice)


class BatcherTest(tf.test.TestCase):
    def test_streams_at_random_rates_lose_and_repeat_nothing(self):
        random, count, length = np.random.default_rng(0), 4, 5
        batcher = Batcher(tf.TensorSpec([], tf.int32), count, length)
        sent, columns = np.zeros(count, np.int32), []
        for _ in range(40):
            added = random.binomial(length, [1, 0.6, 0.1, 0]).astype(np.int32)
            rows = np.arange(length)[:, None]
            numbers = np.where(rows < added, 1000 * np.arange(count) + sent + rows, -1)
            batch, is_ready = batcher(tf.cast(numbers, tf.int32), tf.constant(added))
            sent += added
            columns += list(batch.numpy().T) * bool(is_ready)
        self.assertLen(columns, (sent // length).sum() // count * count)
        for stream in range(3):
            own = np.concatenate([x for x in columns if x[0] // 1000 == stream])
            self.assertAllEqual(own, 1000 * stream + np.arange(len(own)))
