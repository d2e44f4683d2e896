"""Writing a policy out for deployment."""

import contextlib
import os
import pathlib
from typing import Any

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.training.deployment import agreement, litert, metadata, onnx_graph, versions
from sestet.training.deployment.metadata import Description
from sestet.training.policies.teams import require_team
from sestet.training.runs import destinations, files, last_cost
from sestet.training.runs.run_directory import RunDirectory
from sestet.training.runs.run_environment import load_environment
from sestet.utils import settings
from sestet.utils.errors import SestetError, suggest

FORMATS = ("savedmodel", "litert", "onnx")
_SUFFIXES = {".tflite": "litert", ".onnx": "onnx"}
_SAVED_MODEL_PARTS = {"assets", "fingerprint.pb", "saved_model.pb", "variables"}


def export(
    source: Agent | files.PathLike,
    path: files.PathLike,
    format: str | None = None,
    best: bool = False,
    *,
    last: bool = False,
    versioned: bool = False,
    quantize: str | None = None,
    env: Environment | None = None,
    team: str | None = None,
) -> dict[str, Any]:
    """Writes a policy that runs without Sestet.

    Args:
        source: An agent, or a run directory.
        path: A folder for a SavedModel, or else a file, as a path or a URL that
            `tf.io.gfile` takes. An earlier export there is replaced; anything else is
            refused.
        format: "savedmodel", "litert" or "onnx". By default, a path that ends in
            `.tflite` or `.onnx` chooses LiteRT or ONNX.
        best: Whether to take a run's best policy, not its last.
        last: Whether to take the last policy even if no evaluation has shown that it
            keeps to its `cost_limit`. By default, such a policy is refused.
        versioned: Whether to add a numbered SavedModel version to the folder `path`.
        quantize: "int8" or "float16", for LiteRT's weights.
        env: The environment in which to count the actions that quantising changes; it
            is reset. By default the run's environment, or else random observations.
        team: The team whose policy is exported. By default, every team's policy is
            written: to `path/TEAM`, or for `policy.onnx` to `policy_TEAM.onnx`.

    Returns:
        The description that the export carries, and the `path` that was written. If
        several teams were exported, `teams` has these for each team.
    """
    if not isinstance(source, Agent | str | os.PathLike):
        raise SestetError(f"Expected an agent or a run directory, got {source!r}.")
    target = destinations.resolve(path)
    if format is None:
        suffix = os.path.splitext(path)[1].lower()
        format = _SUFFIXES.get(suffix, "savedmodel")
    _require_sense(format, versioned, quantize)
    if isinstance(source, Agent) and best:
        raise SestetError("best=True needs a run directory; an agent has one policy.")
    if not isinstance(source, Agent):
        # Fail early, before any folder is created.
        RunDirectory(source).policy_path(best)
    if last_cost.is_checked(best, last):
        _require_within_limit(source)
    teams = metadata.teams_of(source)
    if teams and team is None:
        options: Any = {"versioned": versioned, "quantize": quantize, "env": env}
        options["last"] = last
        each = {
            x: export(
                source, _for_team(path, format, x), format, best, team=x, **options
            )
            for x in teams
        }
        return {"teams": each, "path": target}
    require_team(team, teams)
    if versioned:
        return versions.publish(source, path, best, team)
    with destinations.publishing(path) as fresh:
        _require_replaceable(target, format)
        saved = fresh if format == "savedmodel" else fresh.with_name("saved")
        policy, description = metadata.save(source, best, saved, team)
        if format == "onnx":
            _write_onnx(policy, description, fresh)
        if format == "litert":
            model = litert.convert(policy, quantize)
            if quantize:
                with _environment(source, env) as played:
                    changes = agreement.measure(
                        policy, description, litert.runner(model), played
                    )
                description["quantized"] = {"to": quantize} | changes
            fresh.write_bytes(litert.described(model, description))
    return description | {"path": target}


def _require_within_limit(source: Agent | files.PathLike) -> None:
    if isinstance(source, Agent):
        last_cost.require_within_limit(last_cost.of_agent(source), "this agent")
    else:
        last_cost.require_within_limit(RunDirectory(source).last_cost(), source)


def _for_team(path: files.PathLike, format: str, team: str) -> str:
    if format == "savedmodel":
        return f"{os.fspath(path).rstrip('/')}/{team}"
    stem, suffix = os.path.splitext(path)
    return f"{stem}_{team}{suffix}"


def _require_sense(format: str, versioned: bool, quantize: str | None) -> None:
    settings.require(settings.Flag, versioned=versioned)
    if format not in FORMATS:
        hint = suggest(str(format), FORMATS)
        raise SestetError(f"Unknown format {format!r}.{hint} Choose from {FORMATS}.")
    if quantize not in (None, *litert.QUANTIZATIONS):
        raise SestetError(
            f"quantize must be one of {litert.QUANTIZATIONS}, got {quantize!r}."
        )
    if quantize and format != "litert":
        raise SestetError("Only LiteRT is quantised. Export to a .tflite file.")
    if versioned and format != "savedmodel":
        raise SestetError("Only SavedModels have numbered versions. Name a folder.")


def _environment(
    source: Agent | files.PathLike, env: Environment | None
) -> contextlib.AbstractContextManager[Environment | None]:
    is_run = env is None and not isinstance(source, Agent)
    if is_run and RunDirectory(source).read()["environment_is_loadable"]:
        return load_environment(source, None, 8)
    return contextlib.nullcontext(env)


def _write_onnx(policy: Any, description: Description, path: pathlib.Path) -> None:
    model = onnx_graph.convert(policy, description)
    trial = agreement.measure(policy, description, onnx_graph.runner(model), count=100)
    if trial["differing"] > 0.05:
        raise SestetError(
            f"On {trial['differing']:.0%} of random observations, ONNX Runtime and "
            "TensorFlow choose different actions, so nothing was written. Export a "
            "SavedModel instead, or check your networks for random or float64 ops."
        )
    path.write_bytes(model)


def _require_replaceable(target: str, format: str) -> None:
    if not tf.io.gfile.exists(target):
        return
    is_folder = tf.io.gfile.isdir(target)
    if format != "savedmodel" and not is_folder:
        with tf.io.gfile.GFile(target, "rb") as file:
            start = file.read(16)
        # Both formats have a marker at byte 4. In ONNX it is the producer's name.
        mark = b"TFL3" if format == "litert" else b"tf2onnx"
        if not start or start[4:].startswith(mark):
            return
    if format == "savedmodel" and is_folder:
        names = destinations.names_in(target)
        others = names - _SAVED_MODEL_PARTS
        if metadata.FOLDER in others and _holds_only_ours(target):
            others.remove(metadata.FOLDER)
        if not names or ("saved_model.pb" in names and not others):
            return
    raise SestetError(
        f"{target} exists and is not such an export. Choose another path."
    )


def _holds_only_ours(target: str) -> bool:
    """False if the user keeps files beside the description, such as warm-up data."""
    return tf.io.gfile.listdir(f"{target}/{metadata.FOLDER}") == [metadata.FILE]
