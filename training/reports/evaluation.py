"""Scoring a policy on whole episodes."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training.collecting import collection
from sestet.training.collecting.host_collection import HostCollector
from sestet.training.loop.compilation import Mode, flat_function, loop_mode
from sestet.training.runs.run_directory import load_policy
from sestet.utils import seeds, specs
from sestet.utils.checks import positive_integer
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.nests import Nest

_CHUNK = 50
MOST_EPISODE_STEPS = 30_000


class Evaluation(NamedTuple):
    """The mean undiscounted return and length of so many episodes."""

    mean_return: float
    mean_length: float
    episodes: int


def greedy_behaviour(policy: Any) -> collection.Behaviour:
    """How an agent or a loaded export acts when it is evaluated."""

    def act(observation: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
        if isinstance(policy, Agent):
            action, state = policy.serve(observation, state, 0, greedy=True)
        else:
            action, state = policy.step(observation, state)
        return action, (), state

    return collection.Behaviour(policy.initial_state, policy.reset_state, act)


@contextlib.contextmanager
def plain_assertions(env: Environment) -> Iterator[None]:
    """Reports in plain words an export's complaint about an empty action mask."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if complaint := re.search(r"\[(observation/.+ allows no .+?)\]", error.message):
            raise SestetError(f"{env.name}: {complaint[1]}.") from error
        raise


class Evaluator:
    """Evaluates one policy on one environment, again and again, traced once."""

    def __init__(self, policy: Any, env: Environment, mode: Mode) -> None:
        self._env = env
        require_fit(policy, env)
        behaviour = greedy_behaviour(policy)
        self._collector: collection.Collector
        if env.backend == "graph":
            self._collector = collection.GraphCollector(behaviour, env, _CHUNK)
            self._collect = flat_function(
                self._collector.collect, [], loop_mode(mode, policy)
            )
        else:
            self._collector = HostCollector(behaviour, env, _CHUNK, mode)
            self._collect = self._collector.collect

    def compile(self) -> None:
        """Takes a few steps, so that the first evaluation need not wait for XLA."""
        self._collector.start(0)
        self._collect()

    def __call__(self, episodes: int, seed: seeds.Seed) -> Evaluation:
        episodes = positive_integer(episodes, "episodes")
        # Each environment has a share, or those with short episodes would count more.
        count = self._env.num_envs
        left = (episodes + np.arange(count)[::-1]) // count
        total, steps, ages = 0.0, 0, np.zeros(count, int)
        self._collector.start(seed)
        while left.any():
            with plain_assertions(self._env):
                leaves = self._collect()
            batch = self._collector.pack(list(map(tf.convert_to_tensor, leaves)))[0]
            faults = collection.find_faults(
                batch, self._env.observation_spec, self._env.action_spec
            )
            faults |= specs.out_of_bounds(self._env.action_spec, batch.action, "action")
            raise_first(faults, f"{self._env.name}: ")
            rewards = np.asarray(batch.reward, np.float64)
            ends = np.asarray(batch.done)
            counted = np.cumsum(ends, 0) - ends < left
            total, steps = total + rewards[counted].sum(), steps + int(counted.sum())
            left = np.maximum(left - ends.sum(0), 0)
            ages = np.where(ends.any(0), ends[::-1].argmax(0), ages + _CHUNK)
            if np.any(endless := (ages >= MOST_EPISODE_STEPS) & (left > 0)):
                warnings.warn(
                    f"{self._env.name}: an episode was cut off at {MOST_EPISODE_STEPS} "
                    "steps for evaluation. Give the environment a time limit.",
                    stacklevel=2,
                )
                episodes -= int((left[endless] - 1).sum())
                left[endless] = 0
        return Evaluation(float(total / episodes), steps / episodes, episodes)


def require_fit(policy: Any, env: Environment) -> None:
    """Raises an error that names the leaf where `env` is not what `policy` is for."""
    if not isinstance(env, Environment):
        raise SestetError(f"Expected an environment from envs.load, got {env!r}.")
    if isinstance(policy, Agent):
        prefix = f"{env.name} does not fit the agent: "
        specs.assert_same_specs(
            policy.observation_spec, env.observation_spec, prefix + "observation"
        )
        specs.assert_same_specs(policy.action_spec, env.action_spec, prefix + "action")
    elif steps := getattr(getattr(policy, "step", None), "concrete_functions", None):
        wanted = steps[0].structured_input_signature[0][0]
        name = f"{env.name} does not fit the policy: observation"
        specs.conform(specs.zeros(env.observation_spec, 1), wanted, 0, name)
    else:
        raise SestetError(f"Expected an agent or a loaded export, got {policy!r}.")


def evaluate(
    policy: Any, env: Environment, episodes: int = 10, seed: int = 0
) -> Evaluation:
    """Scores the greedy actions of an agent, a loaded export, or a run directory.

    It resets `env`, and changes nothing in the policy.
    """
    if isinstance(policy, str | os.PathLike):
        policy = load_policy(policy)
    # Without XLA any network runs, and an export's assertions stay in force.
    return Evaluator(policy, env, Mode.GRAPH)(episodes, seed)
