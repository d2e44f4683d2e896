"""A run's final score and cost, from its log entries."""

from typing import Any, NamedTuple

from sestet.training.reports.logs import has_numbers

Line = dict[str, Any]

LIMIT = "cost_limit"
"""The key of the limit in every log entry of a run that has one."""

_FEWEST_EPISODES = 10
_LOWER_IS_BETTER = ("loss", "loss_rate", "regret", "cost")


class Final(NamedTuple):
    """A run's last score, the mean cost that came with it, and its limit if any."""

    score: float
    cost: float | None = None
    limit: float | None = None

    @property
    def is_over(self) -> bool:
        return self.limit is not None and (self.cost is None or self.cost > self.limit)


def sign_of(metric: str) -> int:
    """-1 if lower values of the metric are better, and otherwise 1."""
    return -1 if metric.partition("/")[0].endswith(_LOWER_IS_BETTER) else 1


def recent_mean(lines: list[Line], metric: str) -> float | None:
    """The mean over the last `_FEWEST_EPISODES` or more training episodes, or None."""
    total = episodes = 0
    for line in reversed(lines):
        if has_numbers(line, "episodes", metric):
            total += line["episodes"] * line[metric]
            episodes += line["episodes"]
            if episodes >= _FEWEST_EPISODES:
                return total / episodes
    return None


def cost_metric(metric: str) -> str:
    """The name of the cost metric for the same episodes as `metric`."""
    return "eval_cost" if metric.startswith("eval_") else "episode_cost"


def of_line(line: Line, metric: str) -> Final:
    """A log entry's score and cost. With several environments, the highest cost."""
    names = [x for x in line if x.partition("/")[0] == cost_metric(metric)]
    costs = [line[x] for x in names if has_numbers(line, x)]
    return Final(line[metric], max(costs, default=None), line.get(LIMIT))


def of_run(lines: list[Line], metric: str) -> Final | None:
    """A run's last value; for training episodes, the mean of the most recent.

    With a cost limit, it is the last evaluation within the limit, or the last if none
    was.
    """
    found = [of_line(x, metric) for x in lines if has_numbers(x, metric)]
    if not found:
        return None
    last = found[-1]
    if metric.startswith("eval_") and sign_of(metric) > 0:
        found = [x._replace(limit=last.limit) for x in found]
        return next((x for x in reversed(found) if not x.is_over), last)
    if metric.startswith("episode_") and metric != "episode_length":
        recent = recent_mean(lines, metric)
        last = last if recent is None else last._replace(score=recent)
    cost = None if metric.startswith("eval_") else recent_mean(lines, "episode_cost")
    return last if cost is None else last._replace(cost=cost)
