"""The base of turn-based games in the graph."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from sestet.envs.graph_players import TurnBasedEnvironment
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.specs import Spec


class Game(TurnBasedEnvironment):
    """A game whose players take turns, and choose among numbered moves.

    A subclass calls `set_specs`, and writes `initial`, `to_move`, `observe` and
    `transition`. Its observation is `{"observation", "action_mask"}`, as the player to
    move sees it, so that one policy can play from every seat. It may also write
    `symmetries`, `scripted_players` and `show`.

    Attributes:
        players: The names of the seats.
        zero_sum: Whether one player's gain is the others' loss. Such a game is trained
            by self-play, and evaluated against fixed opponents.
        hides_information: Whether the state has anything that the player to move cannot
            see, such as another's cards. A search is then refused. With None, random
            games are played to find out.
    """

    players: tuple[str, ...] = ("first", "second")
    zero_sum = True

    def set_specs(self, observation: Nest, moves: int) -> None:
        """Sets both specs, from the spec of a player's view and the number of moves."""
        mask = Spec([moves], tf.bool)
        self.observation_spec = {"observation": observation, MASK_KEY: mask}
        self.action_spec = Spec([], tf.int64, 0, moves - 1, categorical=True)

    def symmetries(
        self, observation: Nest, weights: tf.Tensor
    ) -> list[tuple[Nest, tf.Tensor]]:
        """The other positions that are equivalent to a batch of observations [N].

        Each position comes with `weights` [N, moves], reordered like its moves.
        """
        return []

    def scripted_players(self) -> Mapping[str, Callable[[Nest, Seed], tf.Tensor]]:
        """Opponents for evaluation, by name: from observations and a seed to moves."""
        return {}

    def show(self, state: Nest) -> str | None:
        """The first game as text, for a person whose turn it is; runs eagerly.

        With None, that person is shown the observation.
        """
        return None


def board_text(cells: np.ndarray, footer: list[str] | None = None) -> str:
    """A grid of short strings, in columns of one width."""
    rows = [*cells.tolist(), *([footer] if footer else [])]
    width = max(len(cell) for row in rows for cell in row)
    return "\n".join(" ".join(cell.rjust(width) for cell in row) for row in rows)
