"""Making one Atari game in Gymnasium's wrappers.

It is sent to subprocesses by value, so it must not import TensorFlow.
"""

from collections.abc import Sequence
from typing import Any, cast

import gymnasium
from gymnasium.envs.registration import EnvSpec

FRAME_SKIP, NOOP_MAX, SIZE, STACK = 4, 30, 84, 4


def make(
    spec: EnvSpec, frameskip: int, time_limits: Sequence[int], kwargs: dict[str, Any]
) -> gymnasium.Env:
    env = gymnasium.make(spec, disable_env_checker=True, frameskip=1, **kwargs)
    # A few board games have no no-op action.
    can_wait = cast(Any, env.unwrapped).get_action_meanings()[0] == "NOOP"
    noops = NOOP_MAX if can_wait else 0
    env = gymnasium.wrappers.AtariPreprocessing(env, noops, frameskip, SIZE)
    env = gymnasium.wrappers.FrameStackObservation(env, STACK, padding_type="zero")
    for steps in time_limits:
        env = gymnasium.wrappers.TimeLimit(env, steps)
    return env
