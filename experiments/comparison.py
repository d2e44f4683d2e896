"""The final scores of groups of runs, with confidence intervals."""

import pathlib
import statistics
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from sestet.experiments import intervals
from sestet.experiments.intervals import Interval
from sestet.training.reports import final_scores, groups, plotting
from sestet.training.reports.final_scores import Final, sign_of
from sestet.training.reports.logs import read_metrics
from sestet.training.runs import files
from sestet.utils.errors import SestetError, suggest

FEWEST_SEEDS = 5

_WORST = 1e300  # Finite, so that two such scores tie.
_METRICS = ("eval_return", "episode_return", "held_out_loss")


class Standing(NamedTuple):
    """The results of a group of runs that differ only in their seeds.

    Attributes:
        name: The agent, and the settings that set these runs apart.
        seeds: How many runs there are.
        iqm: The interquartile mean of their final scores.
        low: The lower end of the 95% bootstrap interval of `iqm`.
        high: The upper end of that interval.
        beats: For each other group on the task, by name, the probability that a run of
            this group beats a run of that group. A run that is over its `cost_limit`
            loses to any run that is not.
        cost: The mean cost of an episode in the scored evaluations, if it was logged.
        cost_limit: The runs' cost limit, if they have one.
        over_limit: How many runs never kept to the limit. `iqm` and `cost` omit these
            runs, unless that would leave none.
    """

    name: str
    seeds: int
    iqm: float
    low: float
    high: float
    beats: dict[str, Interval]
    cost: float | None = None
    cost_limit: float | None = None
    over_limit: int = 0


def usual_metric(runs: Sequence[list[dict[str, Any]]]) -> str:
    """The first of `_METRICS` that the most runs have logged."""
    counts = [sum(any(x in line for line in run) for run in runs) for x in _METRICS]
    return _METRICS[counts.index(max(counts))]


def compare(
    run_dirs: Sequence[files.PathLike] | files.PathLike,
    *,
    metric: str | None = None,
    out: files.PathLike | None = None,
) -> list[Standing]:
    """Groups runs by what differs between them, and ranks the groups, best first.

    A run with a `cost_limit` is scored by its last evaluation within the limit. Groups
    rank lower, whatever they scored, if a larger share of their runs never kept to it.

    Args:
        run_dirs: Runs, or folders with runs at any depth.
        metric: A key of their metrics, whose last value counts; by default
            "eval_return". For a loss, a cost or a regret, lower is better.
        out: A .png, .svg or .pdf file to draw the intervals in.
    """
    folders = run_dirs if isinstance(run_dirs, list | tuple) else [run_dirs]
    metric, scores = _scores(groups.runs_in(folders), metric)  # type: ignore[arg-type]
    found, sign = groups.groups(list(scores)), sign_of(metric)
    if len({x.task for x in found}) > 1:
        _warn("The runs are on several tasks. Only those of one task are compared.")
        found = [x._replace(name=f"{x.name} on {x.task}") for x in found]
    signed = {x.name: [_signed(scores[run], sign) for run in x.runs] for x in found}
    standings = [
        _standing(
            x.name,
            [scores[run] for run in x.runs],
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
    standings.sort(key=lambda x: (x.over_limit / x.seeds, -sign * x.iqm))
    if (fewest := min(x.seeds for x in standings)) < FEWEST_SEEDS:
        _warn(
            f"There are too few seeds to tell: a group has {fewest}, and intervals are "
            f"too narrow with fewer than {FEWEST_SEEDS}."
        )
    if out is not None:
        _draw(standings, metric, out)
    return standings


def _signed(final: Final, sign: int) -> float:
    """The score, signed so that higher is better; the worst if over the cost limit."""
    return -_WORST if final.is_over else sign * final.score


def _standing(name: str, runs: list[Final], beats: dict[str, Interval]) -> Standing:
    counted = [x for x in runs if not x.is_over] or runs
    scores = [x.score for x in counted]
    costs = [x.cost for x in counted if x.cost is not None]
    return Standing(
        name,
        len(runs),
        *intervals.bootstrap(intervals.interquartile_mean, scores),
        beats,
        statistics.fmean(costs) if costs else None,
        runs[0].limit,
        sum(x.is_over for x in runs),
    )


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def _scores(
    runs: Sequence[pathlib.Path], metric: str | None
) -> tuple[str, dict[pathlib.Path, Final]]:
    logs = {run: read_metrics(run) for run in runs}
    metric, scores = metric or usual_metric(list(logs.values())), {}
    for run, lines in logs.items():
        if (score := final_scores.of_run(lines, metric)) is not None:
            scores[run] = score
    if not scores:
        known = {name for lines in logs.values() for line in lines for name in line}
        raise SestetError(f"No run has logged {metric!r}.{suggest(metric, known)}")
    for run in runs:
        if run not in scores:
            _warn(f"{run} is left out, as it has not logged {metric!r}.")
    ends = {run: _last_step(logs[run]) for run in scores}
    first, last = min(ends, key=ends.__getitem__), max(ends.values())
    if ends[first] < 0.9 * last:
        _warn(
            f"The runs differ in length: {first} has {ends[first]:,} steps, and the "
            f"longest has {last:,}."
        )
    return metric, scores


def _last_step(lines: list[dict[str, Any]]) -> float:
    last = final_scores.of_run(lines, "step")
    return last.score if last else 0


def _draw(standings: Sequence[Standing], metric: str, path: files.PathLike) -> None:
    figure = plotting.new_figure(path, 8, 1 + 0.5 * len(standings))
    axes, places = figure.add_subplot(), range(len(standings))
    axes.hlines(
        places, [x.low for x in standings], [x.high for x in standings], lw=8, alpha=0.4
    )
    axes.plot([x.iqm for x in standings], places, "k|", ms=14)
    names = []
    for x in standings:
        over = f", {x.over_limit} over the cost limit" if x.over_limit else ""
        names.append(plotting.as_label(f"{x.name} ({x.seeds} seeds{over})"))
    axes.set_yticks(places, names, fontsize="small")
    axes.set_ylim(len(standings) - 0.5, -0.5)
    axes.set_xlabel(f"{metric.replace('_', ' ')}: interquartile mean, 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.25)
    plotting.save(figure, path)
