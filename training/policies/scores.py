"""A number for each discrete action, by which a service can rank the actions."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.agents.network_agent import NetworkAgent
from sestet.networks.actions import MOST_CHOICES, ActionCodec
from sestet.networks.heads import likelihoods
from sestet.networks.heads.distribution_heads import DistributionHead
from sestet.networks.heads.policy import Policy
from sestet.utils.nests import Nest


def function_for(agent: Agent, log_prob: Any) -> Callable[..., tf.Tensor] | None:
    """From an observation and a state to scores [B, J], if the agent can give them.

    They are its action values if it acts by those, and otherwise log-probabilities.

    Args:
        agent: The agent.
        log_prob: The traced `log_prob` of its export, or None.
    """
    codec = ActionCodec(agent.action_spec)
    entries = sum(leaf.size for leaf in codec.leaves)
    if codec.continuous or (entries > 1 and codec.num_choices > MOST_CHOICES):
        return None

    def one_at_a_time(observation: Nest, state: Nest) -> tf.Tensor:
        return likelihoods.over_choices(
            codec,
            lambda action: log_prob(observation, state, action),
            tf.nest.flatten(observation)[0],
        ).logits

    fallback = None if log_prob is None else one_at_a_time
    if not isinstance(agent, NetworkAgent):
        return fallback

    def of_the_distribution(observation: Nest, state: Nest) -> tf.Tensor:
        policy = agent.action_distribution(observation, state)
        logs = DistributionHead(codec.spec).choice_log_probs(policy)
        return tf.where(codec.allowed_choices(observation), logs, -math.inf)

    own = type(agent)
    if (
        isinstance(agent.policy_head(), Policy)
        or own.action_distribution is not NetworkAgent.action_distribution
    ):
        return None if log_prob is None else of_the_distribution
    return fallback if own.q_values is NetworkAgent.q_values else agent.action_values


def choices(action_spec: Nest) -> Nest:
    """The action [J] that each of the scores is for."""
    codec = ActionCodec(action_spec)
    return codec.decode(codec.from_parts(None, tf.range(codec.num_choices)))
