"""Numbered versions of a policy in one folder, the layout of TensorFlow Serving."""

import errno
import os
import pathlib
import warnings
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.deployment import metadata
from sestet.training.runs import destinations, files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError


def next_number(path: files.PathLike) -> int:
    """The highest version in the folder plus one. Creates the folder if needed."""
    folder = destinations.resolve(path)
    with files.writing(path):
        destinations.require_outside_checkpoints(folder)
        tf.io.gfile.makedirs(folder)
        if not files.url(folder):
            destinations.clear_leftovers(folder)
        names = destinations.names_in(folder)
    if "saved_model.pb" in names:
        raise SestetError(
            f"{path} is one SavedModel, not a folder of versions. Choose another path."
        )
    return 1 + max((int(name) for name in names if name.isdecimal()), default=0)


def publish(
    source: Agent | files.PathLike,
    path: files.PathLike,
    best: bool = False,
    team: str | None = None,
) -> metadata.Description:
    """Adds a SavedModel as the newest version, never replacing an existing one."""
    next_number(path)  # Creates the folder, or raises an error if it is unsuitable.
    folder = destinations.resolve(path)
    beside = None if files.url(folder) else folder
    with (
        files.writing(path),
        destinations.scratch_in(beside) as scratch,
    ):
        fresh = pathlib.Path(scratch, "new")
        description = metadata.save(source, best, fresh, team)[1]
        files.sync(fresh)
        while True:
            target = f"{folder}/{next_number(path)}"
            try:
                if beside:
                    os.rename(fresh, target)
                else:
                    destinations.copy(fresh, target)
                return description | {"path": target}
            except OSError as error:  # Another process may have taken the number.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise


class Publisher:
    """Publishes a trainer's policy after its checkpoints."""

    def __init__(
        self, agent: Agent, run: RunDirectory | None, path: files.PathLike, best: bool
    ) -> None:
        if best and not run:
            raise SestetError("Trainer.publish_best needs a run_dir to keep it in.")
        if agent.data_request.constraint:  # The last policy may be over the limit.
            best = True
            if not run:
                raise SestetError(
                    "With a cost_limit, only the best policy within it is published. "
                    "That needs a run_dir to keep it in."
                )
        folder = pathlib.Path(destinations.resolve(path))
        if run and folder.is_relative_to(destinations.resolve(run.path)):
            raise SestetError(f"Publish to a folder outside the run, not to {path}.")
        teams = metadata.teams_of(agent)
        self._paths: dict[Any, Any] = {x: f"{path}/{x}" for x in teams} or {None: path}
        for each in self._paths.values():
            next_number(each)  # Fail on a bad path before training starts.
        self._source = run.path if run else agent
        self._best = best
        self._published: int | None = None

    def offer(self, best_step: int | None, is_last: bool) -> None:
        """Publishes a version if one is due. A failure only warns, unless `is_last`."""
        if self._best and best_step == self._published:
            return
        try:
            for team, path in self._paths.items():
                publish(self._source, path, self._best, team)
            self._published = best_step
        except SestetError as error:
            if is_last:
                raise SestetError(
                    "Training is done, but its last version was not published. "
                    f"{error} Export the policy with --versioned."
                ) from error
            warnings.warn(f"No version was published. {error}", stacklevel=2)
