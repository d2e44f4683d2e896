"""Programs that are not Python play CartPole with exports."""

import pathlib
import shutil
import subprocess

import numpy as np
import tensorflow as tf

from sestet import envs, training
from tests.training import fakes
from tests.training.make_format_1 import RUN

CLIENTS = fakes.ROOT / "examples" / "clients"


def mean_return(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])


class Linear(fakes.Scripted):
    def __init__(self, observation_spec, action_spec, sign):
        super().__init__(observation_spec, action_spec)
        self.weights = tf.Variable(sign * np.float32([0.1, 0.3, 3.0, 1.0]))

    def act(self, observation, state, seed, greedy=False):
        right = tf.reduce_sum(observation * self.weights, 1) > 0
        return tf.cast(right, tf.int64), (), state


class ClientsTest(fakes.QuickCase):
    def assertSolves(self, name, *program):
        """A linear controller does, and its opposite does not."""
        env = envs.load("CartPole-v1")
        for sign, least, most in ((1, 490, 500), (-1, 8, 100)):
            agent = Linear(env.observation_spec, env.action_spec, sign)
            training.export(agent, path := self.folder / name)
            self.assertBetween(mean_return(*program, path), least, most)

    def test_c(self):
        if not shutil.which("cc"):
            self.skipTest("There is no C compiler.")
        package, program = (
            pathlib.Path(tf.sysconfig.get_lib()),
            self.folder / "cartpole",
        )
        libraries = sorted(package.glob("libtensorflow_*.so.2"))
        flags = f"-I{package}/include", f"-Wl,-rpath,{package}", "-lm", "-o", program
        if shutil.which("ld.gold"):  # The default linker is slow with these libraries.
            flags += ("-fuse-ld=gold",)
        subprocess.run(["cc", CLIENTS / "cartpole.c", *libraries, *flags], check=True)
        self.assertSolves("policy", program)

    def test_node(self):
        if not (CLIENTS / "node_modules").is_dir():
            self.skipTest("Run `npm install` in examples/clients.")
        self.assertSolves("policy.onnx", "node", CLIENTS / "cartpole.mjs")

    def test_the_command_says_how_many_actions_quantising_changes(self):
        out = self.folder / "policy.tflite"
        outcome = fakes.sestet("export", RUN, out, "--quantize=float16")
        self.assertRegex(
            outcome.out,
            r"changes [01]\.\d\d% of the actions, over 2,000 observations from "
            "episodes of CartPole-v1",
        )
