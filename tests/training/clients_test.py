"""Programs that are not Python play CartPole with exports."""

import pathlib
import shutil
import subprocess

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training
from sestet.utils.variables import checkpoint_names
from tests.training import fakes
from tests.training.make_format_1 import RUN

CLIENTS = fakes.ROOT / "examples" / "clients"


def mean_return(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])


class ClientsTest(fakes.TestCase):
    def assertSolves(self, name, *program):
        """A linear controller does, and its opposite does not."""
        env = envs.load("CartPole-v1")
        agent = agents.A2C(
            env.observation_spec,
            env.action_spec,
            hidden_sizes=(),
            normalize_observations=False,
        )
        weights = checkpoint_names.weights(agent)["heads/policy/head/linear/w"]
        for sign, least, most in ((1, 490, 500), (-1, 8, 100)):
            weights.assign(np.outer([0.1, 0.3, 3.0, 1.0], [0, sign]))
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
