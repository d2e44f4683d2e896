"""Environments in subprocesses."""

import os
import re
import select
import signal
import sys
import threading
import unittest

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import envs, utils
from tests import processes
from tests.envs import fakes

# Has no main guard, which a script must not need.
STALLING_SCRIPT = """
from sestet import envs
from tests.envs import fakes
fakes.rollout(envs.load(fakes.Faulty, subprocess=True, fault="stall"), 3)
"""


class ProcessesTest(tf.test.TestCase, parameterized.TestCase):
    def test_same_data_as_in_this_process(self):
        def run(subprocess):
            with envs.load("CartPole-v1", 2, "gym", subprocess) as env:
                env.reset_host(3)
                return [env.step_host([np.array([0, 1])]) for _ in range(30)]

        tf.nest.map_structure(self.assertAllEqual, run(True), run(False))

    def test_workers_are_light_ignore_interrupts_and_end_on_close(self):
        def make():
            assert "tensorflow" not in sys.modules
            return fakes.Reusing()

        with envs.load(make, 3, subprocess=2) as env:
            env.reset(0)
            children = [each.child for each in env.processes]
            for process in children:
                os.kill(process.pid, signal.SIGINT)
            got = fakes.rollout(env, 7)
        tf.nest.map_structure(self.assertAllEqual, got, fakes.counter_rows([3] * 3, 7))
        self.assertEqual([process.wait(0) for process in children], [0, 0])

    @parameterized.parameters(
        ("raise", "step raised KeyError: 'motor' .*environment 0"),
        ("shape", "observation: expected shape"),
    )
    def test_a_fault_is_named_and_a_reset_recovers(self, fault, message):
        with envs.load(fakes.Faulty, 2, subprocess=True, fault=fault) as env:
            with self.assertRaisesRegex(utils.SestetError, f"^Faulty: {message}"):
                fakes.rollout(env, 3)
            self.assertAllEqual(fakes.rollout(env, 1)[3], [[[1, 0], [1, 0]]])

    def test_a_dead_worker_is_reported(self):
        with (
            envs.load(fakes.Faulty, 2, subprocess=2, fault="die") as env,
            self.assertRaisesRegex(utils.SestetError, "^Faulty: .* 0 died .signal 9"),
        ):
            fakes.rollout(env, 3)

    def test_factories_that_fail(self):
        lock = threading.Lock()
        for factory, message in [
            (lambda: 1 / 0, "ZeroDivisionError"),
            (lambda: None, "must return one gymnasium.Env"),
            (lambda: lock, "cannot be sent to another process"),
        ]:
            with self.assertRaisesRegex(utils.SestetError, message):
                envs.load(factory, subprocess=True)

    @unittest.skipUnless(sys.platform == "linux", "It waits with a pidfd.")
    def test_a_busy_worker_dies_with_its_parent(self):
        with processes.Forked("-c", STALLING_SCRIPT) as parent:
            parent.wait_until(lambda: re.search(r"stalled \d+\n", parent.output))
            worker = os.pidfd_open(int(re.search(r"stalled (\d+)", parent.output)[1]))
            self.addCleanup(os.close, worker)
        self.assertNotEmpty(select.select([worker], [], [], 20)[0])  # It has ended.
