"""A run of an agent that plans: self-play, resuming, and the search in its export."""

import functools
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils
from sestet.training.runs import snapshots
from sestet.utils import SestetError
from tests.envs import player_probes
from tests.training import fakes

SMALL = functools.partial(
    agents.AlphaZero, hidden_sizes=(), num_simulations=4, rollout_length=3, epochs=1
)


class Nim(envs.TurnBasedEnvironment):
    """Players take 1 or 2 of 4 matches, and the last match wins 1 from the other."""

    players = ("first", "second")
    observation_spec = utils.Spec([], tf.int32, -1, 4, categorical=True)
    action_spec = utils.Spec([], tf.int32, 1, 2, categorical=True)

    def initial(self, seed):
        zeros = tf.zeros([self.num_envs], tf.int32)
        return {"matches": zeros + 4, "player": zeros}

    def to_move(self, state):
        return state["player"]

    def observe(self, state):
        return state["matches"]

    def transition(self, state, action, seed):
        left = state["matches"] - action
        gain = tf.cast(left <= 0, tf.int32) * (1 - 2 * state["player"])
        after = {"matches": left, "player": 1 - state["player"]}
        return after, tf.cast(gain[:, None] * [1, -1], tf.float32), left <= 0


class SelfPlayTest(fakes.QuickCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        settings = {"learning_rate": 0.05, "discount": 1.0, "num_simulations": 8}
        make = functools.partial(SMALL, **settings)
        env = envs.load(Nim, 16)
        cls.trainer = fakes.trainer(make, env, cls.shared, log_every=48 * 10, xla=True)
        with mock.patch.object(snapshots.SavedPolicy, "save"):  # It takes seconds.
            cls.trainer.run(48 * 90)
            cls.line = cls.trainer.run(48 * 100)
        cls.unbroken = fakes.saved_tensors(fakes.checkpoints(cls.shared)[-1])
        shutil.rmtree(fakes.checkpoints(cls.shared)[-1])
        cls.trainer.run(48 * 100)  # It goes back to the checkpoint before.

    def test_it_learns_who_wins_and_how(self):
        agent, matches = self.trainer.agent, tf.constant([1, 2, 3, 4])
        self.assertAllClose(agent.value(matches, {}), [1, 1, -1, 1], atol=0.15)
        self.assertAllEqual(agent.serve(matches, {}, 0)[0][1::2], [2, 1])
        self.assertGreater(self.line["episode_return"], 0.6)  # The first player's.

    def test_a_resumed_run_has_the_same_bits(self):
        resumed = fakes.saved_tensors(fakes.checkpoints(self.shared)[-1])
        self.assertSameBits(self.unbroken, resumed)

    def test_the_export_searches_any_batch_and_has_the_rules(self):
        policy = training.load_policy(self.shared)
        for variable in policy.weights:  # The search must do without the network.
            variable.assign(tf.zeros_like(variable))
        matches = tf.constant([2, 4, 2] * 7)
        state = {"matches": matches, "player": tf.constant([1, 0, 0] * 7)}
        self.assertAllEqual(policy.act(matches), [1] * 21)
        self.assertAllEqual(policy.search(state), [2, 1, 2] * 7)
        flat = {f"state_{name}": leaf[:1] for name, leaf in state.items()}
        self.assertAllEqual(policy.signatures["search"](**flat)["action"], [2])

        state, found = policy.rules.initial(1, 0), []
        for _ in range(3):
            state, *outcome = policy.rules.step(state, policy.search(state), 0)
            found.append(np.ravel(outcome))
        self.assertAllEqual(found, [[0, -1], [0, -1], [1, 0]])


class RefusalsTest(fakes.QuickCase):
    def test_a_game_that_is_not_zero_sum_stops_the_run_before_it_learns(self):
        make = functools.partial(SMALL, num_simulations=1, rollout_length=1)
        env = envs.load(player_probes.GraphLate)
        env.hides_information = False
        unfair = fakes.trainer(make, env, eager=True)
        with self.assertRaisesRegex(SestetError, "GraphLate.*do not add up to 0"):
            unfair.run(1)
        self.assertEqual(unfair.agent.global_step, 0)

    def test_what_a_search_cannot_use_leaves_no_run_directory(self):
        for source, options, message in (
            (fakes.Counter, {}, "cannot be searched, since it runs in Python"),
            (fakes.Walk, {"bonus": lambda x: x.reward}, "would not see Trainer.bonus"),
        ):
            with self.assertRaisesRegex(SestetError, message):
                fakes.trainer(SMALL, envs.load(source), self.folder / "run", **options)
        self.assertFalse((self.folder / "run").exists())
