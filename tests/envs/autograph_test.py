"""Environments in a user's `tf.function`, which has AutoGraph on."""

import os
from unittest import mock

import tensorflow as tf
from absl.testing import parameterized

from sestet import envs, utils
from sestet.envs.tasks.registry import GRAPH_TASKS
from tests.envs import fakes


class AutoGraphTest(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(*GRAPH_TASKS, (lambda: fakes.Faulty(None),))
    def test_all_converts(self, name):
        env = envs.load(name, 2)
        action = utils.specs.zeros(env.step_specs[1], 2)

        def run():
            return env.step(env.reset(0)[0], action, 1)[1]

        # What would be a warning is then an error.
        with mock.patch.dict(os.environ, AUTOGRAPH_STRICT_CONVERSION="1"):
            self.assertAllClose(tf.function(run)(), run())
