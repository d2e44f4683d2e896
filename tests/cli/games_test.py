"""`sestet eval` against an opponent, and `sestet play` in the terminal."""

import io
import json
from unittest import mock

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training
from tests.training import fakes


class Leftmost(agents.Agent):
    """Takes the lowest move that is allowed."""

    data_request = agents.DataRequest(rollout_length=1, window_length=1)

    def act(self, observation, state, seed, greedy=False):
        return tf.argmax(tf.cast(observation["action_mask"], tf.int32), 1), (), state

    def update(self, batch, state, seed, weights=None):
        return agents.UpdateResult({})


def chances(board=(0,) * 9, mover=1, own=1):
    """Those of a win, a draw and a loss for `Leftmost` against the random player."""
    grid = np.reshape(board, [3, 3])
    lines = [*grid.sum(0), *grid.sum(1), np.trace(grid), np.trace(grid[::-1])]
    free = [i for i, x in enumerate(board) if not x]
    if 3 in np.abs(lines) or not free:
        return np.eye(3)[0 if 3 * own in lines else 2 if -3 * own in lines else 1]
    moves = free[:1] if mover == own else free
    after = [(*board[:i], mover, *board[i + 1 :]) for i in moves]
    return np.mean([chances(x, -mover, own) for x in after], 0)


class CommandsTest(fakes.QuickCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        options = {"self_play": training.SelfPlay(pool_share=0), "eager": True}
        fakes.trainer(Leftmost, envs.load("TicTacToe-v0"), cls.shared, **options).run(3)

    def test_against_the_random_player_it_gets_the_exact_chances_from_each_seat(self):
        outcome = fakes.sestet("eval", self.shared, "--episodes=2001", "--json")
        found = json.loads(outcome.out)
        self.assertEqual((found["opponent"], found["opening"]), ("random", 0))
        for seat, own, games in (("first", 1, 1001), ("second", -1, 1000)):
            counts = [found["seats"][seat][x] for x in ("wins", "draws", "losses")]
            self.assertEqual(sum(counts), games)
            self.assertAllClose(np.divide(counts, games), chances(own=own), atol=0.04)
        self.assertEqual(found["wins"] + found["draws"] + found["losses"], 2001)
        self.assertAllClose(
            found["mean_return"], (found["wins"] - found["losses"]) / 2001
        )

    def test_against_itself_it_gets_random_openings_and_an_even_score(self):
        out = fakes.sestet("eval", self.shared, "--opponent", self.shared).out
        self.assertIn("first 2 moves of each game were random", out)
        first, second, whole = (
            [int(x) for x in line.split()[1:]] for line in out.splitlines()[2:5]
        )
        self.assertEqual(first, second[::-1])
        self.assertGreater(min(first[0], first[2]), 0)
        self.assertEqual(whole, np.add(first, second).tolist())

    def test_the_folder_of_an_export_is_an_opponent(self):
        training.export(self.shared, self.folder / "out")
        words = "eval", self.shared, "--opening=0", "--episodes=2", "--json"
        outcome = fakes.sestet(*words, "--opponent", self.folder / "out")
        seats = json.loads(outcome.out)["seats"]  # Cells 2, 4 and 6 win.
        self.assertEqual((seats["first"]["wins"], seats["second"]["losses"]), (1, 1))

    def play(self, typed, *words):
        with mock.patch("sys.stdin", io.StringIO(typed)):
            return fakes.sestet("play", self.shared, *words)

    def test_a_person_plays_it(self):
        out = self.play("0\nfour\n 4\n2\n6\n", "--seat=second").out
        self.assertStartsWith(out, "You play TicTacToe-v0 as second.\nfirst plays 0.\n")
        self.assertEqual(out.count("is not one of your moves"), 2)
        self.assertEndsWith(out, "X X O\nX O 5\nO 7 8\n\nYou win. Your return is 1.\n")
        self.assertEndsWith(self.play("").out, "The game was left unfinished.\n")

    def test_mistakes_are_named(self):
        self.assertRefused(self.play("", "--seat=third"), "no seat 'third'")
        self.assertRefused(self.play("", "--search"), "has no search")
        outcome = fakes.sestet("eval", self.shared, "--env=ConnectFour-v0")
        self.assertRefused(outcome, "does not fit the policy")
        outcome = fakes.sestet(
            "eval", self.shared, "--env=CartPole-v1", "--opponent=random"
        )
        self.assertRefused(outcome, "has one player")
