"""Learning curves of several runs, grouped by experiment."""

import os
import pathlib
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sestet.training.reports import groups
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
    found, known = {}, set[str]()
    for run in (runs := groups.runs_in(run_dirs)):
        lines = read_metrics(run)
        known.update(*lines)
        rows = [(x["step"], x[metric]) for x in lines if has_numbers(x, "step", metric)]
        if rows:
            found[run] = np.array(rows, np.float64)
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
        )
        for task, name, runs in groups.groups(list(found))
    ]


def new_figure(path: files.PathLike, width: float, height: float) -> Any:
    """A Matplotlib figure of so many inches, once `path` is known to suit one."""
    if pathlib.Path(path).suffix.lower() not in _FORMATS:
        raise SestetError(f"{path} must end in one of {', '.join(_FORMATS)}.")
    figures = import_extra("matplotlib.figure", "Plotting", "plot")
    return figures.Figure((width, height), dpi=120, layout="constrained")


def save(figure: Any, path: files.PathLike) -> None:
    with destinations.publishing(path) as fresh:
        figure.savefig(fresh, format=pathlib.Path(path).suffix[1:].lower())


def as_label(text: str) -> str:
    """Wrapped, and with nothing that Matplotlib takes for a formula."""
    return textwrap.fill(text, 60).replace("$", r"\$")


def plot(
    run_dirs: files.PathLike | Sequence[files.PathLike],
    path: files.PathLike,
    metric: str = "episode_return",
) -> None:
    """Draws a panel for each environment, with a curve for each experiment.

    Args:
        run_dirs: Runs, or folders that hold runs.
        path: The .png, .svg or .pdf file to write.
        metric: A key of the runs' metrics.
    """
    run_dirs = [run_dirs] if isinstance(run_dirs, str | os.PathLike) else run_dirs
    figure = new_figure(path, 6, 4)
    ticker = import_extra("matplotlib.ticker", "Plotting", "plot")
    panels: dict[str, list[Curve]] = {}
    for curve in curves(run_dirs, metric):
        panels.setdefault(curve.environment, []).append(curve)
    columns, rows = min(len(panels), _COLUMNS), -(-len(panels) // _COLUMNS)
    figure.set_size_inches(6 * columns, 4 * rows)
    for number, (environment, members) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for curve in members:
            marker = "o" if len(curve.steps) <= 12 else None
            (line,) = axes.plot(
                curve.steps,
                curve.mean,
                label=as_label(curve.label),
                marker=marker,
                ms=4,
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
    save(figure, path)
