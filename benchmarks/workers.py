"""What an all-reduce costs, and how fast and how well two workers train.

    python -m benchmarks.workers [--quick]

It writes results/workers.json, and prints the tables of docs/workers.md. `--quick`
only tries the script out: it takes few steps and stores nothing.
"""

import argparse
import contextlib
import json
import os
import pathlib
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks import records
from sestet.cli import log_filter

_SESTET = (sys.executable, "-P", "-m", "sestet.cli")
SIZES = (100, 10_000, 100_000, 1_000_000, 4_000_000)
TASKS = (("ppo", "CartPole-v1", 100_000), ("sac", "Pendulum-v1", 20_000))

# PPO on in-graph CartPole: each worker's environments, and the rows of its minibatches.
LOADS = ((8, 256),)


def loopback_configs(count: int) -> list[str]:
    """The TF_CONFIG of each of `count` workers on this machine, with free ports."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for held in sockets:
            held.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in sockets]}
    return [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        for index in range(count)
    ]


def time_all_reduces(repeats: int) -> dict[int, float]:
    """In a worker: the median seconds for each size, in a graph loop as in training."""
    log_filter.quieten()
    with log_filter.held_back():
        import tensorflow as tf

        from sestet.training.distribution import cluster, workers
    log_filter.quieten_loggers()

    reducer = workers.StrategyReducer(cluster.join())

    @tf.function(autograph=False)
    def reduce(message: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(
            lambda i, _: i < count, lambda i, x: (i + 1, reducer.mean(x)), (0, message)
        )[1]

    seconds = {}
    for size in SIZES:
        message, count, times = tf.ones([size]), 50 if size <= 100_000 else 5, []
        for _ in range(1 + repeats):
            began = time.perf_counter()
            reduce(message, tf.constant(count)).numpy()
            times.append((time.perf_counter() - began) / count)
        seconds[size] = statistics.median(times[1:])
    return seconds


def measure(repeats: int) -> dict[int, float]:
    """Runs `time_all_reduces` on two workers over loopback."""
    command = [sys.executable, "-m", "benchmarks.workers", f"--as_worker={repeats}"]
    with contextlib.ExitStack() as stack:
        processes = []
        for config in loopback_configs(2):
            process = subprocess.Popen(
                command,
                cwd=records.ROOT,
                env=os.environ | {"TF_CONFIG": config},
                stdout=subprocess.PIPE,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=900)[0] for process in processes]
    return {int(size): seconds for size, seconds in json.loads(outputs[0]).items()}


def fit(seconds: dict[int, float]) -> tuple[float, float]:
    """The seconds for a hop and for a byte. A ring of two sends its bytes in 2 hops."""
    small, large = min(seconds), max(seconds)
    per_byte = max(seconds[large] - seconds[small], 0) / (4 * (large - small))
    return seconds[small] / 2, per_byte


def rate(workers: int, num_envs: int, minibatch_size: int) -> float:
    """The median steps a second, with one core for each worker."""
    stride = 128 * num_envs * workers
    period = stride * max(128 // num_envs, 1)
    settings = f"PPO.minibatch_size={minibatch_size}", "Trainer.eval_every=0"
    with tempfile.TemporaryDirectory() as run_dir:
        command = ["taskset", "-c", f"0-{workers - 1}", *_SESTET, "train", "ppo"]
        command += ["CartPole-v1", f"--workers={workers}", f"--num_envs={num_envs}"]
        command += [f"--steps={6 * period}", f"--run_dir={run_dir}"]
        for setting in (*settings, f"Trainer.log_every={period}"):
            command.append(f"--gin_param={setting}")
        records.output("env", "TF_NUM_INTRAOP_THREADS=1", *command)
        lines = pathlib.Path(run_dir, "metrics.jsonl").read_text().splitlines()
    return statistics.median(json.loads(x)["steps_per_second"] for x in lines[1:])


def train(agent: str, env: str, steps: int, episodes: int) -> dict[str, Any]:
    """Trains with two workers and scores the run, both by the command."""
    with tempfile.TemporaryDirectory() as run_dir:
        flags = [f"--steps={steps}", "--workers=2", f"--run_dir={run_dir}"]
        subprocess.run(
            [*_SESTET, "train", agent, env, *flags], check=True, stdout=sys.stderr
        )
        score = subprocess.check_output(
            [*_SESTET, "eval", run_dir, "--json", f"--episodes={episodes}"]
        )
    return json.loads(score) | {"steps": steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--as_worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_worker:
        print(json.dumps(time_all_reduces(options.as_worker)))
        return
    store = (lambda *_: None) if options.quick else records.store

    seconds = measure(1 if options.quick else 7)
    per_hop, per_byte = fit(seconds)
    costs = {"seconds_by_floats": seconds, "per_hop": per_hop, "per_byte": per_byte}
    store("workers", "all_reduce", costs)
    print(f"h = {1e3 * per_hop:.2f} ms, c = {1e9 * per_byte:.2f} ns\n")
    rows = [[f"{size:,}", f"{1e3 * x:.1f} ms"] for size, x in seconds.items()]
    print(records.table(["Floats", "Two workers"], rows), end="\n\n", flush=True)

    rows = []
    for load in LOADS:
        count = 1 if options.quick else 3
        rounds = [(rate(1, *load), rate(2, *load)) for _ in range(count)]
        store("workers", f"rates/{load[0]}", rounds)
        one, two = map(statistics.median, zip(*rounds, strict=True))
        rows.append([*load, f"{one:,.0f}", f"{two:,.0f} ({two / one:.2f}x)"])
    header = ["Environments", "Minibatch", "One worker", "Two workers"]
    print(records.table(header, rows), end="\n\n", flush=True)

    rows = []
    for agent, env, steps in TASKS:
        steps, episodes = (steps // 15, 5) if options.quick else (steps, 100)
        result = train(agent, env, steps, episodes)
        store("workers", f"{agent}/{env}", result)
        score = f"{result['mean_return']:.1f}"
        rows.append([agent.upper(), env, f"{steps:,}", score])
    header = ["Agent", "Environment", "Steps", "Return"]
    print(records.table(header, rows))


if __name__ == "__main__":
    main()
