"""Presets: the built-in hyperparameters for an environment or a kind of task."""

import importlib.resources
import pathlib

import gin
import tensorflow as tf

from sestet.envs.base import Environment
from sestet.networks.actions import ActionCodec
from sestet.networks.encoders import preprocessing
from sestet.training.configuration import bindings
from sestet.utils import goals, specs
from sestet.utils.errors import SestetError
from sestet.utils.spaces import as_specs

FOLDER = pathlib.Path(str(importlib.resources.files("sestet.training"))) / "presets"
KINDS = ("goals", "pixels", "continuous", "discrete")

_LARGEST_GRID = 10


def _find(agent: str, task: str) -> pathlib.Path | None:
    name = f"{agent.lower()}_{task}.gin"
    return next((path for path in FOLDER.iterdir() if path.name == name), None)


def for_environment(agent: str, env: str) -> pathlib.Path | None:
    """The preset for this agent and environment id, if there is one."""
    if env.startswith("ALE/") or "NoFrameskip-" in env:
        return _find(agent, env.removeprefix("ALE/")) or _find(agent, "atari")
    if env.startswith("pettingzoo:"):
        return _find(agent, env.rpartition(".")[2])
    return _find(agent, "minatar" if env.endswith("-MinAtar") else env)


def tasks_of(agent: str) -> list[str]:
    """The environments and kinds of task that an agent has presets for."""
    paths = sorted(FOLDER.glob(f"{agent.lower()}_*.gin"))
    return [path.stem.partition("_")[2] for path in paths]


def for_logs(agent: str) -> pathlib.Path | None:
    """The agent's preset for logged data."""
    return _find(agent, "logs")


def _judges_goals(env: Environment) -> bool:
    """Whether `Hindsight` can be used; not if the reward needs the step's `info`."""
    if (rules := env.goal_rules()) is None:
        return False
    zeros = specs.zeros(env.observation_spec, 1)
    try:
        rules.outcome(zeros[goals.ACHIEVED], zeros[goals.DESIRED])
    except SestetError:
        return False
    return True


def _is_a(kind: str, env: Environment) -> bool:
    if kind == "goals":
        return _judges_goals(env)
    if kind == "pixels":
        leaves = tf.nest.flatten(as_specs(env.observation_spec, "observation_spec"))
        return max(map(preprocessing.image_side, leaves)) > _LARGEST_GRID
    return bool(ActionCodec(env.action_spec).continuous) == (kind == "continuous")


def for_kind(agent: str, env: Environment) -> pathlib.Path | None:
    """The agent's preset for the first of the `KINDS` that matches the task."""
    paths = ((kind, _find(agent, kind)) for kind in KINDS)
    return next((path for kind, path in paths if path and _is_a(kind, env)), None)


def _is_bound(name: str) -> bool:
    try:
        gin.query_parameter(bindings.qualified(name))
    except ValueError:
        return False
    return True


def apply(preset: pathlib.Path) -> None:
    """Applies a preset's bindings, one per line, except those the user has set."""
    of_a_kind, replaced = preset.stem.partition("_")[2] in (*KINDS, "logs"), set()
    for line in filter(bindings.statements, preset.read_text("utf-8").splitlines()):
        name, _, value = line.partition(" = ")
        if _is_bound(name):
            # The user's value replaces this scoped schedule, so skip the preset's
            # bindings in that scope. The user's own schedule may share the scope.
            if of_a_kind and value.startswith("@") and "/" in value:
                replaced.add(value[1:].partition("/")[0])
        elif name.partition("/")[0] not in replaced:
            gin.parse_config(bindings.qualified(line))


def fit_schedules(steps: float) -> None:
    """Sets `steps` to `share * steps` in each `LinearSchedule` with only a `share`.

    The result is saved with the run, and does not change if the run is extended.
    """
    for x in bindings.Held().bindings:
        if x.is_ours and x.name.endswith("LinearSchedule.share"):
            name = x.name.removesuffix("share") + "steps"
            if isinstance(x.value, int | float) and not _is_bound(name):
                gin.bind_parameter(name, max(round(x.value * steps), 1))
