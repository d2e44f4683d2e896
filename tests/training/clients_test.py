"""Programs that are not Python play CartPole with the exports of a real run."""

import pathlib
import shutil
import subprocess

import tensorflow as tf

from sestet import agents, envs, training
from tests.training import fakes

CLIENTS = fakes.ROOT / "examples" / "clients"


def mean_return(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])


class ClientsTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.run_dir = cls.shared / "run"
        outcome = fakes.sestet("train", "ppo", "CartPole-v1", "--run_dir", cls.run_dir)
        assert outcome.status == 0, outcome

    def assertSolves(self, name, *program):
        """The trained policy does, and an untrained one does not."""
        training.export(self.run_dir, path := self.folder / name)
        self.assertGreaterEqual(mean_return(*program, path), 490)
        env = envs.load("CartPole-v1")
        training.export(agents.DQN(env.observation_spec, env.action_spec), path)
        self.assertBetween(mean_return(*program, path), 8, 100)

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
        outcome = fakes.sestet("export", self.run_dir, out, "--quantize=float16")
        self.assertRegex(
            outcome.out,
            r"changes [01]\.\d\d% of the actions, over 2,000 observations from "
            "episodes of CartPole-v1",
        )
