"""Relabelled goals come from later in the same episode, and are judged by the task."""

import sys

import cloudpickle
import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.testing import rollouts
from sestet.utils import nests
from sestet.utils.transition import transition_spec
from tests.agents import support
from tests.training import fakes

NUMBER = utils.Spec([], tf.int32)
OWN_GOAL, WIDTH = -1, 2

# Or a subprocess would import this module, and TensorFlow with it.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def reached(achieved, desired, info=None):
    return tf.equal(achieved, desired)


def paid(rule):
    """A `compute_reward` that gives the rows' own goals their stored reward of 7."""

    def compute_reward(achieved, desired):
        own = tf.reduce_all(tf.reshape(desired < 0, [desired.shape[0], -1]), -1)
        return tf.where(own, 7.0, tf.cast(rule(achieved, desired), tf.float32))

    return compute_reward


RULES = paid(reached), reached


def make_replay(window, rules=RULES, goal=NUMBER, **settings):
    spec = transition_spec({"achieved_goal": goal, "desired_goal": goal}, NUMBER, ())
    hindsight = agents.Hindsight(compute_reward=rules[0], compute_terminated=rules[1])
    settings = agents.ReplaySettings(batch_size=3000, hindsight=hindsight, **settings)
    return training.Replay(spec, WIDTH, window, settings)


def rows_with(terminated, truncated=None, goal=OWN_GOAL):
    """Each row's action is its own number, and so is the goal that it achieves."""
    number = tf.reshape(tf.range(terminated.size), terminated.shape)
    desired = tf.fill(number.shape, goal)
    return utils.Transition(
        {"achieved_goal": number - WIDTH, "desired_goal": desired},
        number,
        tf.fill(number.shape, 7.0),
        tf.constant(terminated),
        tf.constant(np.zeros_like(terminated) if truncated is None else truncated),
        {"achieved_goal": number, "desired_goal": desired},
    )


class Line(gymnasium.Env):
    """Walks to a point. As in many real tasks, `compute_terminated` takes one goal."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Dict(
        achieved_goal=gymnasium.spaces.Box(-9, 9, (1,), np.float64),
        desired_goal=gymnasium.spaces.Box(-9, 9, (1,), np.float64),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._at, self._goal, self._left = np.zeros(1), np.full(1, 8.0), 4
        return {"achieved_goal": self._at, "desired_goal": self._goal}, {}

    def step(self, action):
        self._at, self._left = self._at + action, self._left - 1
        seen = {"achieved_goal": self._at, "desired_goal": self._goal}
        return seen, -1.0, False, not self._left, {"is_success": False}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) <= 0.1)


class NeedsInfo(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["distance"]


class Fuelled(Line):
    """Its reward has a part that `compute_reward` takes from `info`."""

    def step(self, action):
        seen, _, *flags, info = super().step(action)
        info["fuel"] = 0.5
        return seen, self.compute_reward(self._at, self._goal, info), *flags, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        reward = super().compute_reward(achieved_goal, desired_goal, info)
        return reward - info.get("fuel", 0)


def summing(env):
    replay = agents.ReplaySettings(
        capacity=200,
        batch_size=8,
        warmup_steps=16,
        steps_per_update=4,
        hindsight=agents.Hindsight(),
    )
    return fakes.Summing(env.observation_spec, env.action_spec, replay, 1)


def with_hindsight(agent_class, env, **settings):
    replay = agents.ReplaySettings(
        capacity=20_000,
        batch_size=64,
        warmup_steps=32,
        steps_per_update=settings.pop("steps_per_update", 8),
        hindsight=agents.Hindsight(),
    )
    specs = env.action_spec, env.observation_spec
    return support.make(agent_class, *specs, replay=replay, **settings)


class RelabellingTest(support.TestCase):
    @parameterized.parameters((1, 0.0, 1), (3, 0.6, 4), (4, 0.0, 13))
    def test_goals_cross_neither_an_episodes_end_nor_the_write_position(
        self, window, exponent, length
    ):
        terminated, truncated = np.random.default_rng(0).random((2, 52, WIDTH)) < 0.07
        rows = rows_with(terminated, truncated)
        replay = make_replay(window, capacity=13 * WIDTH, priority_exponent=exponent)
        add, sample = (
            tf.function(x, jit_compile=True, autograph=False)
            for x in (replay.add, replay.sample)
        )
        done = terminated | truncated
        for end in range(length, 53, length):
            add(nests.index(rows, np.s_[end - length : end]))
            if end == 4 * length:
                replay.cut_episodes()
                done[end - 1] = True
            episode = (np.cumsum(done, 0) - done).ravel()
            batch = tf.nest.map_structure(np.array, sample(tf.constant([0, end])).batch)
            goal, row = batch.observation["desired_goal"], batch.action
            self.assertAllEqual(batch.next_observation["desired_goal"], goal)
            new = goal[0] != OWN_GOAL
            self.assertNear(new.mean(), 0.8, 0.03)
            self.assertAllEqual(np.unique(batch.reward[:, ~new]), [7])

            # Each window's first row borrows from all that it may, and no other.
            first = max(end - 13, 0) * WIDTH, (end - window + 1) * WIDTH
            allowed = {
                (a, b)
                for a in range(*first)
                for b in range(a, end * WIDTH, WIDTH)
                if episode[a] == episode[b]
            }
            self.assertEqual(set(zip(row[0, new], goal[0, new], strict=True)), allowed)
            goal, row = goal[:, new], row[:, new]
            self.assertAllEqual(episode[goal], episode[row])
            self.assertAllEqual(goal % WIDTH, row % WIDTH)
            self.assertAllLess(goal, end * WIDTH)
            same_episode = episode[row[1:]] == episode[row[:-1]]
            self.assertAllEqual(goal[1:] == goal[:-1], same_episode)

            self.assertAllEqual(batch.reward[:, new], goal == row)
            ends = (goal == row) | terminated.ravel()[row]
            self.assertAllEqual(batch.terminated[:, new], ends)
            self.assertAllEqual(
                (batch.terminated | batch.truncated)[:, new], ends | done.ravel()[row]
            )

    def test_reaching_the_old_goal_only_truncates_under_a_new_one(self):
        def at_most(achieved, desired):
            return desired <= achieved - 100

        replay = make_replay(1, (paid(at_most), at_most), capacity=8)
        replay.add(rows_with(np.ones([4, WIDTH], bool), goal=-100))
        batch = replay.sample(0).batch
        new = batch.observation["desired_goal"] != -100
        self.assertAllEqual(batch.terminated, ~new)
        self.assertAllEqual(batch.truncated, new)

    def test_a_rare_part_of_the_reward_is_kept_under_new_goals(self):
        rows = rows_with(np.zeros([200, WIDTH], bool))
        replay = make_replay(1, capacity=200 * WIDTH)
        replay.add(rows._replace(reward=tf.where(rows.action == 9, 4.0, rows.reward)))
        batch = tf.nest.map_structure(np.ravel, replay.sample(0).batch)
        goal, fined = batch.observation["desired_goal"], batch.action == 9
        self.assertTrue(np.any(fined & (goal != OWN_GOAL)))
        expected = np.where(goal == OWN_GOAL, 7, goal == batch.action) - 3 * fined
        self.assertAllEqual(batch.reward, expected)

    def test_a_wrapper_that_changes_the_reward_is_refused(self):
        env = envs.load(Line, wrappers=["ClipReward(-0.1, 0)"])
        agent = with_hindsight(agents.TD3, env)
        replay = training.Replay.for_agent(agent, 1, env)
        replay.add(rollouts.collect(agent, env, 2)[0], {})
        with self.assertRaisesRegex(utils.SestetError, "any change by a wrapper"):
            replay.sample(0)

    def test_large_goals_are_borrowed_from_the_shared_frames(self):
        def equal(achieved, desired):
            return tf.reduce_all(tf.equal(achieved, desired), -1)

        replay = make_replay(
            1, (paid(equal), None), utils.Spec([80], tf.int32), capacity=8
        )
        rows = rows_with(np.zeros([4, WIDTH], bool))
        wide = tf.nest.map_structure(
            lambda x: x[..., None] + tf.zeros([80], tf.int32),
            (rows.observation, rows.next_observation),
        )
        replay.add(rows._replace(observation=wide[0], next_observation=wide[1]))
        batch = replay.sample(0).batch
        goals = batch.observation["desired_goal"][batch.action == 2]
        self.assertAllEqual(np.unique(goals), [OWN_GOAL, 2, 4, 6])

    @parameterized.named_parameters(
        ("serial", lambda: envs.load(Line, 2, wrappers=["RecordEpisodeStatistics"])),
        ("processes", lambda: envs.load(Line, 2, subprocess=True)),
        ("vector", lambda: envs.load(gymnasium.vector.SyncVectorEnv([Line] * 2))),
    )
    def test_a_host_environment_judges_each_goal(self, load):
        with load() as env:
            agent = with_hindsight(agents.TD3, env)
            replay = training.Replay.for_agent(agent, 2, env)
            replay.add(rollouts.collect(agent, env, 8)[0], {})
            for seed in range(2):
                batch = replay.sample(seed).batch
                after = batch.next_observation
                near = np.abs(after["achieved_goal"] - after["desired_goal"])[..., 0]
                self.assertBetween(np.mean(near <= 0.1), 0.2, 0.8)
                self.assertAllEqual(batch.reward, -1.0 * (near > 0.1))
                self.assertAllEqual(batch.terminated, near <= 0.1)


class TrainingTest(fakes.QuickCase):
    saves_policies = False

    def test_successes_in_the_graph_are_logged(self):
        env = envs.load("BitFlip-v0", 16, bits=2)
        line = support.train(summing(env), env, 320, log_every=320)[-1]
        self.assertBetween(line["success_rate"], 0.1, 0.9)
        # Only a step that reaches the goal is free.
        free_steps = line["episode_return"] + line["episode_length"]
        self.assertNear(line["success_rate"], free_steps, 1e-6)

    def test_the_compiled_loop_has_the_host_judge_goals_as_an_eager_one_does(self):
        totals = []
        for eager in True, False:
            agent = summing(env := envs.load(Line, 2))
            support.train(agent, env, 32, xla=True, eager=eager)
            totals.append(agent.total)
        self.assertAllClose(*totals, rtol=1e-5)

    @support.each([agents.TD3, agents.HIDIO])
    def test_it_trains_on_the_host(self, agent_class):
        env = envs.load(Line, 4)
        agent = with_hindsight(agent_class, env, steps_per_update=16)
        line = support.train(agent, env, 64, eager=True, log_every=64)[-1]
        self.assertEqual((line["success_rate"], line["skipped_updates"]), (0, 0))
        # The statistics of the goals have seen others than the task's own, 8.
        means = [v for v in agent.trunk.variables if "mean" in v.name]
        self.assertBetween(float(means[0][1]), 0, 4)

    def test_an_in_graph_task_keeps_its_goals_behind_gymnasium(self):
        env = envs.load("BitFlip-v0", 4, "gym", bits=1)
        achieved, desired = tf.constant([[[0.0], [1.0]], [[1.0], [1.0]]])
        reward, ends = env.goal_rules().outcome(achieved, desired)
        self.assertAllEqual(reward, [-1, 0])
        self.assertAllEqual(ends, [False, True])
        env.reset(0)
        rewards = [env.step((), [0] * 4, 0)[1].reward for _ in range(3)]
        successes = float(np.sum(np.equal(rewards, 0)))
        self.assertEqual(env.take_info_totals()["success_rate"], (successes, 12))

    def test_it_resumes_bit_for_bit(self):
        def run(folder, *totals):
            for steps in totals:
                env = envs.load("BitFlip-v0", 4, bits=5)
                settings = {"bonus": training.RND(), "eval_every": 0, "eager": True}
                training.Trainer(summing(env), env, folder, **settings).run(steps)
            return fakes.saved_tensors(fakes.checkpoints(folder)[-1])

        whole = run(self.folder / "whole", 32)
        self.assertIn("runner/learning/bonus/returns/variance", whole)
        self.assertSameBits(whole, run(self.folder / "parts", 24, 32))

    @parameterized.named_parameters(
        ("no_goals", "Pendulum-v1", "'achieved_goal' and 'desired_goal'"),
        (
            "no_rules",
            type("Mute", (Line,), {"compute_reward": None}),
            "compute_reward.* has none",
        ),
        ("needs_info", NeedsInfo, "with an empty info, raised KeyError"),
        ("fuel_in_info", Fuelled, "differs from its reward in 100% of steps"),
    )
    def test_a_task_that_cannot_serve_is_refused(self, name, pattern):
        env = envs.load(name)
        with self.assertRaisesRegex(utils.SestetError, pattern):
            support.train(summing(env), env, 80)

    def test_a_reward_for_the_whole_batch_is_refused(self):
        def total(achieved, desired):
            return tf.reduce_sum(achieved - desired, keepdims=True)

        replay = make_replay(1, (total, None), capacity=8)
        replay.add(rows_with(np.zeros([4, WIDTH], bool)))
        with self.assertRaisesRegex(utils.SestetError, "one value for each of 6000"):
            replay.sample(0)
