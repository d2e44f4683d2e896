"""Measures each row of the speed table beside the peers.

    python -m benchmarks.speed [ROW]... [--rounds N]

Each peer is installed into its own virtual environment at first use. The sides run
in turn, each in a fresh process, and the median round counts. Leave the machine alone
meanwhile.
"""

import argparse
import json
import statistics
from typing import Any

from benchmarks import peers, records
from benchmarks.workloads import WAYS, WORKLOADS

_OTHERS = ("sb3", "sbx", "rejax", "rltools", "alone")


def _measure(name: str) -> dict[str, Any]:
    """One round of a row: the figures of each of our ways, and of each other side."""
    work = WORKLOADS[name]
    ours = {way: peers.ask("sestet", name, way) for way in list(WAYS)[work.ways]}
    return ours | {x: peers.ask(x, name) for x in _OTHERS if x in work.window}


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
        for way in filter(sides.get, WAYS):
            rate, rounds = sides[way]["rate"], sides[way]["rounds"]
            spread = f" ({min(rounds):,.0f} to {max(rounds):,.0f})"
            own = f"{rate:,.0f}" + spread * (len(rounds) > 1)
            others = [
                f"{sides[x]['rate']:,.0f} ({rate / sides[x]['rate']:.3g}x)"
                if x in sides
                else "-"
                for x in _OTHERS
            ]
            rows.append([f"{work.title}, {way}", own, *others])
    return records.table(
        ["Work", "Sestet (range)", *map(peers.TITLES.get, _OTHERS)], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(WORKLOADS):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    for name in arguments.rows or WORKLOADS:
        rounds = [_measure(name) for _ in range(arguments.rounds)]
        result = {side: _median([r[side] for r in rounds]) for side in rounds[0]}
        print(name, json.dumps(result), flush=True)
        records.store("speed", name, result)
    records.store("speed", "peers", peers.versions(_OTHERS))
    print(summary())


if __name__ == "__main__":
    main()
