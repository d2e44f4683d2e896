"""Hand-made logs for bandits."""

import numpy as np
import tensorflow as tf

from sestet import agents, utils


def label(count):
    return utils.Spec([], tf.int32, 0, count - 1, categorical=True)


def logged(seen, action, reward):
    """One batch [1, N] of one-step episodes."""
    ends = np.ones(len(reward), bool)
    rows = utils.Transition(seen, action, np.float32(reward), ends, ~ends, seen)
    return utils.nests.index(rows, None)


def trained(spec, action_spec, seen, action, reward, kind=agents.LinUCB, **settings):
    agent = kind(spec, action_spec, **settings)
    agent.update(logged(seen, action, reward), {}, 0)
    return agent


def greedy(agent, seen):
    return agent.serve(seen, {}, 0)[0].numpy()


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def integers(rng, count, size):
    return rng.integers(count, size=size, dtype=np.int32)
