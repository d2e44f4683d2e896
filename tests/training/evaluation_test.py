"""An evaluation's numbers are those of exactly its episodes, on the whole task."""

import numpy as np
from absl.testing import parameterized

from sestet import envs, training
from sestet.training.compiling.compilation import Mode
from sestet.training.evaluation.scoring import Evaluator
from tests.envs import tunable, tunable_host
from tests.training import fakes

TASKS = {"graph": tunable.InGraph, "host": tunable_host.make}


class Gamble(fakes.Counter):
    """A success takes 1 to 3 steps and pays 1; a failure takes 10 and pays nothing."""

    def reset(self, **options):
        result = super().reset(**options)
        self.length = self.np_random.choice([1, 2, 3, 10, 10, 10])
        return result

    def step(self, action):
        observation, _, ended, *_ = super().step(action)
        won = ended and self.length < 10
        return observation, float(won), ended, False, {"is_success": won}


def scripted(env):
    return fakes.Scripted(env.observation_spec, env.action_spec)


class SuccessTest(fakes.TestCase):
    def test_the_rate_is_that_of_exactly_the_scored_episodes(self):
        env = envs.load(Gamble, 4)
        evaluator, rates = Evaluator(scripted(env), env, Mode.GRAPH), set()
        for seed, episodes in enumerate([1, 3, 4, 10, 10, 10, 11, 50]):
            result = evaluator(episodes, seed)
            self.assertEqual(result.episodes, episodes)
            self.assertAllClose(evaluator.success_rate, result.mean_return)
            rates.add(evaluator.success_rate)
        self.assertGreater(len(rates), 3)


@parameterized.named_parameters(TASKS.items())
class SpreadTest(parameterized.TestCase, fakes.TestCase):
    """An episode pays twice the level, which goes from 0 to 10 over the batch."""

    def load(self, task):
        env = envs.load(task, 256)
        env.set("level", np.linspace(0, 10, 256))
        return env

    def test_a_trainers_evaluation_spans_the_parameters(self, task):
        settings = {"eval_every": 1, "eval_episodes": 15}
        line = fakes.trainer(fakes.Scripted, self.load(task), **settings).run(1)
        self.assertNear(line["eval_return"] / 2, 5, 0.25)

    def test_so_do_fewer_episodes_than_environments(self, task):
        env = self.load(task)
        levels = np.array(training.evaluate(scripted(env), env, 10).returns) / 2
        self.assertAllEqual(np.sort(np.floor(levels)), range(10))
