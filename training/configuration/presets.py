"""The settings that ship: for an agent and an environment, or a kind of task."""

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
    """The preset that names an agent and an environment's id, if there is one."""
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
    """Whether `Hindsight` can serve; it cannot if a reward needs the step's `info`."""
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
    """The agent's preset for the first of the `KINDS` that a task is of."""
    paths = ((kind, _find(agent, kind)) for kind in KINDS)
    return next((path for kind, path in paths if path and _is_a(kind, env)), None)


def _is_bound(name: str) -> bool:
    try:
        gin.query_parameter(bindings.qualified(name))
    except ValueError:
        return False
    return True


def apply(preset: pathlib.Path) -> None:
    """Binds all that a preset does and the user has not. It has a line for each."""
    of_a_kind, replaced = preset.stem.partition("_")[2] in (*KINDS, "logs"), set()
    for line in filter(bindings.statements, preset.read_text("utf-8").splitlines()):
        name, _, value = line.partition(" = ")
        if _is_bound(name):
            # A schedule of the user's may have the same scope, and means none of ours.
            if of_a_kind and value.startswith("@") and "/" in value:
                replaced.add(value[1:].partition("/")[0])
        elif name.partition("/")[0] not in replaced:
            gin.parse_config(bindings.qualified(line))


def fit_schedules(steps: float) -> None:
    """Gives each `LinearSchedule` with a `share` and no `steps` that share of these.

    They are then saved with the run, and stay as they are if it is made longer.
    """
    for x in bindings.Held().bindings:
        if x.is_ours and x.name.endswith("LinearSchedule.share"):
            name = x.name.removesuffix("share") + "steps"
            if isinstance(x.value, int | float) and not _is_bound(name):
                gin.bind_parameter(name, max(round(x.value * steps), 1))
