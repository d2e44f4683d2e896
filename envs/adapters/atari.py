"""Atari games with the standard preprocessing, the same on every backend."""

import functools
import math
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from sestet.envs import limits
from sestet.envs.adapters import atari_game
from sestet.envs.adapters.atari_game import FRAME_SKIP, NOOP_MAX, SIZE, STACK
from sestet.envs.adapters.envpool import NO_LIMIT, make_pool
from sestet.envs.adapters.gymnasium_vector import VectorEnvironment
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.observations import Reading
from sestet.utils.errors import import_extra
from sestet.utils.settings import Whole, require

cloudpickle.register_pickle_by_value(atari_game)

_FRAME_LIMIT = 108_000  # The default, for ids that set no limit.

# The settings that ale_py's vector and single environments both take.
_SHARED = (
    "full_action_space",
    "max_num_frames_per_episode",
    "repeat_action_probability",
)
# The options that ale_py's vector environment and EnvPool both take.
_PREPROCESSING = {
    "episodic_life": False,
    "img_height": SIZE,
    "img_width": SIZE,
    "noop_max": NOOP_MAX,
    "stack_num": STACK,
    "use_fire_reset": False,
}


def is_game(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py")


def is_atari(spec: EnvSpec, kwargs: dict[str, Any]) -> bool:
    """Whether `spec` is an Atari game that is observed through its screen."""
    return is_game(spec) and (spec.kwargs | kwargs).get("obs_type") != "ram"


def can_vectorise(spec: EnvSpec, kwargs: dict[str, Any]) -> bool:
    """Whether `make_vector` supports all the settings."""
    return set(kwargs) <= set(_SHARED) and (
        set(spec.kwargs) <= {*_SHARED, "game", "frameskip"}
    )


def _shared_settings(spec: EnvSpec, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: spec.kwargs[key] for key in _SHARED if key in spec.kwargs} | kwargs


def _take_frame_limit(settings: dict[str, Any]) -> int | None:
    """Pops the frame limit from `settings`; None for the emulator's 0 (no limit)."""
    frames = settings.pop("max_num_frames_per_episode", _FRAME_LIMIT)
    require(Whole | None, max_num_frames_per_episode=frames)
    return frames or None


def make_vector(
    name: str, spec: EnvSpec, num_envs: int, reading: Reading, kwargs: dict[str, Any]
) -> HostEnvironment:
    """A batch that the emulator steps and preprocesses on its own threads."""
    module = import_extra("ale_py.vector_env", name, "atari")
    # It writes its autoreset mode into `metadata`, which all VectorEnvs would share.
    cls = type("AtariVectorEnv", (module.AtariVectorEnv,), {"metadata": {}})
    settings = _shared_settings(spec, kwargs)
    frames = _take_frame_limit(settings)
    env = cls(
        spec.kwargs["game"],
        num_envs,
        autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
        frameskip=FRAME_SKIP,
        max_num_frames_per_episode=min(frames or NO_LIMIT, NO_LIMIT),
        reward_clipping=False,
        **_PREPROCESSING,
        **settings,
    )
    batch = VectorEnvironment(name, env, reading)
    batch.max_episode_steps = frames and math.ceil(frames / FRAME_SKIP)
    batch.any_thread = True
    batch.note_stacks(STACK)
    return batch


def make_atari_pool(
    name: str, spec: EnvSpec, num_envs: int, reading: Reading, kwargs: dict[str, Any]
) -> HostEnvironment:
    """An Atari game in EnvPool, with the same preprocessing as `make_vector`."""
    settings = _PREPROCESSING | {"frame_skip": FRAME_SKIP, "reward_clip": False}
    settings |= _shared_settings(spec, kwargs)
    frames = _take_frame_limit(settings)
    if limits.steps(settings.get("max_episode_steps")) is None:
        steps = max(frames // settings["frame_skip"], 1) if frames else -1
        settings["max_episode_steps"] = steps
    task = "".join(map(str.capitalize, spec.kwargs["game"].split("_"))) + "-v5"
    pool = make_pool(name, task, num_envs, reading, settings)
    pool.note_stacks(settings["stack_num"])
    return pool


def single_game_factory(
    spec: EnvSpec,
    frameskip: int = FRAME_SKIP,
    max_episode_steps: int | None = None,
    **kwargs: Any,
) -> Callable[[], gymnasium.Env]:
    """A factory of single games: slower, but they render and take any option."""
    import_extra("cv2", spec.id, "atari")
    frames = _take_frame_limit(_shared_settings(spec, kwargs))
    # The emulator enforces its frame limit itself. A TimeLimit makes it visible to
    # Sestet.
    steps = limits.steps(max_episode_steps), frames and math.ceil(frames / frameskip)
    time_limits = [x for x in steps if x]
    return functools.partial(atari_game.make, spec, frameskip, time_limits, kwargs)
