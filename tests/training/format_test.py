"""A run directory of format 1 is resumed, evaluated and exported."""

import json
import shutil
from unittest import mock

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.envs.classic_control import CartPoleEnv

from sestet import training
from sestet.training import experiment
from tests.training import fakes
from tests.training.make_format_1 import RUN, STEPS


class FormatTest(fakes.TestCase):
    def setUp(self):
        super().setUp()
        self.run_dir = shutil.copytree(RUN, self.folder / "run")

    def test_it_resumes_with_the_policy_that_it_exports(self):
        training.export(self.run_dir, self.folder / "policy")
        policy = tf.saved_model.load(str(self.folder / "policy"))
        experiment.configure("dqn", "CartPole-v1", self.run_dir)
        trainer, steps = experiment.make_trainer("dqn", "CartPole-v1", self.run_dir)
        self.assertEqual(trainer.run(steps), {})
        self.assertEqual(trainer.step, STEPS)
        restored, saved = (
            {np.float32(x).tobytes() for x in variables}
            for variables in (trainer.agent.variables, policy.weights)
        )
        self.assertContainsSubset(saved, restored)
        observation = np.float32(np.random.default_rng(0).normal(size=[64, 4]))
        self.assertAllEqual(
            policy.act(observation), trainer.agent.act(observation, {}, 0, True)[0]
        )

        earlier = training.read_metrics(self.run_dir)
        last = trainer.run(STEPS + 50)
        self.assertEqual(training.read_metrics(self.run_dir), [*earlier, last])
        self.assertLess(last["epsilon"], earlier[-1]["epsilon"])

    def test_eval_and_export_need_neither_the_replay_nor_the_agent(self):
        (folder,) = fakes.checkpoints(self.run_dir)
        for path in (*folder.glob("runner.*"), *folder.glob("agent.*")):
            path.unlink()
        out = self.folder / "policy"
        self.assertEqual(fakes.sestet("export", self.run_dir, out, "--best").status, 0)
        with mock.patch.object(
            CartPoleEnv, "reset", autospec=True, side_effect=CartPoleEnv.reset
        ) as reset:
            outcome = fakes.sestet(
                "eval", self.run_dir, "--best", "--json", "--episodes=20"
            )

        # The same episodes by hand: two from each environment's last seed.
        calls = [(call.args[0], call.kwargs["seed"]) for call in reset.call_args_list]
        seeds = {env: seed for env, seed in calls if seed is not None}
        self.assertLen(seeds, 10)
        policy, env = tf.saved_model.load(str(out)), gymnasium.make("CartPole-v1")
        steps = 0
        for first in seeds.values():
            for seed in (first, None):
                observation, done = env.reset(seed=seed)[0], False
                while not done:
                    action = int(policy.act(observation[None])[0])
                    observation, _, *ends, _ = env.step(action)
                    steps, done = steps + 1, any(ends)
        found = json.loads(outcome.out)
        self.assertEqual(sum(found.pop("returns")), steps)
        self.assertEqual(sum(found.pop("lengths")), steps)
        self.assertGreater(found.pop("standard_error"), 0)
        self.assertEqual(
            found,
            {"mean_return": steps / 20, "mean_length": steps / 20, "episodes": 20},
        )

    def test_it_names_no_folder_of_the_machine_that_made_it(self):
        for path, data in fakes.contents(RUN).items():
            self.assertNotRegex(data, rb"site-packages|format_1|\.py\b", path)
