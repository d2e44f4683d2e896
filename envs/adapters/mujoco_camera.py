"""Pictures of an MJX simulation, drawn by MuJoCo."""

import dataclasses
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sestet.utils.errors import SestetError

_POSE = ("qpos", "mocap_pos", "mocap_quat")
_HEIGHT, _WIDTH = 360, 480


def models_in(holder: Any) -> Iterator[Any]:
    """The `mujoco.MjModel`s among its attributes, and those of its dataclasses."""
    for value in vars(holder).values():
        if isinstance(value, getattr(sys.modules.get("mujoco"), "MjModel", ())):
            yield value
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield from models_in(value)


class Camera:
    """Renders a model from its first camera, or else from the free camera."""

    def __init__(self, task: str, model: Any) -> None:
        self._mujoco = mujoco = sys.modules["mujoco"]
        self._model, self._data = model, mujoco.MjData(model)
        buffer = model.vis.global_
        size = min(_HEIGHT, buffer.offheight), min(_WIDTH, buffer.offwidth)
        try:
            self._renderer = mujoco.Renderer(model, *size)
        except (mujoco.FatalError, RuntimeError) as error:
            raise SestetError(
                f"MuJoCo cannot draw {task}. Without a display, it needs the system's "
                f"EGL or OSMesa library. {error}"
            ) from error
        weakref.finalize(self, self._renderer.close)

    def picture(self, fields: Mapping[Any, np.ndarray]) -> np.ndarray:
        """The uint8 RGB image of the pose that these fields of MJX's data give."""
        for name in (x for x in _POSE if x in fields):
            setattr(self._data, name, fields[name])
        self._mujoco.mj_forward(self._model, self._data)
        self._renderer.update_scene(self._data, camera=0 if self._model.ncam else -1)
        return self._renderer.render()
