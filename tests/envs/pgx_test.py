"""The games of pgx, and the built-in Connect Four against pgx's."""

import sys
from unittest import mock

import numpy as np
import pgx
import tensorflow as tf

from sestet import envs, utils
from tests.envs.games_test import legal_moves


class PgxTest(tf.test.TestCase):
    def test_its_connect_four_is_ours_move_by_move(self):
        both = envs.load("ConnectFour-v0", 64), envs.load("pgx:connect_four", 64)
        self.assertEqual(*(x.roster.joint_specs for x in both))
        self.assertFalse(both[1].hides_information)
        random, playing = np.random.default_rng(0), np.ones(64, bool)
        states = [env.initial(0) for env in both]
        self.assertLen(set(states[1]["first"].numpy()), 2)  # Yet seat 0 begins.
        while playing.any():
            if playing[0]:
                self.assertEqual(both[0].show(states[0]), both[1].show(states[1]))
            moves = legal_moves(random, both[0].observe(states[0])["action_mask"])
            found = []
            for i, env in enumerate(both):
                before = env.observe(states[i]), env.to_move(states[i])
                # A game without chance needs no seed.
                states[i], *after = env.transition(states[i], tf.constant(moves), None)
                leaves = tf.nest.flatten((before, after))
                found.append([np.asarray(x)[playing].tolist() for x in leaves])
            self.assertEqual(*found)
            playing &= ~after[1].numpy()

    def test_poker_hides_information_and_2048_has_one_player(self):
        poker = envs.load(pgx.make("kuhn_poker"), 2)
        self.assertTrue(isinstance(poker, envs.Game) and poker.hides_information)
        alone = envs.load("pgx:2048", 2)
        self.assertIsNone(alone.roster)
        self.assertCountEqual(alone.observation_spec, ["observation", "action_mask"])

    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(utils.SestetError, "Did you mean 'othello'"):
            envs.load("pgx:otello")
        with self.assertRaisesRegex(utils.SestetError, "takes no max_episode_steps"):
            envs.load("pgx:kuhn_poker", max_episode_steps=3)
        with (
            mock.patch.dict(sys.modules, pgx=None),
            self.assertRaisesRegex(utils.SestetError, "needs the 'pgx' extra"),
        ):
            envs.load("pgx:othello")
