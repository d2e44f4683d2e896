"""Noticing that an agent's learning has stopped being finite."""

import numpy as np

from sestet.agents.base import Agent
from sestet.utils.errors import SestetError

_MOST_SKIPS_IN_A_ROW = 50


class Health:
    """Reads the optimisers' counts of skipped steps; with none, the weights."""

    def __init__(self, agent: Agent) -> None:
        self._learners = agent.data_request.optimizers
        self._unguarded = () if self._learners else agent.trainable_variables

    def skipped_updates(self) -> int:
        """How many gradient steps so far were not finite."""
        return sum(int(learner.skipped.numpy()) for learner in self._learners)

    def check(self) -> None:
        """Raises an error if there is no use in going on."""
        if not all(np.isfinite(weight.numpy()).all() for weight in self._unguarded):
            raise SestetError(
                "The agent's weights are no longer finite. Check its loss, or lower "
                "its learning rate."
            )
        for learner in self._learners:
            if (skips := int(learner.skipped_in_a_row.numpy())) >= _MOST_SKIPS_IN_A_ROW:
                raise SestetError(
                    f"The last {skips} gradients were not finite, and none was "
                    "applied. Check the scale of the rewards and any networks of your "
                    "own, or lower the learning rate."
                )
