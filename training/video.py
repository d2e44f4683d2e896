"""Recording one episode of a run's policy as a GIF or a video."""

import ctypes.util
import math
import os
import pathlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from sestet.envs.host.environment import whole_games
from sestet.training.evaluation import scoring
from sestet.training.policies import policy_specs
from sestet.training.runs import destinations, files
from sestet.training.runs.run_directory import read_policy
from sestet.training.runs.run_environment import load_environment
from sestet.utils import seeds
from sestet.utils.errors import SestetError, import_extra

# Viewers slow down GIFs with a higher frame rate. All of a GIF's frames are held in
# memory.
_MOST_GIF_RATE = 30
_MOST_GIF_FRAMES = 1_500
# A step is four frames, which the environment's metadata ignores.
_ATARI_STEPS_A_SECOND = 15


def _draw_off_screen() -> None:
    """Lets pygame and MuJoCo draw on a machine that has no display."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for library in ("EGL", "OSMesa"):
            if ctypes.util.find_library(library):
                os.environ.setdefault("MUJOCO_GL", library.lower())


def _steps_a_second(env: Any) -> float:
    """How many steps make a second of the environment's own time; by default 30."""
    member: Any = next(iter(getattr(env, "envs", ())), None)
    if isinstance(member, gymnasium.Env) and member.has_wrapper_attr("ale"):
        return _ATARI_STEPS_A_SECOND
    return getattr(member, "metadata", {}).get("render_fps") or 30


def _run_episode(
    policy: Any,
    env: Any,
    seed: int,
    sample: bool,
    most: int,
    draw: Callable[[int, Any], None],
) -> scoring.Evaluation:
    """Calls `draw` before each step, with its number and the environment's state."""
    behaviour, total = scoring.behaviour_in(env, policy, sample), 0.0
    (world, observation), state = env.reset(seed), behaviour.initial_state(env.num_envs)
    act = behaviour.act
    for step in range(most):
        draw(step, world)
        with scoring.plain_assertions(env):
            action, _, state = act(observation, state, seeds.fold_seed(seed, step))
        world, result = env.step(world, action, seeds.fold_seed(seed, most + step))
        observation, total = result.observation, total + float(result.reward[0])
        if tf.logical_or(result.terminated, result.truncated)[0]:
            return scoring.Evaluation(total, step + 1, 1)
    warnings.warn(f"The recording was cut off at {most:,} steps.", stacklevel=2)
    return scoring.Evaluation(total, most, 1)


def play(
    run_dir: files.PathLike,
    path: files.PathLike,
    *,
    env: str | None = None,
    best: bool = False,
    seed: int = 0,
    sample: bool = False,
) -> scoring.Evaluation:
    """Writes one episode to a .gif or .mp4 file, and returns its score.

    Args:
        run_dir: The run whose policy plays.
        path: The file to write.
        env: The environment's name; by default the run's own.
        best: Whether the best policy plays, and not the last.
        seed: The seed of the episode.
        sample: Whether actions are sampled, and not greedy.
    """
    if (suffix := pathlib.Path(path).suffix.lower()) not in (".gif", ".mp4"):
        raise SestetError(f"{path} must end in .gif or .mp4.")
    is_gif = suffix == ".gif"
    imageio = import_extra("imageio.v2", "Recording", "play")
    if not is_gif:
        import_extra("imageio_ffmpeg", "Recording a video", "play")
    _draw_off_screen()
    policy = read_policy(run_dir, best)
    made = load_environment(run_dir, env, 1, render_mode="rgb_array")
    with made, whole_games(made), destinations.publishing(path) as fresh:
        policy_specs.require_fit(policy, made)
        rate, period, most = _steps_a_second(made), 1, scoring.most_steps(made)
        options = {"fps": rate, "macro_block_size": 1, "ffmpeg_log_level": "error"}
        if is_gif:
            period = math.ceil(rate / _MOST_GIF_RATE)
            most = _MOST_GIF_FRAMES * period
            options = {"duration": 10 * round(100 * period / rate), "loop": 0}
        with imageio.get_writer(fresh, **options) as writer:

            def draw(step: int, world: Any) -> None:
                if step % period == 0:
                    shown = [world.task] if made.backend == "graph" else []
                    frame = made.render(*shown)  # type: ignore[attr-defined]
                    writer.append_data(frame if is_gif else _even_sides(frame))

            return _run_episode(policy, made, seed, sample, most, draw)


def _even_sides(frame: np.ndarray) -> np.ndarray:
    """Pads a frame to an even height and width, as H.264 requires."""
    height, width = frame.shape[:2]
    return np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
