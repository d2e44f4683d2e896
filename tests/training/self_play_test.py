"""Self-play against a pool, evaluation against opponents, and what is zero-sum."""

import json
import shutil
import warnings
from unittest import mock

import gymnasium
import numpy as np
import pettingzoo
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.training.evaluation import periodic
from sestet.training.opponents import sides
from sestet.utils import SestetError, masks
from tests.agents import support
from tests.training import fakes


class Bids(envs.Game):
    """Each player bids once, from 0 to 9. The higher bid wins the difference."""

    signal_names = ()

    def __init__(self, num_envs=1):
        super().__init__(num_envs)
        self.set_specs(utils.Spec([2]), 10)

    def initial(self, seed):
        return tf.zeros([self.num_envs, 2])  # The turn, and the first player's bid.

    def to_move(self, state):
        return tf.cast(state[:, 0], tf.int32) % 2

    def observe(self, state):
        return {"observation": state, "action_mask": tf.ones([self.num_envs, 10], bool)}

    def transition(self, state, action, seed):
        (turn, first), bid = tf.unstack(state, axis=1), tf.cast(action, tf.float32)
        rewards = (turn * (first - bid))[:, None] * [1.0, -1.0]
        return tf.stack([turn + 1, bid], 1), rewards, turn > 0


class Ageing(agents.Agent):
    """Bids its `age`, and counts what it is given to learn from, by seat and bid.

    It also counts the bids that it has seen from the second seat.
    """

    def __init__(self, observation_spec, action_spec, period=200):
        super().__init__(observation_spec, action_spec)
        self._period, self.age = period, tf.Variable(0, dtype=tf.int64)
        self.bids, self.met = (
            tf.Variable(tf.zeros([2, 10])),
            tf.Variable(tf.zeros([10, 10])),
        )

    @property
    def data_request(self):
        return agents.DataRequest(rollout_length=1, window_length=1)

    def act(self, observation, state, seed, greedy=False):
        return tf.fill(tf.shape(observation["observation"])[:1], self.age), (), state

    def update(self, batch, state, seed, weights=None):
        seen = tf.cast(batch.observation["observation"][0], tf.int32)
        seat, first = tf.one_hot(seen[:, 0], 2), tf.one_hot(seen[:, 1], 10)
        bid = tf.one_hot(batch.action[0], 10)
        self.bids.assign_add(tf.transpose(seat) @ bid)
        self.met.assign_add(tf.transpose(bid * seat[:, 1:]) @ first)
        self.age.assign(tf.cast(self.steps, tf.int64) // self._period % 10)
        return agents.UpdateResult({})


class SelfPlayTest(fakes.QuickCase):
    """The agent's age rises by one in each period between two freezes."""

    saves_policies = False
    POOL = training.SelfPlay(pool_size=2, freeze_every=1000, swap_every=100)

    @classmethod
    def trainer(cls, run_dir, **settings):
        defaults = {"self_play": cls.POOL, "eval_every": 2500, "eval_games": 20}
        defaults["opponents"] = {"four": lambda x, _: tf.fill([10], 4)}
        make = lambda *specs: Ageing(*specs, period=1000)  # noqa: E731
        return fakes.trainer(make, envs.load(Bids, 50), run_dir, **defaults | settings)

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.whole = cls.trainer(cls.shared, xla=True)
        with fakes.without_policies():
            cls.whole.run(5000)
            cls.whole.run(7500)
            cls.unbroken = fakes.saved_tensors(fakes.checkpoints(cls.shared)[-1])
            shutil.rmtree(fakes.checkpoints(cls.shared)[-1])
            cls.last = cls.whole.run(7500)  # It goes back to the checkpoint before.

    def test_the_opponents_are_the_present_policy_and_the_newest_frozen_ones(self):
        met = self.whole.agent.met.numpy()  # By the agent's own bid, then the other's.
        own, other = np.nonzero(met)
        self.assertEqual(set(own - other), {0, 1, 2})

    def test_half_of_the_games_have_a_frozen_side_that_is_not_learned_from(self):
        learned = self.whole.agent.bids.numpy().sum(1)
        self.assertAllClose(learned / (7500 / 2), [0.75, 0.75], atol=0.04)

    def test_a_resumed_run_has_the_same_pool_and_games(self):
        got = fakes.saved_tensors(fakes.checkpoints(self.shared)[-1])
        self.assertNotEmpty([name for name in got if name.startswith("runner/pool/1")])
        self.assertSameBits(self.unbroken, got)

    def test_it_is_judged_by_its_own_return_against_the_opponents(self):
        lines = [x for x in training.read_metrics(self.shared) if "eval_return" in x]
        self.assertEqual([x["eval_return"] for x in lines], [2 - 4, 4 - 4, 7 - 4])
        self.assertEqual([x["eval_loss_rate/four"] for x in lines], [1, 0, 0])
        self.assertEqual(
            (self.last["eval_win_rate"], self.last["episode_return"]), (1, 0)
        )

    def test_other_settings_are_another_experiment(self):
        with self.assertRaisesRegex(SestetError, "its self_play is True, not False"):
            self.trainer(self.shared, self_play=False, eager=True)

    def test_a_best_policy_is_not_compared_with_scores_against_other_opponents(self):
        shutil.copytree(self.shared, self.folder, dirs_exist_ok=True)
        stronger = {"opponents": {"nine": lambda x, _: tf.fill([10], 9)}, "eager": True}
        with self.assertRaisesRegex(SestetError, "opponents is 'four', not 'nine'"):
            self.trainer(self.folder, **stronger)
        scores = {"eval_return": 7 - 9}
        evaluation = periodic.PeriodicEvaluation
        with mock.patch.object(evaluation, "__call__", return_value=scores):
            self.trainer(self.folder, allow_changes=True, **stronger).run(7550)
        progress = fakes.checkpoints(self.folder)[-1] / "progress.json"
        best = json.loads(progress.read_text())["best"]
        self.assertEqual((best["step"], best["score"]), (7550, -2))

    def test_mistakes_are_named(self):
        for settings, pattern in (
            ({"self_play": "yes"}, "True, False or a training.SelfPlay"),
            ({"opponents": ["randm"]}, "Did you mean 'random'"),
            ({"opponents": []}, "Trainer.opponents must be a list"),
            ({"opponents": {"x": 3}}, "The opponent cannot play"),
        ):
            with self.assertRaisesRegex(SestetError, pattern):
                self.trainer(None, **settings)
        with self.assertRaisesRegex(SestetError, "one player, so it has no seat"):
            fakes.trainer(fakes.Scripted, fakes.Walk(), self_play=True)


class Matrix(pettingzoo.ParallelEnv):
    """Two players choose at once, and get the pair that `payoffs` has for them."""

    possible_agents, metadata = ("row", "column"), {}

    def __init__(self, payoffs):
        self.payoffs = np.array(payoffs, float)

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(1)

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        paid = self.payoffs[actions["row"], actions["column"]]
        names, self.agents = self.agents, []
        seen, ended, cut = (dict.fromkeys(names, x) for x in (0, True, False))
        return seen, dict(zip(names, paid, strict=True)), ended, cut, {}


class ZeroSumTest(support.TestCase):
    @parameterized.named_parameters(
        ("a_fixed_sum", [[(1, 0), (0, 1)], [(0, 1), (1, 0)]], True),
        ("prisoners", [[(3, 3), (0, 5)], [(5, 0), (1, 1)]], False),
    )
    def test_random_games_show_it(self, payoffs, expected):
        self.assertEqual(
            sides.is_zero_sum(envs.load(Matrix, payoffs=payoffs)), expected
        )

    def test_an_in_graph_game_that_does_not_declare_it_is_checked_too(self):
        env = envs.load(Bids, 8)
        env.zero_sum = None
        self.assertTrue(sides.is_zero_sum(env))

    def test_random_actions_are_uniform_over_what_is_allowed(self):
        spec = {
            "lever": utils.Spec([], tf.int64, -1, 2, categorical=True),
            "force": utils.Spec([2], tf.float32, [2, 0], [4, np.inf]),
        }
        mask = {"lever": tf.tile([[True, False, True, True]], [3000, 1])}
        with warnings.catch_warnings(action="error"):
            found = masks.random_action(spec, {"action_mask": mask}, 0)
        shares = np.bincount(found["lever"] + 1) / 3000
        self.assertAllClose(shares, [1 / 3, 0, 1 / 3, 1 / 3], atol=0.03)
        quartiles = np.quantile(found["force"], [0, 0.25, 0.75], axis=0).T
        self.assertAllClose(quartiles, [[2, 2.5, 3.5], [0, 0, 0.674]], atol=0.06)
