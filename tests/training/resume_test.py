"""A run that is stopped, in any way, goes on as if it had not been."""

import functools
import signal

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, envs, training
from sestet.training.runs.experiment_record import describe_experiment
from sestet.utils import SestetError
from tests.training import fakes

WALK = "tests.training.fakes:Walk"

_DIES_IN_ITS_SECOND_SAVE = """
import os, signal, sys
from sestet.cli import main
from sestet.training.runs import files

sync = files.sync

def sync_or_die(path):
    if path.parent.name == "256.partial" and path.name.startswith("runner.data"):
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(path)

files.sync = sync_or_die
main.main(sys.argv[1:])
"""


class InGraphTest(fakes.TestCase):
    def assertSameRun(self, expected, got):
        last = [fakes.checkpoints(run)[-1] for run in (expected, got)]
        self.assertEqual(last[0].name, last[1].name)
        self.assertSameBits(*map(fakes.saved_tensors, last))
        best = [
            fakes.saved_tensors(x, ["best_policy/variables/variables"]) for x in last
        ]
        self.assertSameBits(*best)
        lines = [fakes.untimed(training.read_metrics(run)) for run in (expected, got)]
        self.assertEqual([x["step"] for x in lines[0]], [x["step"] for x in lines[1]])
        # The totals behind a line are added up in an order that follows the clock.
        self.assertAllClose(*lines, rtol=1e-5)
        self.assertLen((got / "metrics.jsonl").read_text().splitlines(), len(lines[0]))

    def test_compiled_recurrent_ppo_after_sigkill(self):
        words = ["train", "ppo", WALK, "--num_envs=4", "--checkpoint_every=640"]
        words.append("--nopreset")  # Its schedules would follow the first --steps.
        words += fakes.params(
            "PPO.recurrent=True",
            "PPO.hidden_sizes=(8,)",
            "PPO.rollout_length=8",
            "PPO.epochs=2",
            "PPO.minibatch_size=16",
            "PPO.kl_target=0.01",
            "Trainer.log_every=96",
            "Trainer.eval_every=960",
        )
        killed, whole = self.folder / "killed", self.folder / "whole"
        with fakes.Process(
            "-m", "sestet.cli", *words, "--steps=1e9", "--run_dir", killed
        ) as process:
            process.wait_until(lambda: len(fakes.checkpoints(killed)) > 1)
            process.send_signal(signal.SIGSTOP)  # Wherever it happens to be.
            self.assertRefused(
                fakes.sestet(*words, "--run_dir", killed, "--eager"),
                "in use by another trainer",
            )
            process.kill()
            self.assertEqual(process.wait(), -signal.SIGKILL)
            # No library has written anything.
            first, *others = process.output.splitlines()
            self.assertEqual(first, f"PPO on 4 x {WALK}, graph backend, CPU:0")
            for line in others:
                self.assertRegex(line, r"^\| +\| .* steps/s, return .* left$")

        step = int(fakes.checkpoints(killed)[-1].name)
        words.append(f"--steps={step + 1000}")
        resumed = fakes.sestet(*words, "--run_dir", killed)
        self.assertIn(f"from step {step:,}", resumed.err)
        fakes.sestet(*words, "--run_dir", whole)
        self.assertSameRun(whole, killed)

    def test_prioritised_dqn_with_schedules_stopped_three_times(self):
        settings = self.folder / "dqn.gin"
        settings.write_text("""
import tests.training.stops
DQN.hidden_sizes = (8,)
DQN.epsilon = @epsilon/LinearSchedule()
DQN.learning_rate = @rate/LinearSchedule()
LinearSchedule.steps = 1000
epsilon/LinearSchedule.start = 1.0
epsilon/LinearSchedule.end = 0.0
rate/LinearSchedule.start = 0.01
rate/LinearSchedule.end = 0.0
ReplaySettings.capacity = 100
ReplaySettings.batch_size = 8
ReplaySettings.warmup_steps = 20
ReplaySettings.steps_per_update = 3
ReplaySettings.priority_exponent = 0.6
ReplaySettings.importance_exponent = @importance/LinearSchedule()
importance/LinearSchedule.start = 0.4
importance/LinearSchedule.end = 1.0
Trainer.xla = False
Trainer.log_every = 50
Trainer.eval_every = 250
""")
        short = ["train", "dqn", WALK]
        words = [*short, "--steps=500", "--num_envs=2", "--checkpoint_every=128"]
        words += ["--seed=3", "--gin_file", settings]
        stopped, whole = self.folder / "stopped", self.folder / "whole"

        # A `Forked` child would differ from this process in oneDNN, and so in rounding.
        with fakes.Process(
            "-c", _DIES_IN_ITS_SECOND_SAVE, *words, "--run_dir", stopped
        ) as process:
            self.assertEqual(
                process.wait(fakes.PATIENCE), -signal.SIGKILL, process.output
            )
        self.assertTrue((stopped / "checkpoints" / "256.partial").is_dir())
        self.assertEqual(training.read_metrics(stopped)[-1]["step"], 250)
        with (stopped / "metrics.jsonl").open("a") as file:
            file.write('{"step": 3')

        def stop(step, number):
            return fakes.params(
                "Trainer.callbacks=[@signal_at()]",
                f"signal_at.step={step}",
                f"signal_at.number={number:d}",
            )

        outcome = fakes.sestet(*words, "--run_dir", stopped, *stop(300, signal.SIGINT))
        self.assertEqual(outcome.status, 130)
        self.assertRegex(outcome.err, "(?s)from step 128.*The same command resumes")
        self.assertEqual(int(fakes.checkpoints(stopped)[-1].name), 300)
        with self.assertRaisesRegex(SystemExit, "143"):
            fakes.sestet(*words, "--run_dir", stopped, *stop(400, signal.SIGTERM))
        self.assertEqual(int(fakes.checkpoints(stopped)[-1].name), 400)
        # The run directory remembers the flags and the settings.
        self.assertEqual(fakes.sestet(*short, "--run_dir", stopped).status, 0)

        fakes.sestet(*words, "--run_dir", whole)
        self.assertSameRun(whole, stopped)
        self.assertEmpty(list(stopped.rglob("*.partial")))
        last = training.read_metrics(stopped)[-1]
        self.assertNear(last["epsilon"], 0.55, 0.03)
        self.assertNear(last["learning_rate"], 0.0055, 0.0003)


class HostTest(fakes.TestCase):
    def test_all_but_the_episodes_in_flight_is_restored(self):
        replay = agents.ReplaySettings(capacity=64, batch_size=4, warmup_steps=4)
        dqn = functools.partial(agents.DQN, hidden_sizes=(4,), replay=replay)

        def make():
            env = envs.load(fakes.Counter)
            return fakes.trainer(dqn, env, self.folder, log_every=12)

        first, second = make(), make()
        first.run(12)
        before = fakes.saved_tensors(fakes.checkpoints(self.folder)[-1])
        self.assertEqual(second.run(12), {})
        for a, b in zip(first.agent.variables, second.agent.variables, strict=True):
            self.assertAllEqual(a, b)

        line = second.run(24)
        # The two steps of the episode that was cut count towards no other.
        self.assertEqual((line["episodes"], line["episode_length"]), (2, 5))
        self.assertEqual(float(second.agent.steps), 24 - 3)
        after = fakes.saved_tensors(fakes.checkpoints(self.folder)[-1])
        rows = "runner/learning/replay/rows/"
        observation = rows + "observation"
        self.assertAllEqual(after[observation][:12], before[observation][:12])
        self.assertAllEqual(np.floor(after[observation][10:15, 0]), [0, 1, 0, 1, 2])
        self.assertNotEqual(after[observation][12], after[observation][0])
        ends = [np.flatnonzero(after[rows + x]) for x in ("terminated", "truncated")]
        self.assertEqual([x.tolist() for x in ends], [[4, 9, 16, 21], [11]])


class ExperimentTest(fakes.TestCase):
    def test_restore_gives_an_agent_the_last_weights(self):
        make = functools.partial(agents.A2C, hidden_sizes=(4,))
        trained = fakes.trainer(make, fakes.Walk(), self.folder)
        trained.run(32)
        specs = fakes.Walk.observation_spec, fakes.Walk.action_spec
        agent = make(*specs, learning_rate=0.5, seed=1)
        self.assertEqual(training.restore(agent, self.folder), 32)
        for got, expected in zip(agent.variables, trained.agent.variables, strict=True):
            self.assertAllEqual(got, expected)
        with self.assertRaisesRegex(SestetError, r"w has the shape \[4, 1\], not \[64"):
            training.restore(agents.A2C(*specs), self.folder)

    def test_settings_count_wherever_they_are(self):
        env = fakes.Walk()
        specs = env.observation_spec, env.action_spec

        class Own(fakes.Scripted):
            def __init__(self, observation_spec, action_spec, rate=0.1):
                super().__init__(observation_spec, action_spec)
                self.rate = rate

        class Derived(agents.A2C):
            def __init__(self, *specs, bonus=0.1):
                super().__init__(*specs)
                self.bonus = bonus

        entropy = agents.EntropySettings(learning_rate=0.5)
        for agent, name in (
            (Own(*specs, rate=0.5), "rate"),
            (Derived(*specs, bonus=0.5), "bonus"),
            (
                agents.A2C(*specs, optimizer=snt.optimizers.Adam(0.5)),
                "optimizer.learning_rate",
            ),
            (
                agents.A2C(*specs, optimizer=tf.keras.optimizers.SGD(momentum=0.5)),
                "optimizer.momentum",
            ),
            (
                agents.HIDIO(*specs, worker_settings={"entropy": entropy}),
                "worker_settings.entropy.learning_rate",
            ),
        ):
            self.assertEqual(describe_experiment(agent, env, 0)[f"agent.{name}"], 0.5)
