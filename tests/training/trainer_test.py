"""The loop: its logs, evaluations, callbacks, modes of execution and faults."""

import functools
import os
import signal
import threading
import time

import numpy as np
import sonnet as snt
import tensorflow as tf
from tensorboard.backend.event_processing import event_accumulator

from sestet import agents, envs, training, utils
from sestet.training.compiling.compilation import Mode, loop_mode
from sestet.training.loop.pacing import Pace
from sestet.utils import SestetError
from tests.training import fakes

A2C = functools.partial(agents.A2C, hidden_sizes=(4,), rollout_length=5)


def action_of(policy):
    return int(policy.act(tf.zeros([1, 1]))[0])


class LogsTest(fakes.QuickCase):
    saves_policies = False

    def test_lines_and_events_agree_after_going_back_to_a_checkpoint(self):
        def fail(line):
            if line["step"] == 30 and not failures:
                failures.append(line)
                raise ZeroDivisionError

        failures, env = [], envs.load(fakes.Counter, 2)
        settings = {"log_every": 10, "checkpoint_every": 20, "callbacks": [fail]}
        trainer = fakes.trainer(fakes.Scripted, env, self.folder, **settings)
        with self.assertRaises(ZeroDivisionError):
            trainer.run(40)
        last = trainer.run(np.int64(35))

        lines = training.read_metrics(self.folder)
        self.assertEqual(lines[-1], last)
        same = {"episodes": 2, "episode_return": 5, "episode_length": 5}
        self.assertEqual(
            fakes.untimed(lines),
            [
                {"step": 10 * n, "count": n, "skipped_updates": 0} | same
                for n in (1, 2, 3, 4)
            ],
        )
        events = event_accumulator.EventAccumulator(str(self.folder / "tensorboard"))
        events.Reload()
        self.assertEqual(
            [(event.step, event.value) for event in events.Scalars("count")],
            [(10, 1), (20, 2), (30, 3), (40, 4)],
        )
        self.assertEqual(events.Histograms("rewards")[-1].histogram_value.num, 10)

    def test_the_first_call_is_left_out_of_the_rate(self):
        pace = Pace()
        pace.record(100, 60.0)
        self.assertIsNone(pace.take_rate())
        pace.record(100, 0.5)
        self.assertEqual(pace.take_rate(), 200)

    def test_calls_grow_by_degrees_and_shrink_at_once(self):
        pace, counts = Pace(), []
        for seconds_each in (1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 0.1):
            pace.adapt(pace.count, pace.count * seconds_each)
            counts.append(pace.count)
        self.assertEqual(counts, [4, 16, 64, 250, 250, 2])

    def test_only_true_from_a_callback_ends_the_run(self):
        seen = []
        callbacks = [lambda line: 17, lambda line: line["count"] >= 3, seen.append]
        trainer = fakes.trainer(
            fakes.Scripted,
            envs.load(fakes.Counter),
            self.folder,
            callbacks=callbacks,
            log_every=5,
            eager=True,
        )
        trainer.run(1000)
        self.assertEqual([line["step"] for line in seen], [5, 10, 15])
        self.assertEqual(int(fakes.checkpoints(self.folder)[-1].name), 15)

    def test_a_second_ctrl_c_does_not_wait_for_the_save(self):
        def interrupt_twice(line):
            for _ in range(2):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.01)

        handler, env = signal.getsignal(signal.SIGINT), envs.load(fakes.Counter)
        trainer = fakes.trainer(
            fakes.Scripted, env, self.folder, callbacks=[interrupt_twice], eager=True
        )
        with self.assertRaises(KeyboardInterrupt):
            trainer.run(100)
        self.assertEmpty(fakes.checkpoints(self.folder))
        self.assertIs(signal.getsignal(signal.SIGINT), handler)


class EvaluationTest(fakes.QuickCase):
    def test_long_and_short_episodes_count_alike(self):
        lengths = iter([2, 20])
        env = envs.load(lambda: fakes.Counter(next(lengths)), 2)
        agent = fakes.Scripted(env.observation_spec, env.action_spec)
        self.assertEqual(training.evaluate(agent, env, 10), (11, 11, 10))

    def test_the_best_policy_outlives_worse_ones_and_a_resume(self):
        def run(steps):
            agent = functools.partial(fakes.Scripted, plan=[0, 0, 1, 0])
            env = envs.load(fakes.Counter)
            settings = {"eval_every": 5, "eval_episodes": 1, "checkpoint_every": 15}
            fakes.trainer(agent, env, self.folder, eager=True, **settings).run(steps)

        run(15)
        run(45)
        scores = [line["eval_return"] for line in training.read_metrics(self.folder)]
        self.assertEqual(scores, [0, 5, 0, 0, 0, 0, 0, 0, 0])
        self.assertEqual(action_of(training.load_policy(self.folder)), 0)
        self.assertEqual(action_of(training.load_policy(self.folder, best=True)), 1)

    def test_without_a_copy_of_the_environment_training_chooses_the_best(self):
        agent = functools.partial(fakes.Scripted, plan=[0, 1, 0])
        env = envs.load(fakes.Counter())
        with fakes.without_policies():
            line = fakes.trainer(agent, env, self.folder, eval_every=5, eager=True).run(
                20
            )
        self.assertNotIn("eval_return", line)
        progress = fakes.checkpoints(self.folder)[-1] / "progress.json"
        self.assertIn('"score": 5.0', progress.read_text())

    def test_evaluating_does_not_disturb_training(self):
        for name in (fakes.Walk, fakes.Counter):
            plain, evaluated = (
                fakes.trainer(fakes.Summing, envs.load(name, 2), eager=True, **more)
                for more in ({}, {"eval_every": 10, "eval_episodes": 2})
            )
            plain.run(20)
            self.assertIn("eval_return", evaluated.run(20))
            self.assertSameBits(
                fakes.values(plain.agent), fakes.values(evaluated.agent)
            )

    def test_the_training_environment_cannot_serve_for_evaluation(self):
        env = envs.load(fakes.Counter)
        with self.assertRaisesRegex(SestetError, "Load the environment a second time"):
            fakes.trainer(fakes.Scripted, env, eval_env=env)

    def test_a_run_directory_is_scored_and_what_cannot_be_is_named(self):
        trainer = fakes.trainer(fakes.Scripted, fakes.Walk(), self.folder, eager=True)
        trainer.run(5)
        result = training.evaluate(self.folder, fakes.Walk(), np.int64(2))
        self.assertEqual(result.episodes, 2)
        self.assertEqual(result.returns, result.lengths)  # Its action pays 1.
        wild = fakes.Scripted(fakes.Walk.observation_spec, fakes.Walk.action_spec, [2])
        for policy, env, message in (
            (trainer.agent, "CartPole-v1", "environment from envs.load"),
            (None, fakes.Walk(), "an agent or a loaded export"),
            (self.folder, envs.load("CartPole-v1"), "does not fit the policy"),
            (wild, fakes.Walk(), "action is outside"),
        ):
            with self.assertRaisesRegex(SestetError, message):
                training.evaluate(policy, env)


class Probe(snt.Module):
    """An encoder that passes its input through `function`."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def __call__(self, observation):
        return self.function(tf.nest.flatten(observation)[-1])


class ModesTest(fakes.QuickCase):
    def test_eager_runs_python_in_every_step_and_learns_the_same(self):
        seen = []
        encoder = Probe(lambda x: seen.append(x.numpy()) or x)
        eager = fakes.trainer(
            functools.partial(A2C, encoder=encoder), fakes.Walk(2), eager=True
        )
        compiled = fakes.trainer(
            functools.partial(A2C, encoder=Probe(tf.identity)), fakes.Walk(2), xla=True
        )
        lines = fakes.untimed([eager.run(30), compiled.run(30)])
        self.assertGreater(len(seen), 15)
        self.assertAllClose(*lines, atol=1e-4)
        self.assertAllClose(
            fakes.values(eager.agent), fakes.values(compiled.agent), atol=1e-4
        )

    def test_only_a_convolution_switches_xla_off(self):
        class Heads(snt.Module):
            def __init__(self, convolves):
                super().__init__()
                self.w, self.convolves = tf.Variable(tf.ones([1, 4, 2])), convolves

            def __call__(self, inputs):
                if self.convolves:
                    return tf.nn.conv1d(inputs[:, None], self.w, 1, "SAME")[:, 0]
                return tf.einsum("nf,hfg->ng", inputs, self.w)

        specs = fakes.Walk.observation_spec, fakes.Walk.action_spec
        for convolves, mode in ((False, Mode.XLA), (True, Mode.GRAPH)):
            agent = agents.A2C(*specs, critic=Heads(convolves))
            self.assertEqual(loop_mode(Mode.XLA, agent), mode)

    def test_an_op_that_xla_lacks_names_the_way_out(self):
        class Wordy(fakes.Scripted):
            def act(self, *args, **kwargs):
                action, extras, state = super().act(*args, **kwargs)
                action = tf.strings.to_number(tf.as_string(action), tf.int64)
                return action, extras, state

        for name in (fakes.Walk, fakes.Counter):
            with self.assertRaisesRegex(SestetError, "AsString.*Trainer.xla=False"):
                fakes.trainer(Wordy, envs.load(name), xla=True).run(5)
        trainer = fakes.trainer(Wordy, envs.load(fakes.Counter), xla=False)
        self.assertEqual(trainer.run(5)["episode_return"], 5)
        self.assertEqual(training.evaluate(trainer.agent, trainer.env), (5, 5, 10))

    def test_impala_learns_while_it_collects_and_equals_taking_turns(self):
        third_rollout, overlapped = threading.Event(), []

        class Waiting(agents.IMPALA):
            """Its second update goes on only once the third rollout has begun."""

            def learn(self, batch, *args):
                def wait(steps):
                    if steps == 5:
                        overlapped.append(third_rollout.wait(60))
                    return np.float32(0)

                zero = tf.numpy_function(wait, [self.steps], tf.float32)
                reward = batch.reward + tf.ensure_shape(zero, [])
                return super().learn(batch._replace(reward=reward), *args)

        def note(env):
            if env.total > 10:
                third_rollout.set()

        settings = {"hidden_sizes": (4,), "rollout_length": 5, "learning_rate": 0.1}
        threaded = fakes.trainer(
            functools.partial(Waiting, **settings),
            envs.load(lambda: fakes.Counter(7, note)),
            log_every=1000,
        )
        in_turn = fakes.trainer(
            functools.partial(agents.IMPALA, **settings),
            envs.load(lambda: fakes.Counter(7)),
            log_every=1000,
            eager=True,
        )
        lines = fakes.untimed([threaded.run(30), in_turn.run(30)])
        self.assertEqual(overlapped, [True])
        self.assertGreater(lines[0]["ratio_deviation"], 1e-3)
        self.assertAllClose(*lines, atol=1e-4)
        self.assertAllClose(
            fakes.values(threaded.agent), fakes.values(in_turn.agent), atol=1e-4
        )


class FaultsTest(fakes.QuickCase):
    saves_policies = False

    def assertStops(self, trainer, pattern, good_step):
        with self.assertRaisesRegex(SestetError, pattern):
            trainer.run(10_000)
        last = fakes.checkpoints(trainer.run_dir)[-1]
        self.assertEqual(int(last.name), good_step)
        for name, tensor in fakes.saved_tensors(last).items():
            self.assertTrue(np.isfinite(tensor).all(), name)

    def test_a_faulty_host_environment(self):
        faults = {
            "observation.* NaN": lambda env: env.observation.fill(np.nan),
            "observation.*shape": lambda env: setattr(env, "observation", np.ones(3)),
            "step raised ZeroDivisionError": lambda env: 1 / 0,
        }
        for number, (pattern, fault) in enumerate(faults.items()):
            env = envs.load(
                fakes.Counter, hook=lambda env, f=fault: env.total == 13 and f(env)
            )
            trainer = fakes.trainer(
                fakes.Scripted, env, self.folder / str(number), checkpoint_every=10
            )
            self.assertStops(trainer, f"Counter: .*{pattern}", 10)
        # The fault does not come again, and the same trainer goes on from step 10.
        self.assertEqual(trainer.run(15)["count"], (1 + 2 + 3) / 3)

    def test_nan_in_a_compiled_environment(self):
        class Overflowing(fakes.Walk):
            max_episode_steps = None

            def transition(self, state, action, seed):
                state += 1.0
                return state, tf.sqrt(13.0 - state[:, 0]), state[:, 0] > 99.0

        trainer = fakes.trainer(
            fakes.Scripted, Overflowing(), self.folder, checkpoint_every=5, xla=True
        )
        self.assertStops(trainer, "Overflowing: reward is NaN or infinite", 10)

    def test_an_empty_mask_in_a_compiled_environment(self):
        class Trapped(fakes.Walk):
            def observe(self, state):
                return super().observe(state) | {"action_mask": state > [9.0] * 3}

        with self.assertRaisesRegex(SestetError, "Trapped: observation/action_mask"):
            fakes.trainer(fakes.Scripted, Trapped(), xla=True).run(5)

    def test_gradients_that_stay_non_finite(self):
        def cost(steps):
            return tf.where(steps < 20, 0.01, np.nan)

        trainer = fakes.trainer(
            functools.partial(A2C, entropy_cost=cost),
            fakes.Walk(),
            self.folder,
            checkpoint_every=200,
            log_every=100,
        )
        self.assertStops(trainer, r"The last \d+ gradients were not finite", 200)
        lines = training.read_metrics(self.folder)
        self.assertEqual([line["skipped_updates"] for line in lines], [16, 36])
        self.assertIsNone(lines[-1]["loss"])

    def test_an_own_agent_whose_weights_are_not_finite(self):
        class Diverging(fakes.Scripted):
            def __init__(self, *specs):
                super().__init__(*specs)
                self.weight = tf.Variable(1e8)

            def update(self, *arguments):
                self.weight.assign(tf.square(self.weight))
                return super().update(*arguments)

        trainer = fakes.trainer(
            Diverging, fakes.Walk(), self.folder, checkpoint_every=5
        )
        self.assertStops(trainer, r"diverged: a weight .* 1e\+32", 5)

    def test_a_label_outside_its_space(self):
        class OffByOne(fakes.Walk):
            observation_spec = utils.Spec([], tf.int32, 0, 2, categorical=True)

            def observe(self, state):
                return tf.fill([self.num_envs], 3)

        with self.assertRaisesRegex(SestetError, "OffByOne: observation is outside"):
            fakes.trainer(fakes.Scripted, OffByOne()).run(5)
