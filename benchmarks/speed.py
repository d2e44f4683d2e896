"""Measures each row of the speed table beside Stable-Baselines3 and rejax.

    python -m benchmarks.speed [ROW]... [--rounds N] [--peers DIR]

Each peer is installed into its own virtual environment at first use. The sides run
in turn, each in a fresh process, and the median round counts. Leave the machine alone
meanwhile.
"""

import argparse
import json
import pathlib
import statistics
import sys
import tempfile
import time
from typing import Any

from benchmarks import records
from benchmarks.peers import python_of
from benchmarks.workloads import WORKLOADS

_VERSIONS = {"sb3": ("stable-baselines3", "torch"), "rejax": ("rejax", "jax")}


def _side(side: str, name: str, peers: pathlib.Path) -> dict[str, Any]:
    python = python_of(side, peers)
    began = time.perf_counter()
    figures = json.loads(records.output(python, "-m", f"benchmarks.sides.{side}", name))
    if name == "zoo":
        figures["seconds"] = time.perf_counter() - began
    figures = {key: round(value, 1) for key, value in figures.items()}
    for package in _VERSIONS.get(side, ()):
        ask = f"import importlib.metadata as m; print(m.version({package!r}))"
        figures[package] = records.output(python, "-c", ask)
    return figures


def _whole_process(peers: pathlib.Path) -> dict[str, Any]:
    """From starting Python to a saved policy that solves CartPole."""
    command = sys.executable, "-m", "sestet.cli"
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        records.output(*command, "train", "ppo", "CartPole-v1", "--run_dir", folder)
        seconds = round(time.perf_counter() - began, 1)
        score = json.loads(records.output(*command, "eval", folder, "--json"))[
            "mean_return"
        ]
    return {
        "sestet": {"seconds": seconds, "score": score},
        "sb3": _side("sb3", "zoo", peers),
    }


def _measure(name: str, peers: pathlib.Path) -> dict[str, Any]:
    """One round of a row: each side's figures."""
    if name == "whole_process":
        return _whole_process(peers)
    return {side: _side(side, name, peers) for side in WORKLOADS[name].window}


def _median(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    """One side's middle round, with the main figure of every round."""
    key = "rate" if "rate" in rounds[0] else "seconds"
    values = [figures[key] for figures in rounds]
    return rounds[values.index(statistics.median_low(values))] | {"rounds": values}


def summary() -> str:
    """The stored results, as the docs show them."""
    results, rows = records.load("speed"), []
    for name, work in WORKLOADS.items():
        if sides := results.get(name):
            ours = sides["sestet"]["rate"]
            others = [
                f"{sides[side]['rate']:,.0f} ({ours / sides[side]['rate']:.3g}x)"
                if side in sides
                else "-"
                for side in ("sb3", "rejax", "alone")
            ]
            compiling = f"{sides['sestet']['compile_seconds']} s"
            rounds = sides["sestet"]["rounds"]
            own = f"{ours:,.0f} ({min(rounds):,.0f} to {max(rounds):,.0f})"
            rows.append([work.title, own, *others, f"{work.target}x", compiling])
    header = [
        "Work",
        "Sestet (range)",
        "SB3",
        "rejax",
        "Environments alone",
        "Target over SB3",
        "Compile",
    ]
    text = records.table(header, rows)
    if sides := results.get("whole_process"):
        ours, theirs = sides["sestet"]["seconds"], sides["sb3"]["seconds"]
        text += f"\n\nWhole process: {ours} s, {ours / theirs:.2f} of SB3's {theirs} s."
    return text


def main() -> None:
    names = [*WORKLOADS, "whole_process"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=3)
    default = records.ROOT / "benchmarks" / ".peers"
    parser.add_argument("--peers", type=pathlib.Path, default=default)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    for name in arguments.rows or names:
        rounds = [_measure(name, arguments.peers) for _ in range(arguments.rounds)]
        result = {side: _median([r[side] for r in rounds]) for side in rounds[0]}
        print(name, json.dumps(result), flush=True)
        records.store("speed", name, result)
    print(summary())


if __name__ == "__main__":
    main()
