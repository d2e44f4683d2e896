"""Atari's switches change what is learned from, and never a score."""

import sys

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import envs, training, utils
from tests.training import fakes

GAME = "SpaceInvadersNoFrameskip-v4"
SWITCHES = {"clip_reward": True, "terminal_on_life_loss": True}
FIRE = 1


def one_game(env):
    """The rewards and the terminations until the first environment's game is over."""
    env.reset_host(0)
    rewards, ends, last = [], [], None
    while last is None or np.array_equal(*last):
        reward, terminated, _, *last = env.step_host([np.int64([FIRE])])
        rewards.append(reward[0])
        ends.append(terminated[0])
    return np.array(rewards), np.array(ends)


class ArcadeTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.named_parameters(
        ("threads", {}),
        ("processes", {"subprocess": True}),
        ("envpool", {"backend": "envpool"}),
    )
    def test_learning_sees_signs_and_lives_while_the_game_goes_on(self, options):
        with envs.load(GAME, **options) as plain:
            raw, plain_ends = one_game(plain)
            self.assertTrue(plain.observation_spec.stacked)
        with envs.load(GAME, **options, **SWITCHES) as env:
            rewards, ends = one_game(env)
            totals = env.take_info_totals()
        self.assertGreater(raw.max(), 1)
        self.assertAllEqual(rewards, np.sign(raw))
        self.assertEqual((plain_ends.sum(), ends.sum()), (1, 3))
        self.assertEqual(totals["episode_return"], (raw.sum(), 1))
        self.assertEqual(totals["episode_length"], (len(raw), 1))

    def test_logs_and_evaluations_have_whole_games_and_raw_rewards(self):
        found = []
        for options in ({}, SWITCHES):
            with envs.load(GAME, obs_type="ram", frameskip=8, **options) as env:
                agent = fakes.Scripted(
                    env.observation_spec, env.action_spec, [FIRE], 50
                )
                trainer = training.Trainer(
                    agent,
                    env,
                    log_every=500,
                    eval_every=500,
                    eval_episodes=1,
                    xla=False,
                )
                line = trainer.run(500)
            found.append({k: x for k, x in line.items() if k[:2] in ("ep", "ev")})
        self.assertGreater(found[0]["episode_return"], 100)
        self.assertEqual(*found)

    def test_a_subprocess_does_not_import_tensorflow(self):
        def note(env):
            env.has_tensorflow = "tensorflow" in sys.modules
            return env

        with envs.load(GAME, subprocess=True, wrappers=[note]) as env:
            self.assertAllEqual(env.get("has_tensorflow"), [False])

    def test_a_switch_is_a_flag_and_is_recorded(self):
        with self.assertRaisesRegex(utils.SestetError, "clip_reward must be"):
            envs.load(GAME, clip_reward="yes")
        with envs.load(GAME, clip_reward=True) as env:
            self.assertEqual(env.options, {"clip_reward": True})
