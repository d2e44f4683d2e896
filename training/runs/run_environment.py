"""Recreating the environment that a run was trained on, from its record."""

from typing import Any

import gin
import gymnasium

from sestet import envs
from sestet.envs import graph_parameters
from sestet.envs.base import Environment
from sestet.envs.loading import lookup
from sestet.envs.tasks.registry import GRAPH_TASKS
from sestet.training.runs import files, trust
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError
from sestet.utils.signals import COST


def load_environment(
    run_dir: files.PathLike, name: str | None, num_envs: int, **options: Any
) -> Environment:
    """The environment of a run, or another by its name.

    Where Gymnasium has the task, this is Gymnasium's own version of it. A task with
    per-environment options may keep the `num_envs` that it was trained with.
    """
    run = RunDirectory(run_dir)
    record = run.read()
    saved = record["experiment"]
    if name is None and saved["environment"] is None:
        raise SestetError(
            f"{run_dir} was trained on logged data. Name an environment with --env, or "
            "evaluate the policy on other logs with `sestet estimate`."
        )
    if name is None and not record["environment_is_loadable"]:
        raise SestetError(
            f"{run_dir} was trained on {saved['environment']}, which was made in "
            "Python. Name an environment with --env, as an id or as module:factory."
        )
    if name in (None, saved["environment"]):
        inspection = trust.Inspection(run)
        if name is None:
            inspection.check_environment(saved["environment"])
        name, options = saved["environment"], saved["environment_options"] | options
        lookup.import_all_of(name)
        inspection.check_options(options)
        if run.cost_limit() is not None:
            options["signals"] = [*options.get("signals", ()), COST]
        # The user's own code, which gin may have configured.
        if ":" in name or not (name in GRAPH_TASKS or _is_gymnasiums(name)):
            gin.parse_config(inspection.checked_config(), skip_unknown=True)
    backend = "auto"
    if name in GRAPH_TASKS and name in gymnasium.registry:
        backend = "gym"
    elif name == saved["environment"] and saved["backend"] == "envpool":
        backend = "auto" if "render_mode" in options else "envpool"
    backend = options.pop("backend", backend)
    if backend != "gym" and name == saved["environment"] and _may_differ_by_row(saved):
        # An in-graph environment renders from its state.
        options.pop("render_mode", None)
        env = envs.load(name, saved["num_envs"], backend, **options)
        assert isinstance(env, envs.GraphEnvironment)
        return env.clone(num_envs) if graph_parameters.can_resize_safely(env) else env
    return envs.load(name, num_envs, backend, **options)


def _may_differ_by_row(saved: dict[str, Any]) -> bool:
    """Whether an in-graph task has an option with one number per environment."""
    return saved["backend"] == "graph" and any(
        isinstance(x, list) and len(x) == saved["num_envs"] > 1
        for x in saved["environment_options"].values()
        if not (isinstance(x, list) and any(isinstance(item, str) for item in x))
    )


def _is_gymnasiums(name: str) -> bool:
    spec = gymnasium.registry.get(name)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.")
