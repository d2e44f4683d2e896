"""Small batches of experience, collected step by step without a trainer."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet import utils
from sestet.agents import Agent
from sestet.envs import Environment
from sestet.utils.nests import Nest


def collect(
    agent: Agent,
    env: Environment,
    length: int | None = None,
    seed: int = 0,
    act: Callable[..., Any] | None = None,
) -> tuple[utils.Transition, Nest]:
    """Transitions from fresh episodes, and the policy state at their first step.

    Args:
        agent: The agent that samples the actions.
        env: The environment. It is reset.
        length: The number of steps; by default what the agent's `update` takes.
        seed: The seed of all randomness.
        act: Replaces `agent.act`, or the `plan` of an agent that plans.
    """
    length = length or agent.data_request.window_length
    plans = agent.data_request.needs_simulator and act is None
    simulator = env.simulator() if plans else None
    reset_seed, *seeds = utils.split_seed(seed, 2 * length + 1)
    world, observation = env.reset(reset_seed)
    first = state = agent.initial_state(env.num_envs)
    rows = []
    for act_seed, env_seed in zip(seeds[::2], seeds[1::2], strict=True):
        if simulator:
            action, extras = agent.plan(simulator, world.task, act_seed)
        else:
            action, extras, state = (act or agent.act)(observation, state, act_seed)
        world, step = env.step(world, action, env_seed)
        rows.append(step.as_transition(observation, action, extras))
        observation, state = step.observation, agent.reset_state(state, rows[-1].done)
    return tf.nest.map_structure(lambda *leaves: tf.stack(leaves), *rows), first
