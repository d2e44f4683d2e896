"""Each team's mean return and cost, over the episodes of an evaluation."""

import collections

import numpy as np

from sestet.envs.base import Environment
from sestet.training.collecting import lineup
from sestet.utils.nests import Nest
from sestet.utils.signals import COST


class TeamScores:
    """Adds up consecutive rollouts. Without players, it finds no scores.

    Costs are added up only with several teams, each of which must keep to a limit.
    """

    def __init__(self, env: Environment, has_cost: bool) -> None:
        self._roster = roster = env.roster
        self._spent: np.ndarray | None = None  # [B, P], in the episodes so far.
        if roster and len(roster.teams) > 1 and has_cost:
            self._spent = np.zeros([env.num_envs, len(roster.players)], np.float32)
        self._returns: dict[str, list[float]] = collections.defaultdict(list)
        self._costs: dict[str, list[float]] = collections.defaultdict(list)

    def add(self, joint: Nest, ends: np.ndarray, counted: np.ndarray) -> None:
        """Takes next observations [T, B], the episodes' ends, and those that count."""
        self._add(self._returns, joint, counted)
        if self._spent is not None:
            sums = np.array(joint["signals"][COST])
            for row, ended in zip(sums, ends, strict=True):
                row += self._spent
                self._spent = np.where(ended[:, None], 0, row)
            self._add(self._costs, {**joint, "returns": sums}, counted)

    def _add(self, found: dict[str, list[float]], joint: Nest, ends: Nest) -> None:
        roster = self._roster
        if roster is None:
            return
        for team in roster.teams:
            means, took_part = map(np.asarray, lineup.team_returns(roster, team, joint))
            found[team].extend(means[ends & took_part])

    def means(self) -> tuple[dict[str, float], dict[str, float]]:
        """The mean return and the mean cost of a player, by team."""
        returns, costs = (
            {team: float(np.mean(x)) for team, x in found.items() if x}
            for found in (self._returns, self._costs)
        )
        return returns, costs
