"""Tic-tac-toe and Connect Four."""

import abc
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.game import Game, board_text
from sestet.utils import seeds
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.specs import Spec

_CELL_PIXELS = 64
# Indexed by a cell's value: empty, the first player's, and at -1 the second's.
_MARKS = np.array([".", "X", "O"])
_COLOURS = np.array([(245, 245, 245), (205, 60, 50), (235, 185, 40)], np.uint8)
_BOARD_COLOUR = np.array((40, 70, 140), np.uint8)


@functools.cache
def _lines(rows: int, columns: int, length: int) -> np.ndarray:
    """[cells, lines]: 1 where a cell is part of a straight line of that length."""
    found = []
    directions = (0, 1), (1, 0), (1, 1), (1, -1)
    for (row, column), (down, right) in itertools.product(
        np.ndindex(rows, columns), directions
    ):
        cells = [(row + i * down, column + i * right) for i in range(length)]
        if cells[-1][0] < rows and 0 <= cells[-1][1] < columns:
            found.append([r * columns + c for r, c in cells])
    return np.eye(rows * columns, dtype=np.float32)[found].sum(1).T


class _InARow(Game):
    """Players place stones in turn. A line wins 1, and an illegal move loses 1.

    The state is `{"board": [B, rows, columns], "player": [B]}`, both int32. A cell is
    1 for the first player's stone, -1 for the second's, and 0 if it is empty. Row 0 is
    the top. An observation has two planes: the mover's stones, then the other's.
    """

    signal_names, hides_information = (), False
    _shape: tuple[int, int]
    _length: int
    _moves: int

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None) -> None:
        super().__init__(num_envs, max_episode_steps)
        self.set_specs(Spec([*self._shape, 2], tf.bool), self._moves)

    @abc.abstractmethod
    def _open_cells(self, empty: tf.Tensor) -> tf.Tensor:
        """[B, rows, columns] bool: which of the `empty` cells can take a stone."""

    @abc.abstractmethod
    def _cell_moves(self) -> np.ndarray:
        """[rows, columns]: the move that puts a stone in each cell."""

    @abc.abstractmethod
    def _by_move(self, cells: tf.Tensor) -> tf.Tensor:
        """[B, moves] bool: whether any of a move's `cells` is true."""

    @abc.abstractmethod
    def _rearrangements(self, grid: np.ndarray) -> list[np.ndarray]:
        """A grid under each symmetry of the rules, other than the identity."""

    def initial(self, seed: Seed) -> Nest:
        board = tf.zeros([self.num_envs, *self._shape], tf.int32)
        return {"board": board, "player": tf.zeros([self.num_envs], tf.int32)}

    def to_move(self, state: Nest) -> tf.Tensor:
        return state["player"]

    def observe(self, state: Nest) -> Nest:
        return self._view(state["board"], 1 - 2 * state["player"][:, None, None])

    def observe_as(self, state: Nest, seat: int) -> Nest:
        return self._view(state["board"], 1 - 2 * seat)

    def _view(self, board: tf.Tensor, stone: Any) -> Nest:
        planes = tf.equal((board * stone)[..., None], [1, -1])
        return {"observation": planes, MASK_KEY: self._by_move(tf.equal(board, 0))}

    def _counts(self, stones: tf.Tensor) -> tf.Tensor:
        """[B, lines]: how many of these stones are in each line."""
        lines = _lines(*self._shape, self._length)
        return tf.reshape(tf.cast(stones, tf.float32), [-1, len(lines)]) @ lines

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        board, stone = state["board"], 1 - 2 * state["player"][:, None, None]
        chosen = tf.equal(tf.cast(action, tf.int32)[:, None, None], self._cell_moves())
        placed = chosen & self._open_cells(tf.equal(board, 0))
        board = tf.where(placed, stone, board)
        won = tf.reduce_max(self._counts(tf.equal(board, stone)), 1) >= self._length
        foul = ~tf.reduce_any(placed, [1, 2])
        gain = tf.where(foul, -1.0, tf.cast(won, tf.float32))
        rewards = gain[:, None] * tf.cast(stone[:, 0] * [1, -1], tf.float32)
        full = tf.reduce_all(tf.not_equal(board, 0), [1, 2])
        return (
            {"board": board, "player": 1 - state["player"]},
            rewards,
            won | foul | full,
        )

    def symmetries(
        self, observation: Nest, weights: tf.Tensor
    ) -> list[tuple[Nest, tf.Tensor]]:
        moves, found = self._cell_moves(), []
        planes = tf.reshape(observation["observation"], [-1, moves.size, 2])
        for cells in self._rearrangements(np.arange(moves.size).reshape(moves.shape)):
            order = moves.ravel()[cells.ravel()][: self._moves]
            seen = {
                "observation": tf.gather(planes, cells, axis=1),
                MASK_KEY: tf.gather(observation[MASK_KEY], order, axis=1),
            }
            found.append(({**observation, **seen}, tf.gather(weights, order, axis=1)))
        return found

    def scripted_players(self) -> Mapping[str, Callable[[Nest, Seed], tf.Tensor]]:
        return {"careful": self._careful}

    def _careful(self, observation: Nest, seed: Seed) -> tf.Tensor:
        """Takes an immediate win, or else blocks one, or else plays at random."""
        own, other = tf.unstack(observation["observation"], axis=-1)
        free, lines = (
            self._open_cells(~own & ~other),
            _lines(*self._shape, self._length),
        )
        scores = 1 + seeds.random_uniform(seed, observation[MASK_KEY].shape)
        for stones, worth in ((own, 4.0), (other, 2.0)):
            nearly = tf.cast(
                tf.equal(self._counts(stones), self._length - 1), tf.float32
            )
            completes = tf.reshape(nearly @ lines.T > 0, [-1, *self._shape])
            scores += worth * tf.cast(self._by_move(completes & free), tf.float32)
        return tf.argmax(tf.where(observation[MASK_KEY], scores, 0.0), 1)

    def render(self, state: Nest) -> np.ndarray:
        board = np.asarray(state["board"][0])
        y, x = np.indices([_CELL_PIXELS] * 2) - (_CELL_PIXELS - 1) / 2
        discs = np.tile(np.hypot(y, x) < 0.42 * _CELL_PIXELS, board.shape)
        cells = _COLOURS[board.repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)]
        return np.where(discs[..., None], cells, _BOARD_COLOUR)


class TicTacToe(_InARow):
    """Three in a row on 3 x 3 cells. A move is a cell, counted row by row."""

    _shape, _length, _moves = (3, 3), 3, 9

    def _open_cells(self, empty: tf.Tensor) -> tf.Tensor:
        return empty

    def _cell_moves(self) -> np.ndarray:
        return np.arange(9, dtype=np.int32).reshape(3, 3)

    def _by_move(self, cells: tf.Tensor) -> tf.Tensor:
        return tf.reshape(cells, [-1, 9])

    def _rearrangements(self, grid: np.ndarray) -> list[np.ndarray]:
        return [np.rot90(x, turns) for x in (grid, grid.T) for turns in range(4)][1:]

    def show(self, state: Nest) -> str:
        board = np.asarray(state["board"][0])
        return board_text(
            np.where(board, _MARKS[board], self._cell_moves().astype(str))
        )


class ConnectFour(_InARow):
    """Four in a row on 6 x 7 cells. A move is a column, down which the stone falls."""

    _shape, _length, _moves = (6, 7), 4, 7

    def _open_cells(self, empty: tf.Tensor) -> tf.Tensor:
        return empty & ~tf.pad(empty[:, 1:], [[0, 0], [0, 1], [0, 0]])

    def _cell_moves(self) -> np.ndarray:
        return np.indices(self._shape, np.int32)[1]

    def _by_move(self, cells: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(cells, 1)

    def _rearrangements(self, grid: np.ndarray) -> list[np.ndarray]:
        return [grid[:, ::-1]]

    def show(self, state: Nest) -> str:
        return board_text(_MARKS[np.asarray(state["board"][0])], list("0123456"))
