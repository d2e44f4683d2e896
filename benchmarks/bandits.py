"""The bandits' regret and speed beside two peers, and their decisions from logs.

python -m benchmarks.bandits [linear] [linear_peers] [wheel] [table] [price]
python -m benchmarks.bandits hillstrom --path hillstrom.csv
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
import numpy as np

from benchmarks import peers, records

Columns = dict[str, np.ndarray]

_ROUNDS = 20_000
_SEEDS = range(2000, 2003)  # No tuning may use these.


def _regrets(name: str, kinds: tuple[str, ...]) -> dict[str, list[float]]:
    from sestet import agents, envs, training  # Or `table` would count their memory.

    found: dict[str, list[float]] = {}
    for kind in kinds:
        for seed in _SEEDS:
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
    return _regrets("LinearBandit-v0", ("LinUCB", "LinearThompson"))


def linear_peers() -> dict[str, list[float]]:
    found: dict[str, list[float]] = {}
    for seed in range(len(_SEEDS)):
        for setting, regret in peers.ask("bandits", "regret", seed).items():
            found.setdefault(setting, []).append(round(regret, 1))
    return found


def wheel() -> dict[str, list[float]]:
    return _regrets("WheelBandit-v0", ("LinUCB", "NeuralLinear"))


def _greedy(kind: str, logs: Columns, test: Columns, **roles: str) -> np.ndarray:
    """What a bandit that has learned `logs` chooses for each row of `test`."""
    from sestet import agents, training, utils
    from sestet.data.logged.schema import schema_of

    def load(columns: Columns, like: Any = None) -> tuple[Any, Any]:
        with tempfile.TemporaryDirectory() as folder:
            duckdb.sql("FROM columns").write_parquet(path := f"{folder}/logs.parquet")
            data = training.load_data(training.Table(path, **roles), like)
        return data, data.contents.store.read(0, data.rows).steps

    data, steps = load(logs)
    agent = getattr(agents, kind)(data.observation_spec, data.action_spec)
    if isinstance(agent, agents.LinearBanditAgent):  # Its batches make no difference.
        agent.update(utils.nests.index(steps, None), {}, 0)
    else:
        training.Trainer(agent, data, progress=False).run(data.rows)
    chosen = agent.serve(load(test, data)[1].observation, {}, 0)[0].numpy()
    labels = schema_of(data.action_spec).action.labels
    return chosen if labels is None else np.array(labels)[chosen]


def price() -> dict[str, list[float]]:
    """The share of the best revenue, after 20,000 prices drawn evenly from 10 to 50.

    A customer buys with a probability that falls logistically in the price. Its middle
    depends on the first of three normal features.
    """

    def revenue(prices: Any, seen: Columns) -> np.ndarray:
        return prices / (1 + np.exp((prices - 25 - 7 * seen["x0"]) / 4))

    found: dict[str, list[float]] = {}
    for seed in _SEEDS:
        rng = np.random.default_rng(seed)
        logs, seen = (
            {f"x{i}": rng.normal(size=20_000) for i in range(3)} for _ in "ab"
        )
        logs["action"] = prices = rng.uniform(10, 50, 20_000)
        logs["reward"] = prices * (rng.random(20_000) * prices < revenue(prices, logs))
        constants = revenue(np.linspace(10, 50, 201)[:, None], seen)
        earned = {"best constant": constants.mean(1).max()}
        for kind in ("LinUCB", "NeuralLinear"):
            chosen = _greedy(kind, logs, logs | seen)
            earned[kind] = revenue(chosen, seen).mean()
        for name, mean in earned.items():
            share = float(mean / constants.max(0).mean())
            found.setdefault(name, []).append(round(share, 4))
    return found


def hillstrom(path: str) -> dict[str, list[float]]:
    """The mean spend on one half of the MineThatData e-mail test, over 20 splits.

    Each e-mail had a probability of a third, which makes these estimates unbiased.
    """
    whole = duckdb.read_csv(path).select("* EXCLUDE (visit, conversion)").fetchnumpy()
    found: dict[str, list[float]] = {}
    for seed in range(20):
        halves = np.split(np.random.default_rng(seed).permutation(64_000), 2)
        logs, test = ({k: x[rows] for k, x in whole.items()} for rows in halves)
        means = {
            x: logs["spend"][logs["segment"] == x].mean() for x in set(logs["segment"])
        }
        chosen = _greedy("LinUCB", logs, test, action="segment", reward="spend")
        for name, action in (
            ("LinUCB", chosen),
            ("best constant", max(means, key=means.__getitem__)),
        ):
            value = 3 * np.mean(test["spend"] * (test["segment"] == action))
            found.setdefault(name, []).append(round(float(value), 4))
    return found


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
    usual = ["table", "linear", "linear_peers", "wheel", "price"]
    parser.add_argument("parts", nargs="*", default=usual)
    parser.add_argument("--path", help="Hillstrom's table, as a CSV file")
    options = parser.parse_args()
    if "hillstrom" in options.parts and not options.path:
        parser.error("hillstrom needs --path")
    for name in options.parts:
        found = hillstrom(options.path) if name == "hillstrom" else globals()[name]()
        records.store("bandits", name, found)
        for key, x in found.items():
            print(name, key, x, f"{statistics.mean(x):.4g}" if name != "table" else "")


if __name__ == "__main__":
    main()
