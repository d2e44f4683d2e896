"""Atari games with the standard preprocessing, the same on every backend."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from sestet.envs.host import HostEnvironment
from sestet.envs.pool import make_pool
from sestet.envs.vector import VectorEnvironment
from sestet.utils.errors import import_extra

_FRAME_SKIP, _NOOP_MAX, _SIZE, _STACK = 4, 30, 84, 4

# The settings that the emulator's own vector environment shares with its single one.
_SHARED = (
    "full_action_space",
    "max_num_frames_per_episode",
    "repeat_action_probability",
)
# What the two vector implementations call by the same names.
_PREPROCESSING = {
    "episodic_life": False,
    "img_height": _SIZE,
    "img_width": _SIZE,
    "noop_max": _NOOP_MAX,
    "stack_num": _STACK,
    "use_fire_reset": False,
}


def is_atari(spec: EnvSpec, kwargs: dict[str, Any]) -> bool:
    """Whether `spec` is an Atari game that is observed through its screen."""
    settings = spec.kwargs | kwargs
    return str(spec.entry_point).startswith("ale_py") and (
        settings.get("obs_type") != "ram"
    )


def can_vectorise(spec: EnvSpec, kwargs: dict[str, Any]) -> bool:
    """Whether `make_vector` can honour all the settings."""
    return set(kwargs) <= set(_SHARED) and (
        set(spec.kwargs) <= {*_SHARED, "game", "frameskip"}
    )


def _shared_settings(spec: EnvSpec, kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: spec.kwargs[key] for key in _SHARED if key in spec.kwargs} | kwargs


def make_vector(
    name: str, spec: EnvSpec, num_envs: int, **kwargs: Any
) -> HostEnvironment:
    """A batch that the emulator steps and preprocesses on its own threads."""
    module = import_extra("ale_py.vector_env", name, "atari")
    # With a dict of its own: it would write its mode into that of every VectorEnv.
    cls = type("AtariVectorEnv", (module.AtariVectorEnv,), {"metadata": {}})
    env = cls(
        spec.kwargs["game"],
        num_envs,
        autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
        frameskip=_FRAME_SKIP,
        reward_clipping=False,
        **_PREPROCESSING,
        **_shared_settings(spec, kwargs),
    )
    batch = VectorEnvironment(name, env)
    frames = _shared_settings(spec, kwargs).get("max_num_frames_per_episode")
    batch.max_episode_steps = -(-frames // _FRAME_SKIP) if frames else None
    return batch


def make_atari_pool(
    name: str, spec: EnvSpec, num_envs: int, **kwargs: Any
) -> HostEnvironment:
    """The same game in EnvPool."""
    settings = _PREPROCESSING | {"frame_skip": _FRAME_SKIP, "reward_clip": False}
    settings |= _shared_settings(spec, kwargs)
    if frames := settings.pop("max_num_frames_per_episode", None):
        settings.setdefault("max_episode_steps", frames // settings["frame_skip"])
    task = spec.kwargs["game"].title().replace("_", "") + "-v5"
    return make_pool(name, task, num_envs, **settings)


def make_single(
    spec: EnvSpec,
    frameskip: int = _FRAME_SKIP,
    max_episode_steps: int | None = None,
    **kwargs: Any,
) -> gymnasium.Env:
    """One game in Gymnasium's wrappers: slower, but it renders and takes any option."""
    import_extra("cv2", spec.id, "atari")
    env = gymnasium.make(spec, disable_env_checker=True, frameskip=1, **kwargs)
    env = gymnasium.wrappers.AtariPreprocessing(env, _NOOP_MAX, frameskip, _SIZE)
    env = gymnasium.wrappers.FrameStackObservation(env, _STACK, padding_type="zero")
    if max_episode_steps is not None:
        env = gymnasium.wrappers.TimeLimit(env, max_episode_steps)
    return env
