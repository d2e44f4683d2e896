"""The built-in games against plain Python."""

import itertools

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import envs
from tests.agents import support

GAMES = {"TicTacToe-v0": (3, 3, 3), "ConnectFour-v0": (6, 7, 4)}


class Plain:
    """One game, by the rules as a book gives them."""

    def __init__(self, name):
        rows, columns, self.length = GAMES[name]
        self.board, self.player, self.falls = (
            np.zeros([rows, columns], int),
            0,
            rows > 3,
        )

    def cell(self, move):
        """Where a move's stone goes; None if it cannot."""
        if not self.falls:
            return None if self.board.flat[move] else divmod(move, 3)
        free = np.flatnonzero(self.board[:, move] == 0)
        return (free[-1], move) if len(free) else None

    def mask(self):
        return [self.cell(x) is not None for x in range(7 if self.falls else 9)]

    def wins_with(self, move, player):
        if (cell := self.cell(move)) is None:
            return False
        own = set(map(tuple, np.argwhere(self.board == (1, -1)[player])))
        for a, b in ((0, 1), (1, 0), (1, 1), (1, -1)):
            count = 1
            for way in (1, -1):
                beyond = (
                    (cell[0] + i * a, cell[1] + i * b)
                    for i in itertools.count(way, way)
                )
                count += len(list(itertools.takewhile(own.__contains__, beyond)))
            if count >= self.length:
                return True
        return False

    def play(self, move):
        """The first player's reward, and whether the game is over."""
        won, stone = self.wins_with(move, self.player), (1, -1)[self.player]
        self.board[self.cell(move)] = stone
        self.player = 1 - self.player
        return stone * won, won or self.board.all()


def legal_moves(random, mask):
    return np.argmax(np.asarray(mask) * (1 + random.random(np.shape(mask))), -1)


def position(name, moves):
    game = Plain(name)
    for move in moves:
        game.play(move)
    return {
        "board": tf.constant(game.board[None], tf.int32),
        "player": tf.constant([game.player]),
    }


class BoardGamesTest(support.TestCase):
    @parameterized.parameters(*GAMES)
    def test_random_games_keep_to_the_rules(self, name):
        env, random = envs.load(name, 40), np.random.default_rng(0)
        games = {row: Plain(name) for row in range(40)}
        state, outcomes = env.initial(0), set()
        while games:
            seen = env.observe(state)
            careful = env.scripted_players()["careful"](seen, 1).numpy()
            planes, mask = seen["observation"].numpy(), seen["action_mask"].numpy()
            mover, moves = env.to_move(state).numpy(), legal_moves(random, mask)
            state, *ends = env.transition(state, tf.constant(moves), None)
            rewards, over = map(np.asarray, ends)
            for row, game in list(games.items()):
                own = game.board * (1, -1)[game.player]
                self.assertEqual(
                    planes[row].tolist(), np.dstack([own > 0, own < 0]).tolist()
                )
                self.assertEqual(
                    (mover[row], list(mask[row])), (game.player, game.mask())
                )
                wins, blocks = (
                    [x for x in range(len(mask[row])) if game.wins_with(x, player)]
                    for player in (game.player, 1 - game.player)
                )
                self.assertIn(careful[row], wins or blocks or np.flatnonzero(mask[row]))
                reward, ended = game.play(moves[row])
                self.assertEqual([*rewards[row], over[row]], [reward, -reward, ended])
                if ended:
                    outcomes.add(reward)
                    del games[row]
        self.assertContainsSubset([1, -1], outcomes)

    @parameterized.parameters(
        ("TicTacToe-v0", [0, 1, 2, 4, 3, 5, 7, 6], 8, [0, 0]),
        ("TicTacToe-v0", [0], 0, [1, -1]),
        ("TicTacToe-v0", [], 9, [-1, 1]),
        ("ConnectFour-v0", [3] * 6, 3, [-1, 1]),
    )
    def test_a_full_board_is_a_draw_and_a_foul_loses(self, name, moves, last, rewards):
        result = envs.load(name).transition(
            position(name, moves), tf.constant([last]), 0
        )
        self.assertAllEqual(result[1], [rewards])
        self.assertAllEqual(result[2], [True])

    @parameterized.parameters(("TicTacToe-v0", 7), ("ConnectFour-v0", 1))
    def test_a_symmetry_is_the_game_with_its_moves_renamed(self, name, count):
        env, moves = envs.load(name), [0, 1, 5] if count > 1 else [0] * 6 + [1, 2, 1]
        numbers = tf.range(env.action_spec.maximum + 1, dtype=tf.float32)[None]
        found = env.symmetries(env.observe(position(name, moves)), numbers)
        orders = {tuple(np.asarray(weights[0], int)) for _, weights in found}
        self.assertLen(orders - {tuple(np.asarray(numbers[0], int))}, count)
        for seen, weights in found:
            renamed = np.argsort(weights[0])[moves]
            self.assertAllClose(seen, env.observe(position(name, renamed)))

    def test_they_are_shown_as_text_and_drawn(self):
        env, state = envs.load("TicTacToe-v0"), position("TicTacToe-v0", [4, 0])
        self.assertEqual(env.show(state), "O 1 2\n3 X 5\n6 7 8")
        picture = env.render(state)
        self.assertEqual((picture.shape, picture.dtype), ((192, 192, 3), np.uint8))
        self.assertLen({tuple(picture[i, i]) for i in (0, 32, 96, 160)}, 4)
        shown = envs.load("ConnectFour-v0").show(position("ConnectFour-v0", [3, 3]))
        self.assertEndsWith(shown, ". . . O . . .\n. . . X . . .\n0 1 2 3 4 5 6")
