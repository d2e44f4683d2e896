"""Results as text and as JSON."""

import itertools
from collections.abc import Sequence
from typing import Any

from sestet.experiments import Standing
from sestet.training import Evaluation


def plain(result: Any) -> Any:
    """Named tuples as dicts, at any depth."""
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, dict):
        return {name: plain(part) for name, part in result.items()}
    return list(map(plain, result)) if isinstance(result, list) else result


def evaluation(result: Evaluation) -> dict[str, Any]:
    """An evaluation as the dict that `sestet eval --json` prints."""
    more = {x: getattr(result, x) for x in ("standard_error", "returns", "lengths")}
    more |= {f"mean_{name}": x for name, x in result.mean_signals.items()}
    teams = {"team_returns": result.team_returns, "team_costs": result.team_costs}
    more |= {name: each for name, each in teams.items() if each}
    return result._asdict() | more


def by_team(result: Evaluation) -> str:
    """Each team's mean return, and its mean cost if it has one."""
    costs = {team: f" at cost {x:.4g}" for team, x in result.team_costs.items()}
    returns = result.team_returns.items()
    return ", ".join(f"{team} {x:.2f}{costs.get(team, '')}" for team, x in returns)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cost(standing: Standing) -> str:
    text = "" if standing.cost is None else f"{standing.cost:.4g}"
    if standing.cost_limit is not None:
        over = f", {standing.over_limit} over it" if standing.over_limit else ""
        text += f" (limit {standing.cost_limit:g}{over})"
    return text.strip()


def standings(found: Sequence[Standing]) -> str:
    rows = [["", "seeds", "IQM", "95% interval", "cost", "P(beats the next)"]]
    doubts = []
    for x, after in itertools.zip_longest(found, found[1:]):
        interval = f"{x.low:.4g} to {x.high:.4g}"
        rows.append([x.name, str(x.seeds), f"{x.iqm:.4g}", interval, _cost(x), ""])
        if after and (odds := x.beats.get(after.name)):
            rows[-1][-1] = f"{odds.value:.2f} ({odds.low:.2f} to {odds.high:.2f})"
            if x is found[0] and odds.low <= 0.5:
                doubts.append("These seeds cannot tell the first two apart.")
    shown = [*[True] * 4, any(map(_cost, found)), len(found) > 1]
    rows = [list(itertools.compress(row, shown)) for row in rows]
    return "\n".join([table(rows), *doubts])
