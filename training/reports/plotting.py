"""Learning curves of several runs, grouped by experiment."""

import json
import pathlib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sestet.training.reports.logs import has_numbers, read_metrics
from sestet.training.runs import destinations, files
from sestet.training.runs.run_directory import RunDirectory
from sestet.utils.errors import SestetError, import_extra, suggest

_SEEDS = ("seed", "agent.seed")
_FORMATS = (".png", ".svg", ".pdf")
_POINTS = 200
_COLUMNS = 3
_MOST_SETTINGS_IN_A_LABEL = 3


class Curve(NamedTuple):
    """One experiment: the mean, lowest and highest of its seeds at each step."""

    environment: str
    label: str
    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _runs_in(folders: Sequence[files.PathLike]) -> list[pathlib.Path]:
    """Each folder, or the runs inside one that is not itself a run."""
    runs: dict[pathlib.Path, pathlib.Path] = {}
    for folder in (RunDirectory(folder).path for folder in folders):
        inside = sorted(path.parent for path in folder.glob("*/run.json"))
        is_parent = inside and not RunDirectory(folder).exists()
        runs |= {run.resolve(): run for run in (inside if is_parent else [folder])}
    return list(runs.values())


def _label(experiment: dict[str, Any], beside: list[dict[str, Any]]) -> str:
    """The agent, and the settings that set it apart from its namesakes in a panel."""
    namesakes = [
        other
        for other in beside
        if all(other[key] == experiment[key] for key in ("agent", "environment"))
    ]
    settings = [
        f"{name.removeprefix('agent.')}={value}"
        for name, value in experiment.items()
        if any(other.get(name) != value for other in namesakes)
    ]
    if len(settings) > _MOST_SETTINGS_IN_A_LABEL:
        settings[_MOST_SETTINGS_IN_A_LABEL:] = ["..."]
    return ", ".join([experiment["agent"], *settings])


def _band(seeds: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Lines up (step, value) rows. A seed counts only at the steps that it spans."""
    steps = np.unique(np.concatenate([rows[:, 0] for rows in seeds]))
    steps = steps[
        np.unique(np.linspace(0, len(steps) - 1, _POINTS).round().astype(int))
    ]
    values = [np.interp(steps, x[:, 0], x[:, 1], np.nan, np.nan) for x in seeds]
    return steps, np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0)


def curves(run_dirs: Sequence[files.PathLike], metric: str) -> list[Curve]:
    """A curve for each set of runs that differ only in their seeds."""
    groups: dict[str, list[np.ndarray]] = {}
    known: set[str] = set()
    without = []
    for run in _runs_in(run_dirs):
        lines = read_metrics(run)
        known.update(*lines)
        rows = [(x["step"], x[metric]) for x in lines if has_numbers(x, "step", metric)]
        experiment = RunDirectory(run).read()["experiment"]
        shared = {k: v for k, v in experiment.items() if k not in _SEEDS}
        if rows:
            key = json.dumps(shared, sort_keys=True)
            groups.setdefault(key, []).append(np.array(rows, np.float64))
        else:
            without.append(run)
    if not groups:
        hint = suggest(metric, known) or f" They have: {', '.join(sorted(known))}."
        raise SestetError(f"No run has logged {metric!r}.{hint if known else ''}")
    for run in without:
        warnings.warn(f"{run} has not logged {metric!r}.", stacklevel=2)
    experiments = [json.loads(key) for key in groups]
    return [
        Curve(
            experiment["environment"] or "Logged data",
            _label(experiment, experiments)
            + (f" ({len(seeds)} seeds)" if len(seeds) > 1 else ""),
            *_band(seeds),
        )
        for experiment, seeds in zip(experiments, groups.values(), strict=True)
    ]


def plot(
    run_dirs: Sequence[files.PathLike],
    path: files.PathLike,
    metric: str = "episode_return",
) -> None:
    """Draws a panel for each environment, with a curve for each experiment."""
    if (suffix := pathlib.Path(path).suffix.lower()) not in _FORMATS:
        raise SestetError(f"{path} must end in one of {', '.join(_FORMATS)}.")
    figures = import_extra("matplotlib.figure", "Plotting", "plot")
    ticker = import_extra("matplotlib.ticker", "Plotting", "plot")
    panels: dict[str, list[Curve]] = {}
    for curve in curves(run_dirs, metric):
        panels.setdefault(curve.environment, []).append(curve)
    columns, rows = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
    figure = figures.Figure((6 * columns, 4 * rows), dpi=120, layout="constrained")
    for number, (environment, members) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for curve in members:
            marker = "o" if len(curve.steps) <= 12 else None
            (line,) = axes.plot(
                curve.steps, curve.mean, label=curve.label, marker=marker, ms=4
            )
            axes.fill_between(
                curve.steps, curve.low, curve.high, fc=line.get_color(), alpha=0.2
            )
        axes.set(title=environment, xlabel="steps")
        axes.set(ylabel=metric.replace("_", " "), xlim=(0, None))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(fontsize="small")
    with destinations.publishing(path) as fresh:
        figure.savefig(fresh, format=suffix[1:])
