"""Runs on zero-sum games: an opponent pool to train against, and fixed opponents."""

import dataclasses
import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training.collecting.collection import Behaviour
from sestet.training.evaluation import matches
from sestet.training.loop.base import EnvironmentStoppedError
from sestet.training.opponents import sides
from sestet.training.opponents.self_play import Pool, SelfPlay
from sestet.training.players.runner import PlayersRunner
from sestet.training.policies.teams import by_team
from sestet.utils import seeds
from sestet.utils.errors import SestetError

_POOL_STREAM = 2  # The runner uses the seed's streams 0 and 1.


class Competition:
    """Resolves a trainer's `self_play` and `opponents`.

    Args:
        env: The run's environment, if it has one.
        self_play: As for `Trainer`.
        opponents: As for `Trainer`.
        takes_a_pool: False if the agent learns from logs, or from its own search.

    Attributes:
        pool: The settings of the pool; None if there is to be none.
        opponents: What the run is evaluated against, by name; empty unless zero-sum.
        record: What the run must keep when it is resumed.
    """

    def __init__(
        self,
        env: Environment | None,
        self_play: Any,
        opponents: Any,
        takes_a_pool: bool,
    ) -> None:
        if not isinstance(self_play, SelfPlay | bool | None):
            raise SestetError(
                "Trainer.self_play must be True, False or a training.SelfPlay; got "
                f"{self_play!r}."
            )
        self.pool: SelfPlay | None = None
        self.opponents: dict[str, Any] = {}
        self.record: dict[str, Any] = {}
        self._env = env
        if self_play or opponents is not None:
            matches.roster_for_games(env)  # type: ignore[arg-type]
        if env is None or env.roster is None:
            return
        competes = sides.is_zero_sum(env) if self_play is None else bool(self_play)
        if competes or opponents is not None:
            self.opponents = _by_name(opponents, env)
        self.record = {"self_play": competes}
        if self.opponents:
            self.record["opponents"] = ", ".join(sorted(self.opponents))
        if isinstance(self_play, SelfPlay) and not takes_a_pool:
            raise SestetError(
                "This run learns from logs or from its agent's own search, and has no "
                "opponent pool for SelfPlay to configure. Leave Trainer.self_play out."
            )
        if competes and takes_a_pool:
            options = self_play if isinstance(self_play, SelfPlay) else SelfPlay()
            self.pool = options if options.pool_share else None
            given = dataclasses.asdict(options).items()
            self.record |= {f"self_play.{name}": x for name, x in given}

    def require_fit(self, agent: Agent) -> None:
        """Refuses a mixer that would add up the rewards of opponents."""
        env = self._env
        if not (env and env.roster and self.record["self_play"]):
            return
        if agent.data_request.team_update and not env.roster.takes_turns:
            raise SestetError(
                f"{type(agent).__name__}.mixer learns the mean reward of a team, and "
                f"{env.name} has opponents in its only team. Load it with a team for "
                'each side, such as teams={"red": "red_*", "blue": "blue_*"}, or set '
                "mixer=None."
            )


def _by_name(opponents: Any, env: Environment) -> dict[str, Any]:
    if opponents is None:
        return matches.built_in_opponents(env)
    if isinstance(opponents, str | os.PathLike):
        opponents = [opponents]
    named = opponents
    if isinstance(opponents, Sequence):
        paths = [x for x in opponents if isinstance(x, str | os.PathLike)]
        named = {pathlib.Path(x).name: x for x in paths}
    if not (
        isinstance(named, Mapping)
        and len(named) == len(opponents) > 0
        and all(isinstance(name, str) and name for name in named)
    ):
        raise SestetError(
            'Trainer.opponents must be a list such as ["random", "runs/old"], whose '
            f"names differ, or a dict of opponents by name; got {opponents!r:.200}."
        )
    return {name: matches.find_opponent(x, env) for name, x in named.items()}


class SelfPlayRunner(PlayersRunner):
    """Gives some seats to a pool of frozen policies, refreshed between calls."""

    def __init__(
        self,
        options: SelfPlay,
        agent: Agent,
        env: Environment,
        seed: seeds.Seed,
        *others: Any,
    ) -> None:
        own_seed = seeds.fold_seed(seed, _POOL_STREAM)
        self._pool = Pool(options, by_team(agent, env), own_seed)
        self._size = options.pool_size
        super().__init__(agent, env, seed, *others)
        self.state["pool"] = self._pool

    def _behaviour(self) -> Behaviour:
        roster = matches.roster_for_games(self._env)
        return self._pool.against(roster, super()._behaviour())

    def describe(self) -> list[str]:
        return [*super().describe(), f"self-play with a pool of {self._size}"]

    def start(self, restored: bool) -> None:
        if not restored:
            self._pool.begin()
        super().start(restored)

    def _step(self) -> int:
        return int(self._learning.iterations.numpy()) * self.stride

    def advance(self, count: int) -> None:
        first = step = self._step()
        last = first + count * self.stride
        while step < last:
            steps = min(last - step, self._pool.steps_left(step))
            try:
                super().advance(-(-steps // self.stride))
            except EnvironmentStoppedError as stop:
                earlier = (step - first) // self.stride
                raise EnvironmentStoppedError(
                    earlier + stop.iterations, stop.cause
                ) from None
            finally:
                before, step = step, self._step()
                self._pool.renew(before, step)
