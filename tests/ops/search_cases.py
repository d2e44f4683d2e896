"""Random decision processes as tables, which Sestet and mctx both search."""

import pathlib
from typing import NamedTuple

import numpy as np

REFERENCE = pathlib.Path(__file__).with_name("mctx_reference.npz")
STATES = 200


class Case(NamedTuple):
    """A discount is drawn for each move: -1 passes the turn, and 0 ends the episode."""

    actions: int
    discounts: tuple[float, ...]
    masked_share: float
    simulations: int
    max_actions: int = 16
    roots: int = 24

    def tables(self):
        """By name: of each state, or of each state and action."""
        random = np.random.RandomState(self.actions)
        shape = STATES, self.actions
        mask = random.uniform(size=shape) >= self.masked_share
        mask[np.arange(STATES), random.randint(self.actions, size=STATES)] = True
        return {
            "logits": np.float32(random.normal(size=shape)),
            "value": np.float32(random.uniform(-1, 1, STATES)),
            "mask": mask,
            "next": np.int32(random.randint(STATES, size=shape)),
            "reward": np.float32(0.3 * random.normal(size=shape)),
            "discount": np.float32(random.choice(self.discounts, shape)),
        }


CASES = {
    "one_player": Case(4, (0.9, 0.9, 0.9, 0.0), 0.0, 32),
    "two_players": Case(7, (-1.0, -1.0, -1.0, 1.0, 0.0), 0.4, 50),
    "more_actions_than_are_tried": Case(30, (-1.0,), 0.3, 20, max_actions=6),
    "fewer_simulations_than_actions": Case(12, (0.99,), 0.2, 3),
}
