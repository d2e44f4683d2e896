"""A run that diverges ships nothing of it, and loses nothing from before."""

import os

import tensorflow as tf

from sestet import envs, training, utils
from tests.training import fakes


class Fragile(fakes.Scripted):
    """Plays best after its second update, and its weight is NaN after the fourth."""

    def __init__(self, observation_spec, action_spec):
        super().__init__(observation_spec, action_spec, plan=(0, 0, 1, 0))
        self.weight = tf.Variable(1.0)

    def update(self, *arguments):
        result = super().update(*arguments)
        self.weight.assign(tf.where(self.updates > 3, float("nan"), 1))
        return result


class DivergenceTest(fakes.TestCase):
    def test_a_huge_learning_rate_is_an_error_and_nothing_is_published(self):
        run, served = self.folder / "run", self.folder / "served"
        words = "train", "a2c", "CartPole-v1", "--steps=16", "--eager", "--nopreset"
        settings = fakes.params("A2C.learning_rate=1e30", "A2C.rollout_length=2")
        places = "--run_dir", run, "--publish_to", served
        outcome = fakes.sestet(*words, *settings, *places)
        self.assertRefused(outcome, r"diverged: a weight of the agent is \S+e\+(29|30)")
        self.assertEmpty(os.listdir(served))
        self.assertEmpty(fakes.checkpoints(run))

    def best_action(self, run):
        return int(training.load_policy(run, best=True).act(tf.zeros([1, 1]))[0])

    def test_a_best_policy_after_the_last_checkpoint_is_kept_also_by_a_resume(self):
        def trainer(eval_every=5):
            settings = {"eval_every": eval_every, "eval_episodes": 1, "eager": True}
            return fakes.trainer(Fragile, envs.load(fakes.Counter), run, **settings)

        run = self.folder / "run"
        trainer().run(5)
        self.assertEqual(self.best_action(run), 0)
        with self.assertRaisesRegex(utils.SestetError, "a weight of the agent is nan"):
            trainer().run(100)
        self.assertEqual([int(x.name) for x in fakes.checkpoints(run)], [5])
        self.assertEqual(self.best_action(run), 1)

        trainer(eval_every=0).run(15)
        self.assertFalse((run / "rescued").exists())
        self.assertEqual(self.best_action(run), 1)
