"""Times each side from starting Python to a policy that reaches a score.

    python -m benchmarks.races [PATTERN]...

Patterns such as 'hopper/*' or '*/sestet' choose tasks and sides.
"""

import argparse
import fnmatch
import math
import os
import statistics
import tempfile
import time
from typing import Any
from unittest import mock

from matplotlib import figure

from benchmarks import peers, records
from benchmarks.finish_line import RACES, Race

_FIRST_SEED = 1000
_OURS = "sestet", "cached"  # The second follows a run with another seed.


def _median(runs: list[dict[str, Any]], race: Race) -> float:
    """Infinite, if most runs have not reached the score or were left out."""
    seconds = [run["seconds"] or math.inf for run in runs]
    return statistics.median(seconds + [math.inf] * (race.seeds - len(runs)))


def _run(name: str, side: str, seed: int, cache: str) -> dict[str, Any]:
    module = "command" if side in _OURS else side
    with (  # A run ends without tidying up.
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, TMPDIR=scratch),
    ):
        if side in _OURS:
            os.environ["XDG_CACHE_HOME"] = cache if side == "cached" else scratch
        return peers.ask(module, "race", name, seed, time.time())


def measure(name: str, side: str, cache: str) -> list[dict[str, Any]]:
    """The runs of one side. Once most have met the limit, the rest cannot matter."""
    race, runs = RACES[name], list[dict[str, Any]]()
    peers.python_of(side)  # Installing is no part of the time.
    if side == "cached":
        _run(name, side, _FIRST_SEED - 1, cache)
    for seed in range(_FIRST_SEED, _FIRST_SEED + race.seeds):
        runs.append(_run(name, side, seed, cache))
        print(name, side, seed, runs[-1]["curve"][-1], flush=True)
        if sum(run["seconds"] is None for run in runs) > race.seeds // 2:
            break
    return runs


def summary() -> str:
    """The stored results, as the docs show them."""
    results, rows = records.load("races"), []
    for name, race in RACES.items():
        ours = _median(results.get(f"{name}/sestet", []), race)
        for side in (*_OURS, *race.peers):
            if not (runs := results.get(f"{name}/{side}")):
                continue
            median = _median(runs, race)
            shown, share = min(median, race.limit), ours / min(median, race.limit)
            over, under = ("over ", "under ") if median > race.limit else ("", "")
            cells = [f"{over}{shown:.0f}", f"{under}{share:.2f}"]
            if side in _OURS:
                cells = [f"**{cells[0]}**" if side == "sestet" else cells[0], ""]
            each = [f"{x['seconds']:.0f}" if x["seconds"] else "-" for x in runs]
            task = f"{race.env} to {race.score:,}" * (side == "sestet")
            rows.append([task, peers.TITLES[side], *cells, ", ".join(each)])
    header = ["Task", "Library", "Seconds", "Sestet ÷ this", "By seed"]
    return records.table(header, rows)


def draw() -> None:
    results, picture = records.load("races"), figure.Figure((10, 6), layout="tight")
    for axes, (name, race) in zip(
        picture.subplots(2, 2).flat, RACES.items(), strict=True
    ):
        for number, side in enumerate((*_OURS, *race.peers)):
            for i, run in enumerate(results.get(f"{name}/{side}", ())):
                seconds, _, scores = zip(*run["curve"], strict=True)
                label = None if i else peers.TITLES[side]
                axes.plot(seconds, scores, f"C{number}", linewidth=1, label=label)
        axes.axhline(race.score, color="grey", linestyle=":")
        axes.set(title=race.env, xlabel="Seconds", ylabel="Greedy return", xlim=0)
        axes.legend()
    picture.savefig(records.IMAGES / "races.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    patterns = parser.parse_args().patterns
    for name, race in RACES.items():
        for side in (*_OURS, *race.peers):
            if any(fnmatch.fnmatch(f"{name}/{side}", x) for x in patterns):
                with tempfile.TemporaryDirectory() as cache:
                    records.store("races", f"{name}/{side}", measure(name, side, cache))
    draw()
    print(summary())


if __name__ == "__main__":
    main()
