"""Checks of a `NetworkAgent`'s settings, networks and input batches."""

from collections.abc import Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.networks import Trunk
from sestet.utils import settings, signals, specs, transition
from sestet.utils.distribute import reduction, replicas
from sestet.utils.errors import SestetError, raise_first
from sestet.utils.transition import Transition
from sestet.utils.variables import modules


def require_valid_settings(agent: Any) -> None:
    settings.check(agent)
    core, newest = agent.recurrent, agent.NEWEST_ENCODER
    if not (isinstance(core, bool | snt.RNNCore) or modules.keras_of(core)):
        settings.refuse(
            agent, "recurrent", "True, False, a Sonnet core or a Keras cell"
        )
    if agent.encoder_version and agent.encoder_version > newest:
        settings.refuse(agent, "encoder_version", f"at most {newest}")


def require_apart(agent: Agent, trunk: Trunk, value_trunk: Trunk) -> None:
    """Raises an error unless the critics have a separate trunk for `privileged`."""
    own, other = (set(map(id, modules.variables_in(x))) for x in (trunk, value_trunk))
    if own & other or value_trunk.privileged_encoder is None:
        agent.refuse_privileged(
            "its `make_trunk(for_critics=True)` does not give the critics a trunk "
            "with weights of its own"
        )


def require_held(
    agent: Agent,
    tape: tf.GradientTape,
    features: Sequence[tf.Tensor],
    in_trunk: set[int],
) -> None:
    """Raises an error if the networks use a weight that the agent would not train.

    Args:
        agent: An agent that has just been built.
        tape: The tape that was recording while the agent was built.
        features: The outputs of its trunks on that tape.
        in_trunk: The `id` of each variable that the trunks have read.
    """
    held = set(map(id, agent.variables))
    loose = [v for v in tape.watched_variables() if id(replicas.whole(v)) not in held]
    for variable, slope in zip(loose, tape.gradient(features, loose), strict=True):
        # A pretrained encoder behind a `tf.stop_gradient` is meant to stay fixed.
        if slope is not None or id(variable) not in in_trunk:
            raise SestetError(
                f"A network uses the weight {variable.name!r}, which no Sonnet module "
                "or Keras layer holds, so it would not be trained. Keep the weight in "
                "a module or layer, or freeze that part of an encoder with "
                "tf.stop_gradient."
            )


def checked_batch(agent: Agent, batch: Transition) -> Transition:
    reduction.require_one_replica(agent.reducer)
    request = agent.data_request
    if not tf.nest.flatten(request.extras_spec):
        batch = batch._replace(extras=request.extras_spec)
    signals.selected(batch.signals, request.signals, "batch")
    spec = transition.transition_spec(
        agent.observation_spec, agent.action_spec, request.extras_spec, batch.signals
    )
    batch = specs.conform(batch, spec, 2, "batch")
    transition.require_time_major(
        batch, request.window_length, request.replay is not None
    )
    if tf.executing_eagerly():
        faults = specs.out_of_bounds(agent.action_spec, batch.action, "action", True)
        raise_first(faults, "batch/")
    return batch


def checked_weights(weights: tf.Tensor | None, batch: Transition) -> tf.Tensor:
    ones = tf.ones_like(batch.reward[0])
    if weights is None:
        return ones
    weights = tf.cast(weights, tf.float32)
    if not weights.shape.is_compatible_with(ones.shape):
        raise SestetError(f"weights: expected shape {ones.shape}, got {weights.shape}.")
    return weights
