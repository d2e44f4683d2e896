"""Learning curves of several runs, grouped by experiment."""

import os
import pathlib
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sestet.training.reports import final_scores, groups
from sestet.training.reports.logs import has_numbers, read_metrics
from sestet.training.runs import destinations, files
from sestet.utils.errors import SestetError, import_extra, suggest

_FORMATS = (".png", ".svg", ".pdf")
_POINTS = 200
_COLUMNS = 3


class Curve(NamedTuple):
    """One experiment: the mean, lowest and highest of its seeds at each step."""

    environment: str
    label: str
    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    limit: float | None = None  # Its `cost_limit`.


def _band(seeds: list[np.ndarray]) -> tuple[Any, Any, Any, Any]:
    """The steps, and the mean, minimum and maximum of each seed's (step, value)s.

    A seed counts only at the steps that it spans.
    """
    steps = np.unique(np.concatenate([rows[:, 0] for rows in seeds]))
    steps = steps[
        np.unique(np.linspace(0, len(steps) - 1, _POINTS).round().astype(int))
    ]
    values = [np.interp(steps, x[:, 0], x[:, 1], np.nan, np.nan) for x in seeds]
    return steps, np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0)


def curves(run_dirs: Sequence[files.PathLike], metric: str) -> list[Curve]:
    """A curve for each set of runs that differ only in their seeds."""
    found, limits, known = {}, {}, set[str]()
    for run in (runs := groups.runs_in(run_dirs)):
        lines = read_metrics(run)
        known.update(*lines)
        rows = [(x["step"], x[metric]) for x in lines if has_numbers(x, "step", metric)]
        if rows:
            found[run] = np.array(rows, np.float64)
            limits[run] = lines[-1].get(final_scores.LIMIT)
    if not found:
        hint = suggest(metric, known) or f" They have: {', '.join(sorted(known))}."
        raise SestetError(f"No run has logged {metric!r}.{hint if known else ''}")
    for run in runs:
        if run not in found:
            warnings.warn(f"{run} has not logged {metric!r}.", stacklevel=2)
    return [
        Curve(
            task,
            name + (f" ({len(runs)} seeds)" if runs[1:] else ""),
            *_band([found[run] for run in runs]),
            limits[runs[0]],
        )
        for task, name, runs in groups.groups(list(found))
    ]


def new_figure(path: files.PathLike, width: float, height: float) -> Any:
    """Checks `path`'s format, and makes a Matplotlib figure of this size in inches."""
    if pathlib.Path(path).suffix.lower() not in _FORMATS:
        raise SestetError(f"{path} must end in one of {', '.join(_FORMATS)}.")
    figures = import_extra("matplotlib.figure", "Plotting", "plot")
    return figures.Figure((width, height), dpi=120, layout="constrained")


def save(figure: Any, path: files.PathLike) -> None:
    with destinations.publishing(path) as fresh:
        figure.savefig(fresh, format=pathlib.Path(path).suffix[1:].lower())


def as_label(text: str) -> str:
    """Wraps text, and escapes what Matplotlib would read as a formula."""
    return textwrap.fill(text, 60).replace("$", r"\$")


def plot(
    run_dirs: files.PathLike | Sequence[files.PathLike],
    path: files.PathLike,
    metric: str = "episode_return",
) -> None:
    """Draws a panel for each environment, with a curve for each experiment.

    If a run has a `cost_limit`, a second panel shows the costs and dashed limits.

    Args:
        run_dirs: Runs, or folders that hold runs.
        path: The .png, .svg or .pdf file to write.
        metric: A key of the runs' metrics.
    """
    run_dirs = [run_dirs] if isinstance(run_dirs, str | os.PathLike) else run_dirs
    figure = new_figure(path, 6, 4)
    ticker = import_extra("matplotlib.ticker", "Plotting", "plot")
    panels: dict[tuple[str, str], list[Curve]] = {}
    found = curves(run_dirs, metric)
    limited = {x.environment for x in found if x.limit is not None}
    cost, costs = final_scores.cost_metric(metric), list[Curve]()
    if limited and metric.partition("/")[0] != cost:
        runs = groups.runs_in(run_dirs)
        runs = [x for x in runs if any(cost in line for line in read_metrics(x))]
        if runs:
            costs = [x for x in curves(runs, cost) if x.environment in limited]
    for curve in found:
        panels.setdefault((curve.environment, metric), []).append(curve)
        if own := [x for x in costs if x.environment == curve.environment]:
            panels[curve.environment, cost] = own
    columns, rows = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
    figure.set_size_inches(6 * columns, 4 * rows)
    # An experiment has the same colour in both panels.
    colors: dict[tuple[str, str], str] = {}
    for number, ((environment, name), members) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for curve in members:
            taken = sum(x == environment for x, _ in colors)
            color = colors.setdefault((environment, curve.label), f"C{taken}")
            _draw(axes, curve, color, name.partition("/")[0] == cost)
        axes.set(title=environment, xlabel="steps")
        axes.set(ylabel=name.replace("_", " "), xlim=(0, None))
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(fontsize="small")
    save(figure, path)


def _draw(axes: Any, curve: Curve, color: str, is_cost: bool) -> None:
    marker = "o" if len(curve.steps) <= 12 else None
    label = as_label(curve.label)
    axes.plot(curve.steps, curve.mean, color=color, label=label, marker=marker, ms=4)
    axes.fill_between(curve.steps, curve.low, curve.high, fc=color, alpha=0.2)
    if is_cost and curve.limit is not None:
        axes.axhline(curve.limit, color=color, linestyle="--", linewidth=1)
