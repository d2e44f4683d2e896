"""Which task a run evaluates on, since scores on different tasks cannot be compared."""

import contextlib
import json
import zlib
from collections.abc import Mapping

from sestet.envs.base import Environment
from sestet.training.runs.experiment_record import as_json
from sestet.training.runs.task_state import encoded
from sestet.utils.errors import SestetError


class EvaluatedTask:
    """Follows the options and parameters that a program gives some environments.

    A task may change its own attributes as it runs, such as a counter or a random goal,
    and is still the same task. So only changes between `pause` and `proceed` count,
    when the program has control. It begins paused.

    Attributes:
        checksums: One for each environment's options, and one for the value that the
            program last gave each parameter.
    """

    def __init__(self, envs: Mapping[str, Environment]) -> None:
        self._envs = envs
        self.checksums: dict[str, int] = {}
        self._at_pause: dict[str, int] | None = {}

    def _present(self) -> dict[str, int]:
        found = {}
        for key, env in self._envs.items():
            options = as_json(env.options)
            found[key] = json.dumps([env.name, options], sort_keys=True)
            for name in env.changed_parameters:
                with contextlib.suppress(SestetError, TypeError):  # Nor is it saved.
                    found[f"{key}.{name}"] = json.dumps(encoded(env.get(name)))
        return {key: zlib.crc32(text.encode()) for key, text in found.items()}

    def pause(self) -> None:
        self._at_pause = self._present()

    def proceed(self) -> None:
        if self._at_pause is not None:
            self.checksums |= self._present().items() - self._at_pause.items()
        self._at_pause = None

    def restore(self, saved: Mapping[str, int]) -> None:
        """Takes a checkpoint's `checksums`, but for values that it has left alone."""
        kept = self.checksums.items() & self._present().items()
        self.checksums = {**saved, **dict(kept)}
