"""A bonus is learned from and never logged as a return; RND's falls with visits."""

import gin
import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, envs, training, utils
from tests.agents import support
from tests.training import fakes

CELL = utils.Spec((), tf.int32, 0, 9, categorical=True)


def arriving_at(observation):
    """A rollout [T, 1] whose next observations are given; all before are the first."""
    after = tf.nest.map_structure(lambda x: tf.constant(x)[:, None], observation)
    before = tf.nest.map_structure(lambda x: tf.broadcast_to(x[0], x.shape), after)
    zeros = tf.zeros([len(tf.nest.flatten(after)[0]), 1])
    return utils.Transition(before, zeros, zeros, zeros > 0, zeros > 0, after)


def built(observation_spec, **settings):
    rnd = training.RND(**settings)
    rnd.build(support.make(agents.DQN, observation_spec=observation_spec), 1)
    return rnd


class Counting(training.Bonus):
    """Pays how many steps have been collected so far."""

    def build(self, agent, num_envs):
        self.steps = tf.Variable(0.0, trainable=False)

    def observe(self, rollout):
        self.steps.assign_add(tf.size(rollout.reward, tf.float32))

    def reward(self, batch):
        return tf.zeros_like(batch.reward) + self.steps

    def update(self, batch, seed):
        return {"highest_reward": tf.reduce_max(batch.reward)}


class HookTest(fakes.QuickCase):
    saves_policies = False

    def test_the_agent_learns_from_it_and_returns_do_not_include_it(self):
        class Watching(fakes.Scripted):
            def update(self, batch, *arguments):
                return agents.UpdateResult({"seen": tf.reduce_mean(batch.reward)})

        env = envs.load(fakes.Counter)
        line = fakes.trainer(
            Watching, env, bonus=lambda batch: 2 * batch.reward, eval_every=5
        ).run(5)
        keys = "seen", "bonus", "episode_return", "eval_return"
        self.assertEqual([line[key] for key in keys], [3, 2, 5, 5])

    def test_replayed_rows_get_the_present_bonus_and_keep_their_own_reward(self):
        env = envs.load("CartPole-v1", 2)
        replay = agents.ReplaySettings(warmup_steps=10, steps_per_update=2)
        agent = fakes.Summing(env.observation_spec, env.action_spec, replay, 1)
        line = support.train(agent, env, 40, bonus=Counting(), log_every=2)[-1]
        self.assertEqual((line["bonus"], line["bonus_highest_reward"]), (40, 1))

    @parameterized.parameters(
        (training.RND, r"such as RND\(\)"),
        (0.1, "or a function of a batch"),
        (lambda batch: batch.reward[..., None], r"each transition, \(16, 2\)"),
    )
    def test_what_is_no_bonus_is_refused(self, bonus, pattern):
        env = envs.load("CartPole-v1", 2)
        agent = fakes.Scripted(env.observation_spec, env.action_spec, rollout_length=16)
        with self.assertRaisesRegex(utils.SestetError, pattern):
            training.Trainer(agent, env, bonus=bonus)

    def test_gin_sets_it_and_it_is_part_of_the_experiment(self):
        words = ["train", "pqn", "CartPole-v1", "--steps=8", "--run_dir", self.folder]
        words += fakes.params(
            "PQN.rollout_length=2",
            "PQN.epochs=1",
            "Trainer.eager=True",
            "Trainer.eval_every=0",
        )
        bonus = fakes.params("Trainer.bonus=@RND()", "RND.weight=0.5")
        self.assertEqual(fakes.sestet(*words, *bonus).status, 0)
        self.assertGreater(training.read_metrics(self.folder)[-1]["bonus"], 0)
        gin.clear_config()
        outcome = fakes.sestet(*words, *fakes.params("RND.weight=2"))
        self.assertRefused(outcome, "its bonus.weight is 0.5, not 2")


class RNDTest(support.TestCase):
    def test_the_bonus_falls_with_visits(self):
        rnd, cells = built(CELL), arriving_at(np.arange(10, dtype=np.int32))
        rnd.observe(cells)
        first = rnd.reward(cells).numpy()[:, 0]
        visits = arriving_at(np.repeat(np.int32([1, 2]), [63, 1]))
        update = tf.function(rnd.update, autograph=False)
        for step in range(60):
            update(visits, tf.constant([0, step]))
        left = rnd.reward(cells).numpy()[:, 0] / first
        self.assertLess(left[1], 0.1)
        self.assertBetween(left[2], 2 * left[1], left[3:].min())

    def test_it_is_the_error_over_the_deviation_of_its_running_return(self):
        rnd = built(CELL, discount=0.5, weight=3.0)
        rollout = arriving_at(np.int32([4, 1, 1, 7]))
        for _ in range(2):
            rnd.observe(rollout)
        bonus = rnd.reward(rollout).numpy()[:, 0]
        returns = [0]
        for value in np.tile(bonus / 3, 2):
            returns.append(0.5 * returns[-1] + value)
        self.assertNear(np.std(returns[1:]), 1, 1e-4)
        self.assertEqual(bonus[1], bonus[2])

    def test_it_is_blind_to_scale_and_to_far_outliers(self):
        values = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
        bonuses = []
        for scale, far in ((1, 100), (1000, 1e6)):
            rnd = built(support.VECTOR)
            rnd.observe(arriving_at(scale * values + scale))
            tried = np.float32([[1, 2], [far, 0]]) * scale
            bonuses.append(rnd.reward(arriving_at(tried)))
        self.assertAllClose(*bonuses, rtol=1e-3)

    def test_it_takes_any_nest_and_ignores_goals_and_masks(self):
        space = spaces.Dict(
            image=spaces.Box(0, 255, (40, 40, 3), np.uint8),
            items=spaces.Sequence(spaces.Box(0, 1)),
            desired_goal=spaces.Box(0, 1),
            action_mask=spaces.MultiBinary(3),
        )
        spec = utils.spec_from_space(space)
        rnd, seen = built(spec), tf.nest.map_structure(np.array, utils.zeros(spec, 4))
        seen["desired_goal"][1], seen["action_mask"][1], seen["image"][2] = 1, 1, 200
        seen["items"]["item_mask"][3, 0] = 1
        rnd.observe(rollout := arriving_at(seen))
        bonus = rnd.reward(rollout).numpy()[:, 0]
        self.assertAllEqual(np.isclose(bonus, bonus[0]), [True, True, False, False])
