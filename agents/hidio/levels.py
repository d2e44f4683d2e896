"""Builds HIDIO's scheduler and worker, both `SAC` agents, from its settings."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from sestet import networks
from sestet.agents import SAC
from sestet.utils import Nest, SestetError, settings

from . import views
from .discriminator import SKILL_TYPES

_SHARED = (
    *("learning_rate", "discount", "hidden_sizes", "max_gradient_norm"),
    *("normalize_observations", "replay"),
)
_FIXED = {
    *("observation_spec", "action_spec", "replay", "rollout_length", "burn_in"),
    "cost_limit",
}


def check_settings(hidio: Any) -> None:
    if hidio.skill_type not in SKILL_TYPES:
        settings.refuse(hidio, "skill_type", f"one of {', '.join(SKILL_TYPES)}")
    given = hidio.skill_encoder
    if not (isinstance(given, bool | tf.Module) or hasattr(given, "trainable_weights")):
        settings.refuse(hidio, "skill_encoder", "True, False or a network")
    known = {field.name for field in dataclasses.fields(SAC)} - _FIXED
    for name in ("scheduler_settings", "worker_settings"):
        if not isinstance(getattr(hidio, name), Mapping | None):
            settings.refuse(hidio, name, "a dict of SAC's arguments")
        for key in (x for x in getattr(hidio, name) or () if x not in known):
            near = key not in _FIXED and difflib.get_close_matches(str(key), known, 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise SestetError(f"HIDIO.{name} cannot set {key!r}.{hint}")


def make_sac(
    hidio: Any, observation_spec: Nest, action_spec: Nest, *layers: Mapping | None
) -> SAC:
    """A SAC with the shared settings, overridden by each of `layers` in turn."""
    given = {name: getattr(hidio, name) for name in _SHARED}
    given |= {x: networks.clone(getattr(hidio, x)) for x in ("encoder", "optimizer")}
    given["encoder_version"] = hidio.trunk.version
    for layer in layers:
        given.update(layer or {})
    if callable(given["encoder"]):
        given["encoder"] = views.ViewEncoder(given["encoder"])
    return SAC(observation_spec, action_spec, **given)
