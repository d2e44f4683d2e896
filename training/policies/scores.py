"""A score for each discrete action, by which a service can rank the actions."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from sestet.agents.base import Agent
from sestet.agents.network_agent import NetworkAgent
from sestet.networks.actions import MOST_CHOICES, ActionCodec
from sestet.networks.heads import likelihoods
from sestet.networks.heads.distribution_heads import DistributionHead
from sestet.networks.heads.policy import Policy
from sestet.utils.nests import Nest


def function_for(agent: Agent, log_prob: Any) -> Callable[..., tf.Tensor] | None:
    """A function from observation and state to scores [B, J]; None if impossible.

    The scores are Q-values if the agent acts on those, and otherwise log-probabilities.

    Args:
        agent: The agent.
        log_prob: The traced `log_prob` of its export, or None.
    """
    codec = ActionCodec(agent.action_spec)
    entries = sum(leaf.size for leaf in codec.leaves)
    if codec.continuous or (entries > 1 and codec.num_choices > MOST_CHOICES):
        return None

    def by_values(observation: Nest, state: Nest) -> tf.Tensor:
        features = own.trunk(observation, state)[0]
        return own.q_values(features, features[:, :0])

    def by_distribution(observation: Nest, state: Nest) -> tf.Tensor:
        policy = own.action_distribution(observation, state)
        # One categorical over all joint choices.
        if isinstance(policy, tfp.distributions.Categorical):
            return tf.nn.log_softmax(policy.logits_parameter())
        return DistributionHead(codec.spec).choice_log_probs(policy)

    def one_at_a_time(observation: Nest, state: Nest) -> tf.Tensor:
        return likelihoods.over_choices(
            codec,
            lambda action: log_prob(observation, state, action),
            tf.nest.flatten(observation)[0],
        ).logits

    own: Any = agent
    has_trunk = isinstance(agent, NetworkAgent)
    has_values = has_trunk and type(own).q_values is not NetworkAgent.q_values
    if has_values and not isinstance(own.policy_head(), Policy):
        score = by_values
    elif log_prob is None:
        return None
    else:
        score = by_distribution if has_trunk and own.has_log_prob else one_at_a_time
    return lambda observation, state: tf.where(
        codec.allowed_choices(observation), score(observation, state), -math.inf
    )


def choices(action_spec: Nest) -> Nest:
    """The action [J] that each of the scores is for."""
    codec = ActionCodec(action_spec)
    return codec.decode(codec.from_parts(None, tf.range(codec.num_choices)))
