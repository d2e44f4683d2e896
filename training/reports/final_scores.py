"""What a run's lines of metrics say of its end, and of its `cost_limit`."""

from typing import Any, NamedTuple

from sestet.training.reports.logs import has_numbers

Line = dict[str, Any]

LIMIT = "cost_limit"
"""Every line of a run with a limit has it under this name."""

_FEWEST_EPISODES = 10


class Final(NamedTuple):
    """A run's last score, the mean cost that came with it, and its limit if any."""

    score: float
    cost: float | None = None
    limit: float | None = None

    @property
    def is_over(self) -> bool:
        return self.limit is not None and (self.cost is None or self.cost > self.limit)


def sign_of(metric: str) -> int:
    """-1 if less is better."""
    return -1 if metric.partition("/")[0].endswith(("loss", "regret", "cost")) else 1


def recent_mean(lines: list[Line], metric: str) -> float | None:
    """Of episodes in training, the mean over the last lines that have enough."""
    total = episodes = 0
    for line in reversed(lines):
        if has_numbers(line, "episodes", metric):
            total += line["episodes"] * line[metric]
            episodes += line["episodes"]
            if episodes >= _FEWEST_EPISODES:
                return total / episodes
    return None


def cost_metric(metric: str) -> str:
    """The cost of the same episodes as `metric` is about."""
    return "eval_cost" if metric.startswith("eval_") else "episode_cost"


def of_line(line: Line, metric: str) -> Final:
    """Of several evaluation environments, the costliest counts."""
    names = [x for x in line if x.partition("/")[0] == cost_metric(metric)]
    costs = [line[x] for x in names if has_numbers(line, x)]
    return Final(line[metric], max(costs, default=None), line.get(LIMIT))


def of_run(lines: list[Line], metric: str) -> Final | None:
    """A run's last value; for the episodes in training, the mean of the last ones.

    Under a limit, an evaluation counts only if it kept to the limit, or if none did.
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
