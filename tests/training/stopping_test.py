"""An environment that fails, is slow or hangs: the run saves a sound state and ends."""

import functools
import os
import signal
import threading
import time
import traceback
import warnings
from unittest import mock

import numpy as np
from absl.testing import parameterized

from sestet import agents, envs
from sestet.envs.host import interrupts
from sestet.utils import SestetError
from tests.envs import fakes as env_fakes
from tests.training import fakes

MODES = {"xla": {"xla": True}, "graph": {}, "eager": {"eager": True}}


def at_step(total, work):
    return lambda env: env.total == total and work()


def stall(number):
    os.kill(os.getpid(), number)
    time.sleep(fakes.PATIENCE)


class StoppingTest(fakes.QuickCase):
    saves_policies = False

    def assertSavedAfter(self, updates, stride=5):
        last = fakes.checkpoints(self.folder)[-1]
        self.assertEqual(int(last.name), updates * stride)
        self.assertEqual(fakes.saved_tensors(last)["agent/updates"], updates)

    @parameterized.parameters(*MODES.values(), {"overlap": True})
    def test_an_error_saves_all_whole_rollouts_and_keeps_its_cause(self, **settings):
        def break_down():
            raise KeyError("motor")

        env = envs.load(fakes.Counter, hook=at_step(43, break_down))
        trainer = fakes.trainer(
            fakes.Scripted, env, self.folder, log_every=60, **settings
        )
        try:  # assertRaises would drop the traceback.
            trainer.run(60)
        except SestetError as error:
            caught = error
        self.assertEqual(str(caught), "Counter: step raised KeyError: 'motor'")
        self.assertIsInstance(caught.__cause__, KeyError)
        frames = traceback.extract_tb(caught.__cause__.__traceback__)
        self.assertEqual(frames[-1].name, "break_down")
        self.assertSavedAfter(8)
        # The same trainer goes on, and the steps of the broken episode do not count.
        line = trainer.run(60)
        self.assertEqual((line["episodes"], line["episode_length"]), (12, 5))
        self.assertEqual(line["count"], np.mean(range(1, 13)))

    def test_the_state_saved_at_an_error_is_that_of_a_run_that_ended_there(self):
        replay = agents.ReplaySettings(warmup_steps=4, batch_size=4, capacity=99)
        agent = functools.partial(fakes.Summing, rollout_length=2, replay=replay)

        def train(steps):
            env = envs.load(fakes.Counter, hook=at_step(32, lambda: 1 / 0))
            trainer = fakes.trainer(agent, env, xla=True, log_every=100)
            if steps > 30:
                self.assertRaises(SestetError, trainer.run, steps)
            else:
                trainer.run(steps)
            return fakes.values(trainer.agent, trainer._runner.state["learning"])

        self.assertSameBits(train(30), train(100))

    def test_an_action_outside_the_space_never_reaches_the_environment(self):
        raw, agent = fakes.Counter(), functools.partial(fakes.Scripted, plan=[1, 2])
        trainer = fakes.trainer(agent, envs.load(raw), xla=True)
        with self.assertRaisesRegex(SestetError, "Counter: action: .* got 2 in env"):
            trainer.run(20)
        self.assertEqual((trainer.step, raw.total), (5, 5))

    def test_an_error_in_evaluation_saves_too(self):
        broken = envs.load(fakes.Counter, hook=lambda _: 1 / 0)
        trainer = fakes.trainer(
            fakes.Scripted,
            envs.load(fakes.Counter),
            self.folder,
            eval_env=broken,
            eval_every=15,
            eager=True,
        )
        with self.assertRaisesRegex(SestetError, "ZeroDivisionError"):
            trainer.run(100)
        self.assertSavedAfter(3)

    @parameterized.parameters(MODES.values())
    def test_ctrl_c_does_not_wait_for_a_slow_step(self, **settings):
        hook = at_step(18, lambda: stall(signal.SIGINT))
        env = envs.load(fakes.Counter, hook=hook)
        trainer = fakes.trainer(fakes.Scripted, env, self.folder, **settings)
        with (
            self.assertWarnsRegex(UserWarning, "Counter: stopped waiting for its step"),
            self.assertRaises(KeyboardInterrupt),
        ):
            trainer.run(10_000)
        self.assertSavedAfter(3)

    def test_slow_steps_can_be_interrupted_even_if_any_thread_may_take_them(self):
        def hook(env):
            time.sleep(0.02)
            if env.total == 8:
                stall(signal.SIGINT)

        env = envs.load(fakes.Counter, hook=hook, any_thread=True)
        trainer = fakes.trainer(fakes.Scripted, env, self.folder)
        with self.assertWarns(UserWarning), self.assertRaises(KeyboardInterrupt):
            trainer.run(10_000)
        self.assertSavedAfter(1)

    @parameterized.parameters(True, False)
    def test_a_step_that_hangs_is_named(self, any_thread):
        named = threading.Event()

        def show(message, *_):
            if "Counter: still waiting for its step" in str(message):
                named.set()

        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        self.enterContext(mock.patch.object(interrupts, "SECONDS_BEFORE_WARNING", 0.2))
        hook = at_step(4, lambda: named.wait(fakes.PATIENCE))
        env = envs.load(fakes.Counter, hook=hook, any_thread=any_thread)
        fakes.trainer(fakes.Scripted, env).run(5)
        self.assertTrue(named.is_set())

    def test_a_handler_that_raises_in_the_compiled_loop_ends_it_in_order(self):
        def time_out(*_):
            raise TimeoutError

        def ring():
            # The signal comes after the step, when this thread may be running XLA.
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGUSR1)).start()

        self.addCleanup(signal.signal, signal.SIGUSR1, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, time_out)
        env = envs.load(fakes.Counter, hook=lambda x: x.total % 5000 == 99 and ring())
        agent = functools.partial(fakes.Scripted, rollout_length=5000)
        trainer = fakes.trainer(agent, env, xla=True)
        with self.assertRaises((TimeoutError, SestetError)):
            trainer.run(10**7)
        self.assertIs(signal.getsignal(signal.SIGUSR1), time_out)

    def test_a_reset_that_hangs_does_not_hold_a_signal_back(self):
        raw = fakes.Counter()
        trainer = fakes.trainer(fakes.Scripted, envs.load(raw))
        raw.reset = lambda seed: stall(signal.SIGTERM)
        with (
            self.assertWarnsRegex(UserWarning, "stopped waiting for its reset"),
            self.assertRaisesRegex(SystemExit, "143"),
        ):
            trainer.run(10)

    def test_a_hung_process_is_named_and_sigterm_saves_with_the_parameters(self):
        said = []

        def show(message, *_):
            said.append(str(message))
            if len(said) == 1:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        with envs.load(env_fakes.Hanging, 3, subprocess=2) as env:
            env.set("limit", [99, 99, 12])
            trainer = fakes.trainer(fakes.Scripted, env, self.folder, xla=True)
            trainer.run(15)
            with (
                mock.patch.object(interrupts, "SECONDS_BEFORE_WARNING", 2),
                self.assertRaisesRegex(SystemExit, "143"),
            ):
                trainer.run(10_000)
        awaited = f"the step of environment 2 (process {env.processes[1].child.pid})"
        self.assertLen(said, 2)
        self.assertStartsWith(said[0], f"Hanging: still waiting for {awaited}, after 2")
        self.assertEqual(said[1], f"Hanging: stopped waiting for {awaited}.")
        self.assertSavedAfter(2, 15)
        fresh = envs.load(env_fakes.Hanging, 3)
        fakes.trainer(fakes.Scripted, fresh, self.folder, eager=True).run(30)
        self.assertAllEqual(fresh.get("limit"), [99, 99, 12])
