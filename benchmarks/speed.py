"""Measures each row of the speed table beside the peers.

    python -m benchmarks.speed [ROW]... [--rounds N] [--peers NAME...] [--release REF]

Each peer is installed into its own virtual environment at first use. All sides of a
row start and warm up, each in its own process. They then take turns, and the median
round counts. Leave the machine alone meanwhile.
"""

import argparse
import contextlib
import json
import pathlib
import statistics
import tomllib
from collections.abc import Sequence
from typing import Any

from benchmarks import peers, records
from benchmarks.workloads import WORKLOADS

_OTHERS = ("sb3", "sbx", "rejax", "rltools", "alone")
_RELEASE = "release/"


def _measure(
    name: str, rounds: int, others: Sequence[str], release: pathlib.Path | None
) -> dict[str, Any]:
    """A row's figures: for each of our ways, in the `release` too, and other side."""
    work, sides = WORKLOADS[name], {}
    with contextlib.ExitStack() as stack:

        def start(*words: str, path: pathlib.Path | None = None) -> peers.Side:
            side = peers.Side(*words, path=path)
            return stack.enter_context(contextlib.closing(side))

        for way in work.ways:
            sides[way] = start("sestet", name, way)
            if release:
                sides[_RELEASE + way] = start("sestet", name, way, path=release)
        sides |= {x: start(x, name) for x in others if x in work.window}
        found = [{k: x.run_round() for k, x in sides.items()} for _ in range(rounds)]
    return {k: _median([x.warmup | r[k] for r in found]) for k, x in sides.items()}


def _median(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    """One side's middle round, with the rate of every round."""
    rounds = [{key: round(x, 1) for key, x in own.items()} for own in rounds]
    rates = [figures["rate"] for figures in rounds]
    return rounds[rates.index(statistics.median_low(rates))] | {"rounds": rates}


def summary() -> str:
    """The stored results, as the docs show them."""
    results, rows = records.load("speed"), []
    for name, work in WORKLOADS.items():
        sides = results.get(name, {})
        for way in filter(sides.get, work.ways):
            rate, rounds = sides[way]["rate"], sides[way]["rounds"]
            spread = f" ({min(rounds):,.0f} to {max(rounds):,.0f})"
            own = f"{rate:,.0f}" + spread * (len(rounds) > 1)
            others = [
                f"{sides[x]['rate']:,.0f} ({rate / sides[x]['rate']:.3g}x)"
                if x in sides
                else "-"
                for x in (_RELEASE + way, *_OTHERS)
            ]
            rows.append([f"{work.title}, {way}", own, *others])
    titles = [results.get("release", "Release"), *map(peers.TITLES.get, _OTHERS)]
    return records.table(["Work", "Sestet (range)", *titles], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=_OTHERS, default=_OTHERS)
    parser.add_argument("--release", help="an earlier Sestet: a checkout, or a git ref")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(WORKLOADS):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    release = arguments.release and peers.release(arguments.release)
    for name in arguments.rows or WORKLOADS:
        result = _measure(name, arguments.rounds, arguments.peers, release)
        print(name, json.dumps(result), flush=True)
        records.store("speed", name, result)
    if release:
        project = tomllib.loads((release / "sestet" / "pyproject.toml").read_text())
        records.store("speed", "release", project["project"]["version"])
    records.store("speed", "peers", peers.versions(_OTHERS))
    print(summary())


if __name__ == "__main__":
    main()
