"""Wrappers that keep a task in the graph."""

import functools
import json
import shutil

import gin
import gymnasium
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.envs import graph_parameters
from sestet.training.runs.run_environment import load_environment
from tests.agents import support
from tests.training import fakes


class Echo(envs.GraphEnvironment):
    """Shows its time and the action that it got, and pays its gain."""

    observation_spec = utils.Spec([2])
    action_spec = utils.Spec([1], tf.float32, -9, 9)
    max_episode_steps = 4

    def __init__(self, num_envs=1, gain=1.0):
        super().__init__(num_envs)
        self.gain = tf.Variable(tf.ones([num_envs]) * gain)

    def initial(self, seed):
        return tf.zeros([self.num_envs, 2])

    def transition(self, state, action, seed):
        state = tf.concat([state[:, :1] + 1, action], 1)
        return state, self.gain + 0, state[:, 0] < 0, {"cost": action[:, 0]}

    def render(self, state):
        return np.zeros([2, 2, 3], np.uint8)


class Reserved(Echo):
    observation_spec = dict.fromkeys(
        ("a", "b", "achieved_goal", "desired_goal", "privileged"), utils.Spec([2])
    ) | {"count": utils.Spec([], tf.int32)}

    def observe(self, state):
        count = tf.cast(state[:, 0], tf.int32)
        return dict.fromkeys(self.observation_spec, state) | {"count": count}

    def compute_reward(self, achieved, desired):
        return achieved[:, 0] - desired[:, 0]


class Taxed(envs.GraphWrapper):
    """A user's wrapper, with a parameter and a signal."""

    def __init__(self, env, rate=0.5):
        super().__init__(env)
        self.rate = tf.Variable(tf.fill([env.num_envs], rate))

    def transition(self, state, action, seed):
        state, reward, terminated, signals = super().transition(state, action, seed)
        tax = reward * self.rate
        return state, reward - tax, terminated, signals | {"tax": tax}


def play(env, steps):
    """The first observation and the steps, with the actions 1, 2, 3 and so on."""
    (state, first), rows = env.reset(0), []
    for t in range(steps):
        state, step = env.step(state, tf.fill([env.num_envs, 1], t + 1.0), [1, t])
        rows.append(step)
    return first, tf.nest.map_structure(lambda *leaves: np.stack(leaves), *rows)


class ValuesTest(support.TestCase):
    @parameterized.parameters(
        (0, [1, 2, 3, 4, 5, 6, 7]),
        (1, [0, 1, 2, 3, 0, 5, 6]),
        (2, [0, 0, 1, 2, 0, 0, 5]),
    )
    def test_a_delay_starts_anew_in_each_episode(self, steps, expected):
        got = play(envs.ActionDelay(Echo(), steps), 7)[1]
        self.assertAllEqual(got.next_observation[:, 0, 1], expected)
        self.assertAllEqual(got.signals["cost"][:, 0], expected)
        self.assertAllEqual(got.truncated[:, 0], np.arange(7) == 3)

    def test_each_episode_draws_its_delay(self):
        applied = play(envs.ActionDelay(Echo(600), (1, 3)), 8)[1].signals["cost"]
        first, second = 4 - applied[3], 8 - applied[7]
        self.assertAllClose(np.bincount(first.astype(int)), [0, 200, 200, 200], atol=45)
        self.assertAllEqual(applied[2], 3 - first)
        self.assertNear(np.mean(first == second), 1 / 3, 0.07)

    def test_history(self):
        env = envs.ObservationHistory(envs.ActionDelay(Echo(), 1), 3, actions=True)
        spec = env.observation_spec["past_actions"]
        self.assertEqual(
            (spec, spec.stacked), (utils.Spec([3, 1], "float32", -9, 9), 1)
        )
        got = play(env, 5)[1]
        last, shown = got.next_observation, got.observation
        times = [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [0, 0, 1]]
        self.assertAllEqual(last["observation"][:, 0, :, 0], times)
        self.assertAllEqual(last["past_actions"][:, 0, :, 0], [*times[:4], [0, 0, 5]])
        self.assertAllEqual(last["observation"][3, 0, :, 1], [1, 2, 3])
        self.assertAllEqual(shown["observation"][3], np.zeros([1, 3, 2]))

    def test_action_noise(self):
        applied = play(envs.ActionNoise(Echo(2000), 0.5), 9)[1].signals["cost"]
        noise = applied[:2] - [[1], [2]]
        self.assertAllClose([noise.mean(), noise.std()], [0, 0.5], atol=0.03)
        self.assertNear(np.corrcoef(noise)[0, 1], 0, 0.07)
        self.assertEqual(applied.max(), 9)

    def test_a_history_keeps_each_reading_as_it_was(self):
        noisy = envs.ObservationNoise(Echo(2000), [0, 2], privileged=True)
        first, got = play(envs.ObservationHistory(noisy, 2), 2)
        seen = utils.privileged.without(got.observation)
        self.assertAllEqual(seen[0, :, 0], utils.privileged.without(first)[:, 1])
        self.assertAllEqual(seen[1, :, 0], seen[0, :, 1])
        clean = got.observation["privileged"]["clean"]
        self.assertAllEqual(clean[:, 0], [[1, 1], [2, 2]])
        self.assertAllClose((seen[:, :, 1] - clean).std((0, 1)), [0, 2], rtol=0.05)
        self.assertNear(seen[0, :, 0, 1].std(), 2, 0.12)  # The first has noise too.
        after = envs.ObservationNoise(envs.ObservationHistory(Echo()), 1)
        self.assertFalse(after.observation_spec.stacked)

    def test_reserved_keys_stay_exact_and_current(self):
        env = envs.ObservationHistory(envs.ObservationNoise(Reserved(), {"a": 1}), 2)
        seen = play(env, 1)[1].observation
        for key in ("achieved_goal", "desired_goal", "privileged"):
            self.assertAllEqual(seen[key], [[[1, 1]]])
        self.assertAllEqual(seen["b"], [[[[0, 0], [1, 1]]]])
        self.assertAllEqual(seen["count"], [[[0, 1]]])
        self.assertTrue(np.all(seen["a"] != seen["b"]))
        self.assertEqual(
            env.goal_rules().outcome(tf.ones([1, 2]), tf.zeros([1, 2]))[0], 1
        )
        masked = envs.ObservationHistory(envs.ObservationNoise(fakes.Walk(), 1))
        self.assertEqual(masked.reset(0)[1]["action_mask"].shape, [1, 3])

    @parameterized.parameters(("uniform", 2, 4), ("scale", 6, 12), ("shift", 5, 7))
    def test_parameters_last_for_an_episode(self, kind, low, high):
        task = Echo(500)
        task.set("gain", 3.0)
        env = envs.Randomize(
            Taxed(task, 0.0), privileged=True, **{kind: {"gain": (2, 4)}}
        )
        got = play(env, 5)[1]
        self.assertAllClose([got.reward.min(), got.reward.max()], [low, high], atol=0.1)
        self.assertAllEqual(got.reward[0], got.reward[3])
        self.assertNear(np.corrcoef(got.reward[3:])[0, 1], 0, 0.15)
        shown = got.next_observation["privileged"]["parameters"]["gain"]
        self.assertAllEqual(shown, got.reward)
        self.assertAllEqual(env.get("gain"), [3] * 500)

    def test_a_drawn_parameter_moves_a_built_in_task(self):
        env = envs.Randomize(
            envs.load("Pendulum-v1", 3), {"g": (1, 20)}, privileged=True
        )
        state, first = env.reset(0)
        fixed = envs.load("Pendulum-v1", 3)
        fixed.set("g", first["privileged"]["parameters"]["g"])
        action = tf.zeros([3, 1])
        self.assertAllClose(
            utils.privileged.without(env.step(state, action, 0)[1].observation),
            fixed.step((state.task[0], state.steps), action, 0)[1].observation,
        )


class LayersTest(fakes.QuickCase):
    def test_parameters_signals_and_clones(self):
        env = envs.load(Echo, 2, wrappers=[Taxed, "ActionDelay"])
        self.assertEqual((env.backend, env.signal_names), ("graph", ("cost", "tax")))
        env.set("gain", [2.0, 4.0])
        env.set("rate", [0.5, 0.25])
        other = env.clone(3)
        env.set("gain", 8.0)
        self.assertAllEqual(play(env, 1)[1].reward, [[4, 6]])
        self.assertAllEqual(play(other, 1)[1].signals["tax"], [[1, 1, 1]])
        graph_parameters.follow(other, env)
        self.assertAllEqual(play(other, 1)[1].reward, [[4, 6, 4]])
        names = graph_parameters.all_variables(env)
        self.assertEqual(set(names), {"gain", "wrapper_0/rate"})

    def test_a_change_under_a_trace_is_noticed(self):
        env = envs.load("Pendulum-v1", wrappers=["Randomize(scale={'g': (1, 2)})"])
        frozen = graph_parameters.Frozen(env)
        env.env.m = 2.0
        with self.assertRaisesRegex(utils.SestetError, "m has changed"):
            frozen.check()

    def test_on_the_host_and_under_gymnasiums_wrappers(self):
        env = envs.load(Echo, 2, wrappers=["ActionDelay(1)", "ClipReward(0, 0.5)"])
        self.assertEqual(env.backend, "gym")
        got = play(env.clone(1), 2)[1]
        self.assertAllEqual(got.signals["cost"], [[0], [1]])
        self.assertAllEqual(got.reward, [[0.5], [0.5]])

    def test_a_wrapped_classic_task_is_drawn_as_gymnasium_draws_it(self):
        for name in ("Acrobot-v1", "MountainCar-v0", "Pendulum-v1"):
            env = envs.load(name, 2, wrappers=["ObservationHistory"])
            state = env.reset(0)[0].task
            twin = gymnasium.make(name, render_mode="rgb_array").unwrapped
            twin.reset()
            twin.state = state[0][0].numpy().astype(float)
            self.assertTrue(np.array_equal(env.render(state), twin.render()))

    def test_classes_and_gin_are_recorded_as_names(self):
        self.addCleanup(gin.clear_config)
        history = functools.partial(envs.ObservationHistory, length=2)
        env = envs.load("CartPole-v1", wrappers=[history])
        self.assertEqual(env.options, {"wrappers": ["ObservationHistory(length=2)"]})
        gin.parse_config(
            [
                "envs.load.wrappers = [@ObservationHistory]",
                "ObservationHistory.length = 3",
            ]
        )
        for env in (envs.load("CartPole-v1"), envs.load(envs.load(Echo())).clone(1)):
            self.assertEqual(
                env.options, {"wrappers": ["ObservationHistory(length=3)"]}
            )
            self.assertEqual(envs.load(env).observation_spec.shape[:-1], (3,))
        self.assertIn("ObservationHistory.length = 3", gin.operative_config_str())

    def test_mistakes(self):
        class OwnStep(Echo):
            def step(self, state, action, seed):
                pass

        for source, wrappers, message in (
            ("Taxi", ["ActionDelay"], "is a Python environment"),
            ("TicTacToe-v0", ["ActionDelay"], "several players"),
            (OwnStep, ["ActionDelay"], "`step` of its own"),
            (fakes.Walk, ["ActionDelay"], "action_mask"),
            (Echo, ["ClipAction", "ActionDelay"], "must come first"),
            (Echo, [lambda env: envs.ActionDelay(env)], "give the class"),
            (Echo, ["ActionDealy"], "Did you mean 'ActionDelay'"),
            (Echo, ["ActionDelay(-1)"], "steps must be an integer"),
            (Echo, ["ActionDelay((2, 1))"], r"\(minimum, maximum\)"),
            (Echo, ["ObservationHistory(99999)"], "at most 16,384"),
            (Echo, ["ObservationNoise([1, 2, 3])"], r"of shape \(2,\)"),
            (Echo, ["ActionNoise(-1)"], "0 or more"),
            ("CartPole-v1", ["ActionNoise(1)"], "no float"),
            (Reserved, ["ObservationNoise({'count': 1})"], "no floats are under"),
            (Echo, ["Randomize"], "needs a range"),
            (Echo, ["Randomize({'gian': (0, 1)})"], "'gian'"),
            (Echo, ["Randomize({'gain': (1, 0)})"], r"\(low, high\)"),
            (Echo, ["Randomize({'num_envs': (0, 1)})"], "must be a tf.Variable"),
            (Echo, ["Randomize({'gain': (0, 1)})"] * 2, "already draws gain"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                envs.load(source, wrappers=wrappers)
        with self.assertRaisesRegex(utils.SestetError, "would be ignored"):
            envs.Randomize(Echo(), {"gain": (0, 1)}).set("gain", 2.0)


class RunTest(fakes.QuickCase):
    WRAPPERS = (
        "Randomize(scale={'force_mag': (0.5, 2)})",
        "ActionDelay((0, 2))",
        "ObservationNoise(0.1)",
        "ObservationHistory(2, actions=True)",
    )

    def test_resumes_bit_for_bit_and_is_made_again_from_its_record(self):
        def stronger(line, trainer):
            if line["step"] == 20:
                trainer.env.set("force_mag", 20.0)

        def train():
            env = envs.load("CartPole-v1", 4, wrappers=self.WRAPPERS)
            settings = {
                "checkpoint_every": 40,
                "log_every": 20,
                "callbacks": [stronger],
            }
            fakes.trainer(fakes.Scripted, env, run, eager=True, **settings).run(60)
            self.assertAllEqual(env.get("force_mag"), [20] * 4)
            return fakes.saved_tensors(fakes.checkpoints(run)[-1])

        run = self.folder / "run"
        with fakes.without_policies():
            whole = train()
        first, last = fakes.checkpoints(run)
        self.assertNotAllClose(fakes.saved_tensors(first), whole)
        shutil.rmtree(last)
        self.assertSameBits(whole, train())

        record = json.loads((run / "run.json").read_text())
        (run / "run.json").write_text(
            json.dumps(record | {"signature": "a stranger's"})
        )
        env = load_environment(run, None, 1)
        self.assertEqual(env.options["wrappers"], list(self.WRAPPERS))
        self.assertEqual(env.observation_spec["observation"].shape, (2, 4))
        self.assertGreater(
            training.evaluate(training.load_policy(run), env, 1).mean_return, 5
        )

    def test_xla_compiles_them_with_demonstrations_and_a_bonus_and_follows_a_set(self):
        env = envs.load("CartPole-v1", 2, wrappers=self.WRAPPERS, max_episode_steps=6)
        env.set("force_mag", 0.0)  # Left alone, the pole stands until the time limit.
        training.record(lambda x: 1, env, shown := self.folder / "shown", steps=8)
        replay = agents.ReplaySettings(
            capacity=32, batch_size=4, warmup_steps=4, steps_per_update=4
        )
        make = functools.partial(fakes.Summing, replay=replay, rollout_length=2)
        options = {"demonstrations": shown, "bonus": training.RND(), "log_every": 40}
        trainer = fakes.trainer(make, env, xla=True, **options)
        trainer.run(8)
        env.set("force_mag", 500.0)
        line = trainer.run(40)
        self.assertLess(line["episode_length"], 6)
        self.assertGreater(line["bonus"], 0)
        self.assertEqual(int(trainer.agent.updates), 10)

    def test_an_option_for_each_row_is_evaluated_and_drawn_at_any_size(self):
        name, run = "tests.envs.wrappers_test:Echo", self.folder / "run"
        env = envs.load(name, 3, gain=[1.0, 2.0, 6.0], wrappers=["ActionDelay"])
        make = functools.partial(fakes.Summing, rollout_length=1)
        fakes.trainer(make, env, run, eager=True).run(1)
        self.assertAllEqual(load_environment(run, None, 2).get("gain"), [1, 2, 6])
        self.assertEqual(training.play(run, self.folder / "a.gif"), (4, 4, 1))
