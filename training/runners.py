"""Checking what a trainer learns from, and choosing the runner for it."""

import warnings
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged.logged_data import LoggedData
from sestet.data.logged.table import Table
from sestet.envs.base import Environment
from sestet.training.bonuses.base import Bonus
from sestet.training.compiling.compilation import Mode
from sestet.training.logged.loading import load_data
from sestet.training.loop.base import Runner
from sestet.training.loop.planning_runner import PlanningRunner
from sestet.training.loop.rollout_runner import RolloutRunner
from sestet.training.opponents.self_play import SelfPlay
from sestet.training.players.competition import SelfPlayRunner
from sestet.training.players.runner import PlayersRunner
from sestet.training.policies.policy_specs import require_fit, require_fit_to_learn
from sestet.utils.errors import SestetError


def checked(
    agent: Agent, env: Any, eval_envs: Collection[Environment], bonus: Bonus | None
) -> Environment | LoggedData:
    """Checks `Trainer.env` against the other arguments, and loads any logged data."""
    for other in eval_envs:
        require_fit(agent, other)
    if isinstance(env, LoggedData | Table | tf.data.Dataset):
        if bonus is not None:
            raise SestetError(
                "Trainer.bonus rewards exploring, which logged data cannot do. Put "
                "any further reward into the data."
            )
        return load_data(env, like=agent)
    require_fit_to_learn(agent, env)
    if env.backend != "graph" and any(other is env for other in eval_envs):
        raise SestetError(
            "Trainer.eval_env must not be `env` itself: evaluating would reset the "
            "episodes of training. Load the environment a second time."
        )
    if any(other.shares_episodes_with(env) for other in eval_envs):
        warnings.warn(
            "Trainer.eval_env steps the same objects as `env`, so each evaluation "
            "drops the training episodes in progress. Make a separate environment.",
            stacklevel=2,
        )
    return env


def runner_for(
    agent: Agent,
    env: Environment,
    seed: tf.Tensor,
    mode: Mode,
    bonus: Bonus | None,
    overlap: bool,
    pool: SelfPlay | None,
    demonstrations: LoggedData | None,
) -> Runner:
    """The runner that collects from an environment as this agent needs."""
    if agent.data_request.needs_simulator:
        return PlanningRunner(agent, env, seed, mode, bonus)
    if env.roster is not None:
        if pool:
            return SelfPlayRunner(pool, agent, env, seed, mode, bonus, overlap)
        return PlayersRunner(agent, env, seed, mode, bonus, overlap)
    if bonus is not None:
        bonus.build(agent, env.num_envs)
    return RolloutRunner(agent, env, seed, mode, bonus, overlap, demonstrations)
