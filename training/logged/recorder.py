"""Running a policy, and recording its episodes as logged data."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import recordings, store
from sestet.data.logged.logged_data import Specs
from sestet.data.logged.store import Rows
from sestet.envs.base import Environment
from sestet.envs.host.environment import whole_games
from sestet.envs.roster import require_one_player
from sestet.networks.actions import ActionCodec
from sestet.training.collecting import collection
from sestet.training.collecting.ownership import Claim
from sestet.training.compiling.compilation import Mode
from sestet.training.evaluation import scoring
from sestet.training.logged import scripted
from sestet.training.policies import policy_specs
from sestet.training.runs import destinations, files
from sestet.training.runs.run_directory import read_policy
from sestet.utils import nests, settings
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.nests import Nest

_CHUNK = 64


def record(
    policy: Any,
    env: Environment,
    path: files.PathLike,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    sample: bool = False,
    seed: int = 0,
) -> scoring.Evaluation:
    """Records episodes in a new folder for `load_data`, and returns their score.

    Args:
        policy: An agent, a loaded export, or a run directory. Or a function from one
            observation, in NumPy values, to an action, which is clipped to its bounds.
        env: The environment to play in. It is reset.
        path: A folder that does not exist, or is empty.
        episodes: How many episodes to record; 100 if `steps` is not given either.
        steps: How many transitions to record. The last episode is truncated there.
        sample: Whether to sample the actions, instead of taking the greedy ones.
        seed: The seed of the episodes.
    """
    settings.require(settings.Count | None, episodes=episodes, steps=steps)
    settings.require(settings.Flag, sample=sample)
    if episodes and steps:
        raise SestetError("Give a number of episodes or of steps, not both.")
    if isinstance(policy, str | os.PathLike):
        policy = read_policy(policy)
    if not (scripted.is_function(policy) and isinstance(env, Environment)):
        policy_specs.require_fit(policy, env)
    elif sample:
        raise SestetError(
            "A function gives one action, so `sample` cannot draw others."
        )
    else:
        policy = scripted.Scripted(policy, env.action_spec)
    require_one_player(env, "a recording")
    target = destinations.resolve(path)
    if tf.io.gfile.exists(target) and (
        not tf.io.gfile.isdir(target) or tf.io.gfile.listdir(target)
    ):
        raise SestetError(f"{path} exists. Choose another path.")
    returns, lengths = [], []

    def wanted() -> Iterator[Rows]:
        most = min(scoring.most_steps(env), steps or np.inf)
        played = _play(policy, env, sample, seed, int(most))
        left = steps or np.inf
        for rows in itertools.islice(played, None if steps else episodes or 100):
            if len(rows.complete) > left:
                rows = _cut(nests.index(rows, np.s_[:left]))
            returns.append(rows.steps.reward.sum(dtype=np.float64))
            lengths.append(len(rows.complete))
            yield rows
            if not (left := left - lengths[-1]):
                return

    device = policy.steps.device if isinstance(policy, Agent) else None
    with devices.scope(device), destinations.publishing(path) as fresh:
        known = Specs(env.observation_spec, env.action_spec)
        recordings.write(fresh, wanted(), known, env.name)
    return scoring.of_episodes(returns, lengths)


def _cut(rows: Rows) -> Rows:
    rows.steps.truncated[-1] = not rows.steps.terminated[-1]
    return rows


def _behaviour(policy: Any, env: Environment, sample: bool) -> collection.Behaviour:
    """A behaviour whose extras are the action's log-probability, or NaN if unknown."""
    if isinstance(policy, scripted.Scripted):
        return policy.behaviour(env.num_envs)
    plain, view = scoring.behaviour_of(policy, sample), policy_specs.view_of(policy)
    if isinstance(policy, Agent):
        log_prob = policy.extra_policy_functions().get("log_prob", [None])[0]
    else:
        log_prob = getattr(policy_specs.on_specs(policy), "log_prob", None)
    is_certain = not (sample or ActionCodec(env.action_spec).continuous)

    def act(observation: Nest, state: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
        action, _, after = plain.act(observation, state, seed)
        if sample and log_prob is not None:
            return action, log_prob(view(observation), state, action), after
        return action, tf.fill([env.num_envs], 0.0 if is_certain else np.nan), after

    return plain._replace(act=act, extras_spec=tf.TensorSpec([]))


def _play(
    policy: Any, env: Environment, sample: bool, seed: int, most: int
) -> Iterator[Rows]:
    """Yields episodes from each environment in turn, so as not to favour short ones."""
    behaviour = _behaviour(policy, env, sample)
    collector = collection.Collector(behaviour, env, _CHUNK, Mode.GRAPH)
    Claim(env).take()
    collector.start(seed)
    # For each environment, the transitions that have not been yielded yet.
    waiting: list[collections.deque] = [
        collections.deque() for _ in range(env.num_envs)
    ]

    def play_on() -> None:
        own_errors = getattr(policy, "plain_errors", contextlib.nullcontext)
        with scoring.plain_assertions(env), whole_games(env), own_errors():
            batch = collector.next_batch()
        faults = collection.find_faults(batch, env.observation_spec, env.action_spec)
        raise_first(faults, f"{env.name}: ")
        batch = tf.nest.map_structure(np.array, batch)
        chances = np.exp(batch.extras.astype(np.float64))
        rows = Rows(batch._replace(extras=()), chances, np.ones(chances.shape, bool))
        for column, queue in enumerate(waiting):
            ends = np.flatnonzero((batch.terminated | batch.truncated)[:, column]) + 1
            for start, stop in itertools.pairwise(sorted({0, *ends, _CHUNK})):
                queue.append(nests.index(rows, np.s_[start:stop, column]))

    for queue in itertools.cycle(waiting):
        parts: list[Rows] = []
        length, done = 0, False
        while length < most and not done:
            if not queue:
                play_on()
            parts.append(queue.popleft())
            length += len(parts[-1].complete)
            done = parts[-1].steps.terminated[-1] or parts[-1].steps.truncated[-1]
        yield _cut(store.concatenate(parts))
