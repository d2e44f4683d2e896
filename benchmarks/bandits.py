"""The bandits' regret, and their speed on a large table, beside two peers.

python -m benchmarks.bandits [linear] [wheel] [table]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import duckdb

from benchmarks import peers, records

_ROUNDS, _SEEDS = 20_000, 3


def _regrets(name: str, kinds: tuple[str, ...]) -> dict[str, list[float]]:
    from sestet import agents, envs, training  # Or `table` would count their memory.

    found: dict[str, list[float]] = {}
    for kind in kinds:
        for seed in range(_SEEDS):
            env = envs.load(name)
            agent = getattr(agents, kind)(
                env.observation_spec, env.action_spec, seed=seed
            )
            line = training.Trainer(agent, env, eval_every=0, progress=False).run(
                _ROUNDS
            )
            found.setdefault(kind, []).append(round(line["total_regret"], 1))
    return found


def linear() -> dict[str, list[float]]:
    found = _regrets("LinearBandit-v0", ("LinUCB", "LinearThompson"))
    for seed in range(_SEEDS):
        for setting, regret in peers.ask("bandits", "regret", seed).items():
            found.setdefault(setting, []).append(round(regret, 1))
    return found


def wheel() -> dict[str, list[float]]:
    return _regrets("WheelBandit-v0", ("LinUCB", "NeuralLinear"))


def _write(rows: int, folder: str) -> None:
    """27 numbers, and one of 10 actions with its reward and propensity."""
    numbers = ", ".join(f"round(random(), 4)::FLOAT AS x{i}" for i in range(27))
    features = ", ".join(f"' {i}:', x{i}" for i in range(27))
    with duckdb.connect(config={"memory_limit": "300MB"}) as db:
        db.execute("SET enable_progress_bar = false")
        db.sql(
            "SELECT *, (random() < x0)::INT AS reward, 0.1::DOUBLE AS propensity FROM "
            f"(SELECT {numbers}, 1 + range % 10 AS action FROM range({rows}))"
        ).write_parquet(f"{folder}/logs.parquet")
        db.read_parquet(f"{folder}/logs.parquet").select(
            f"concat(action, ':', -reward, ':', propensity, ' |', {features})"
        ).write_csv(f"{folder}/logs.vw", header=False)


def table() -> dict[str, Any]:
    """The whole process of `sestet train`; Vowpal Wabbit's pass, without its start."""
    found = {}
    for rows in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            _write(rows, folder)
            command = ["-m", "sestet.cli", "train", "LinUCB", "--data", "logs.parquet"]
            began = time.perf_counter()
            process = subprocess.Popen([sys.executable, *command], cwd=folder)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            found[f"{rows:,} rows"] = {
                "seconds": round(time.perf_counter() - began, 1),
                "MiB": usage.ru_maxrss // 1024,
                "VW seconds": round(
                    peers.ask("bandits", "file", f"{folder}/logs.vw"), 1
                ),
            }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["table", "linear", "wheel"])
    for name in parser.parse_args().parts:
        records.store("bandits", name, found := globals()[name]())
        for key, x in found.items():
            print(name, key, x, round(statistics.mean(x)) if name != "table" else "")


if __name__ == "__main__":
    main()
