"""The final scores of groups of runs, and how sure the differences are."""

import pathlib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from sestet.experiments import intervals
from sestet.experiments.intervals import Interval
from sestet.training.reports import groups, plotting, summary
from sestet.training.reports.logs import has_numbers, read_metrics
from sestet.training.runs import files
from sestet.utils.errors import SestetError, suggest

FEWEST_SEEDS = 5

_METRICS = ("eval_return", "episode_return", "held_out_loss")


class Standing(NamedTuple):
    """How runs did that differ only in their seeds.

    Attributes:
        name: The agent, and the settings that set these runs apart.
        seeds: How many runs there are.
        iqm: The interquartile mean of their final scores.
        low: One end of its 95% bootstrap interval.
        high: The other.
        beats: By the name of each other group on the task, the probability that a run
            of this one does better than a run of that.
    """

    name: str
    seeds: int
    iqm: float
    low: float
    high: float
    beats: dict[str, Interval]


def sign_of(metric: str) -> int:
    """-1 if less is better."""
    return -1 if metric.endswith(("loss", "regret")) else 1


def usual_metric(runs: Sequence[list[dict[str, Any]]]) -> str:
    """The most telling that all these runs have logged, or else any."""
    counts = [sum(any(x in line for line in run) for run in runs) for x in _METRICS]
    return _METRICS[counts.index(max(counts))]


def final_score(lines: list[dict[str, Any]], metric: str) -> float | None:
    """A run's last value; for the return in training, that of the last episodes."""
    if (
        metric == "episode_return"
        and (recent := summary.recent_return(lines)) is not None
    ):
        return recent
    return next((x[metric] for x in reversed(lines) if has_numbers(x, metric)), None)


def compare(
    run_dirs: Sequence[files.PathLike] | files.PathLike,
    *,
    metric: str | None = None,
    out: files.PathLike | None = None,
) -> list[Standing]:
    """Groups runs by what differs between them, and ranks the groups, best first.

    Args:
        run_dirs: Runs, or folders with runs at any depth.
        metric: A key of their metrics, whose last value counts; by default
            "eval_return". Of a loss or a regret, less is better.
        out: A .png, .svg or .pdf file to draw the intervals in.
    """
    folders = run_dirs if isinstance(run_dirs, list | tuple) else [run_dirs]
    metric, scores = _scores(groups.runs_in(folders), metric)  # type: ignore[arg-type]
    found, sign = groups.groups(list(scores)), sign_of(metric)
    if len({x.task for x in found}) > 1:
        _warn("The runs are on several tasks. Only those of one task are compared.")
        found = [x._replace(name=f"{x.name} on {x.task}") for x in found]
    signed = {x.name: [sign * scores[run] for run in x.runs] for x in found}
    standings = [
        Standing(
            x.name,
            len(x.runs),
            *intervals.bootstrap(
                intervals.interquartile_mean, [scores[r] for r in x.runs]
            ),
            {
                other.name: intervals.bootstrap(
                    intervals.improvement, signed[x.name], signed[other.name]
                )
                for other in found
                if other is not x and other.task == x.task
            },
        )
        for x in found
    ]
    standings.sort(key=lambda x: -sign * x.iqm)
    if (fewest := min(x.seeds for x in standings)) < FEWEST_SEEDS:
        _warn(
            f"There are too few seeds to tell: a group has {fewest}, and intervals are "
            f"too narrow with fewer than {FEWEST_SEEDS}."
        )
    if out is not None:
        _draw(standings, metric, out)
    return standings


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def _scores(
    runs: Sequence[pathlib.Path], metric: str | None
) -> tuple[str, dict[pathlib.Path, float]]:
    logs = {run: read_metrics(run) for run in runs}
    metric, scores = metric or usual_metric(list(logs.values())), {}
    for run, lines in logs.items():
        if (score := final_score(lines, metric)) is not None:
            scores[run] = score
    if not scores:
        known = {name for lines in logs.values() for line in lines for name in line}
        raise SestetError(f"No run has logged {metric!r}.{suggest(metric, known)}")
    for run in runs:
        if run not in scores:
            _warn(f"{run} is left out, as it has not logged {metric!r}.")
    ends = {run: final_score(logs[run], "step") or 0 for run in scores}
    first, last = min(ends, key=ends.__getitem__), max(ends.values())
    if ends[first] < 0.9 * last:
        _warn(
            f"The runs differ in length: {first} has {ends[first]:,} steps of {last:,}."
        )
    return metric, scores


def _draw(standings: Sequence[Standing], metric: str, path: files.PathLike) -> None:
    figure = plotting.new_figure(path, 8, 1 + 0.5 * len(standings))
    axes, places = figure.add_subplot(), range(len(standings))
    axes.hlines(
        places, [x.low for x in standings], [x.high for x in standings], lw=8, alpha=0.4
    )
    axes.plot([x.iqm for x in standings], places, "k|", ms=14)
    names = [plotting.as_label(f"{x.name} ({x.seeds} seeds)") for x in standings]
    axes.set_yticks(places, names, fontsize="small")
    axes.set_ylim(len(standings) - 0.5, -0.5)
    axes.set_xlabel(f"{metric.replace('_', ' ')}: interquartile mean, 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    plotting.save(figure, path)
