"""How time and memory grow with ten times the environments, replay size and steps.

    python -m benchmarks.scaling

Each case trains on in-graph CartPole in a fresh process, with logs on. The cases run in
turn, and the median of three rounds counts.
"""

import json
import resource
import sys
import tempfile
import time
from typing import Any

from benchmarks import records

_PPO = {"agent": "PPO", "num_envs": 8, "steps": 300_000}
_DQN = {
    "agent": "DQN",
    "num_envs": 8,
    "steps": 100_000,
    "capacity": 10_000,
    "exponent": 0.0,
}
_PRIORITISED = _DQN | {"exponent": 0.6}
CASES: dict[str, dict[str, Any]] = {
    "PPO, 8 environments, 300k steps": _PPO,
    "PPO, 80 environments": _PPO | {"num_envs": 80},
    "PPO, 3M steps": _PPO | {"steps": 3_000_000},
    "DQN, buffer of 10k, 100k steps": _DQN,
    "DQN, 1M steps": _DQN | {"steps": 1_000_000},
    "DQN, buffer of 100k": _DQN | {"capacity": 100_000},
    "DQN, buffer of 1M, 1M steps": _DQN | {"capacity": 1_000_000, "steps": 1_000_000},
    "Prioritised DQN, buffer of 10k": _PRIORITISED,
    "Prioritised DQN, buffer of 1M, 1M steps": _PRIORITISED
    | {"capacity": 1_000_000, "steps": 1_000_000},
}


def measure(case: dict[str, Any]) -> dict[str, float]:
    """The rate over the run's second half, and the process's peak memory."""
    import tensorflow as tf

    from sestet import agents, envs, training

    tf.config.threading.set_intra_op_parallelism_threads(1)  # As the command does.
    env = envs.load("CartPole-v1", case["num_envs"])
    settings: dict[str, Any] = {"epochs": 4, "minibatch_size": 32 * env.num_envs}
    if case["agent"] == "DQN":
        replay = agents.ReplaySettings(
            capacity=case["capacity"],
            steps_per_update=32,
            priority_exponent=case["exponent"],
        )
        settings = {"hidden_sizes": (64, 64), "replay": replay}
    agent = getattr(agents, case["agent"])(
        env.observation_spec, env.action_spec, **settings
    )
    clock: list[tuple[float, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        training.Trainer(
            agent,
            env,
            folder,
            log_every=10_000,
            eval_every=0,
            progress=False,
            callbacks=[lambda line: clock.append((line["step"], time.perf_counter()))],
        ).run(case["steps"])
    (first_step, began), (last_step, ended) = clock[len(clock) // 2], clock[-1]
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return {
        "rate": round((last_step - first_step) / (ended - began)),
        "peak_mib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit),
    }


def summary() -> str:
    """The stored results, as the docs show them."""
    results = records.load("scaling")
    rows = [
        [name, "{1:,} ({0:,} to {2:,})".format(*r["rounds"]), f"{r['peak_mib']:,}"]
        for name in CASES
        if (r := results.get(name))
    ]
    return records.table(["Case", "Steps a second (range)", "Peak memory, MiB"], rows)


def main() -> None:
    command = sys.executable, "-m", "benchmarks.scaling"
    rounds = [
        {name: json.loads(records.output(*command, name)) for name in CASES}
        for _ in range(3)
    ]
    for name in CASES:
        runs = sorted((x[name] for x in rounds), key=lambda run: run["rate"])
        records.store("scaling", name, runs[1] | {"rounds": [x["rate"] for x in runs]})
    print(summary())


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(CASES[sys.argv[1]])))
    else:
        main()
