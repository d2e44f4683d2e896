"""Training from logged transitions, with no environment."""

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.replay import Replay, keep_observations_twice
from sestet.training.collecting import collection
from sestet.training.loop import learning
from sestet.training.loop.compilation import Mode, loop_mode
from sestet.training.loop.health import Health
from sestet.utils import devices, nests, seeds, specs
from sestet.utils.checks import positive_integer
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.transition import Transition, follows_on, transition_spec

_UPDATES_A_CALL = 500


def train_from_dataset(
    agent: Agent, dataset: tf.data.Dataset, updates: int, seed: int = 0
) -> dict[str, float]:
    """Loads transitions into the agent's replay, and learns from them.

    Args:
        agent: An off-policy agent. A recurrent one starts each window from its initial
            state, and warms up over its burn-in.
        dataset: Single `utils.Transition`s, without batch axes, in the order in which
            they happened; their extras are not used. Where a row's observation is not
            the next observation of the row before, that row counts as truncated.
        updates: How many updates to make.
        seed: Decides the samples.

    Returns:
        The mean metrics of the last updates, up to 500.
    """
    with devices.scope(agent.steps.device):
        return _train(agent, dataset, positive_integer(updates, "updates"), seed)


def _train(
    agent: Agent, dataset: tf.data.Dataset, updates: int, seed: seeds.Seed
) -> dict[str, float]:
    replay = Replay.for_agent(agent, 1)
    if tf.nest.flatten(agent.data_request.extras_spec):
        raise SestetError(
            f"{type(agent).__name__} cannot learn from logged transitions: it needs "
            "the extras of its own actions. SAC and DQN can."
        )
    if why := agent.data_request.why_not_logged:
        raise SestetError(
            f"{type(agent).__name__} cannot learn from logged transitions: {why}."
        )
    rows = _read(agent, dataset)
    states = nests.index(agent.initial_state(len(rows.reward)), np.s_[:, None])
    replay.add(rows, states)
    if replay.size() < len(rows.reward):  # Too few rows follow on from the one before.
        replay = Replay.for_agent(agent, 1)
        keep_observations_twice(replay)
        replay.add(rows, states)
    run = tf.function(
        lambda count, seed: learning.replay_updates(agent, replay, count, seed).means(),
        jit_compile=loop_mode(Mode.XLA, agent) is Mode.XLA,
        autograph=False,
    )
    # Going on from the agent's step count, a second call draws other samples.
    seed = seeds.fold_seed(seed, int(agent.steps.numpy()) % 2**31)
    health = Health(agent)
    for done in range(0, updates, _UPDATES_A_CALL):
        count = tf.constant(min(_UPDATES_A_CALL, updates - done))
        metrics = run(count, seeds.fold_seed(seed, done))
        health.check()
    return {name: float(value) for name, value in metrics.items()}


def _read(agent: Agent, dataset: tf.data.Dataset) -> Transition:
    """All the dataset's rows, [N, 1, ...], checked and with every break marked."""
    request = agent.data_request
    assert request.replay is not None
    if not isinstance(dataset.element_spec, Transition):
        raise SestetError(
            f"The dataset must yield utils.Transition, got {dataset.element_spec}."
        )
    capacity = request.replay.capacity
    chunks = list(
        dataset.take(capacity + 1).map(lambda row: row._replace(extras=())).batch(4096)
    )
    count = sum(len(chunk.reward) for chunk in chunks)
    if count > capacity:
        raise SestetError(
            f"The dataset has more than ReplaySettings.capacity, {capacity:,} "
            "transitions. Raise that, or call agent.update on batches of your own."
        )
    if count < request.window_length:
        raise SestetError(
            f"The dataset has {count} transitions; a window needs "
            f"{request.window_length}."
        )
    rows = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *chunks)
    spec = transition_spec(agent.observation_spec, agent.action_spec, ())
    rows = nests.index(specs.conform(rows, spec, 1, "dataset"), np.s_[:, None])
    faults = collection.find_faults(rows, agent.observation_spec, agent.action_spec)
    faults |= specs.out_of_bounds(agent.action_spec, rows.action, "action")
    raise_first(faults, "In the dataset, ")
    breaks = tf.concat([~follows_on(rows), [[True]]], 0)
    return rows._replace(truncated=rows.truncated | breaks)
