"""Trains every row of the score table over its seeds, and scores the exports.

    python -m benchmarks.scores [PATTERN]... [--jobs N]

Patterns such as 'ppo/*' or '*/Pendulum-v1' choose rows. Stop it at any time: the
same command goes on from the checkpoints in benchmarks/.runs. A row starts afresh when
its settings have changed; after a change to the code, delete its folder there.
"""

import argparse
import fnmatch
import pathlib
import shutil
from typing import Any, NamedTuple

import numpy as np

from benchmarks import records
from sestet.cli import startup

with startup.importing_tensorflow() as _IS_FIRST:  # As the command line does.
    from benchmarks import scoring
    from sestet import experiments
    from sestet.experiments import intervals, process_pool
    from sestet.training import experiment
    from sestet.training.reports import plotting
    from sestet.utils.processes import child

_CLASSIC = ("CartPole", "Acrobot", "MountainCar", "Pendulum")
_HARD = ("HalfCheetah", "Walker", "MinAtar")
_EPISODES = 100


class Row(NamedTuple):
    """An agent with its preset, what it should score, and any changes to the preset.

    `count` is the number of seeds: five where a run takes under two minutes, three
    under twenty, and otherwise one. Rows that are prone to end in a dip have ten.
    After changing a preset because of its score, move `first_seed` to unused seeds.
    """

    agent: str
    env: str
    target: float | None
    count: int = 5
    variant: str = ""
    bindings: tuple[str, ...] = ()
    metric: str = "return"
    first_seed: int = 2000  # Presets are tuned on lower seeds.

    @property
    def name(self) -> str:
        return f"{self.agent}{self.variant and '-' + self.variant}/{self.env}"

    @property
    def is_classic(self) -> bool:
        return self.env.startswith(_CLASSIC) or self.env == _HIDDEN

    @property
    def seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.count)

    @property
    def folder(self) -> pathlib.Path:
        return records.RUNS / self.name.replace("/", "_").replace(":", "_")


_HIDDEN = "benchmarks.hidden_velocities:HiddenVelocities"
_TITLES = {_HIDDEN: "CartPole, velocities hidden"}
_PLAIN = ("ReplaySettings.hindsight = None",)
_MEMORY = (
    "Run.preset = False",
    "Run.steps = 150_000",
    "Run.num_envs = 32",
    "PPO.rollout_length = 32",
    "PPO.epochs = 4",
    "PPO.learning_rate = @learning_rate/LinearSchedule()",
    "learning_rate/LinearSchedule.start = 2e-3",
    "learning_rate/LinearSchedule.end = 2e-5",
    "learning_rate/LinearSchedule.steps = 150_000",
)
_PENALTY = ("PPO.ratio_clipping = None", "PPO.kl_target = 0.01", "PPO.epochs = 10")
_LAG = ("IMPALA.publish_period = 8", "learning_rate/LinearSchedule.start = 5e-4")

_DEFAULTS = {
    ("ppo", 1_000_000): {
        "CartPole-v1": 475,
        "Acrobot-v1": -95,
        "Pendulum-v1": -200,
        "LunarLander-v3": 200,
    },
    ("pqn", 1_000_000): {"CartPole-v1": 475, "Acrobot-v1": -95},
    ("dqn", 200_000): {"CartPole-v1": 475, "Acrobot-v1": -95},
    ("sac", 100_000): {"CartPole-v1": 475, "Pendulum-v1": -180},
}
# No preset names a task by this longer id, so it gets that of its kind.
_UNNAMED = "gymnasium:"
_SEEDS: dict[tuple[str, str], dict[str, Any]] = {
    ("dqn", "CartPole-v1"): {"first_seed": 2200},
    ("dqn", "Acrobot-v1"): {"first_seed": 2200},
    ("sac", "CartPole-v1"): {"count": 10},
    ("sac", "Pendulum-v1"): {"count": 3},
}

ROWS = [
    Row("ppo", "CartPole-v1", 490),
    Row("ppo", "Acrobot-v1", -85),
    Row("ppo", "MountainCar-v0", -115),
    Row("ppo", "Pendulum-v1", -180),
    Row("ppo", "LunarLander-v3", 240),
    Row("ppo", "Hopper-v5", 2400, count=3),
    *(Row(agent, "CartPole-v1", 475) for agent in ("a2c", "impala", "vmpo")),
    *(Row(agent, "Acrobot-v1", -95) for agent in ("a2c", "impala", "vmpo")),
    Row("vmpo", "Pendulum-v1", -200),
    Row("dqn", "CartPole-v1", 475, count=10),
    Row("c51", "CartPole-v1", 475),
    *(Row(agent, "Acrobot-v1", -90) for agent in ("dqn", "c51")),
    Row("sac", "Pendulum-v1", -170),
    Row("td3", "Pendulum-v1", -170),
    Row("sac", "CartPole-v1", 475),
    Row("mpo", "CartPole-v1", 475),
    Row("sac", "LunarLanderContinuous-v3", 240, count=3),
    Row("mpo", "Pendulum-v1", -180),
    Row("sarsa", "Pendulum-v1", -200, count=10, first_seed=2100),
    Row("hidio", "MountainCarContinuous-v0", 85),
    Row("tqc", "Pendulum-v1", -170),
    Row("crossq", "Pendulum-v1", -180),
    Row("qrdqn", "Acrobot-v1", -90),
    Row("qrdqn", "MountainCar-v0", -115),
    Row("pqn", "CartPole-v1", 475),
    Row("pqn", "Acrobot-v1", -90),
    Row("sac", "MountainCarContinuous-v0", 90),
    Row("dqn", "BitFlip-v0", 95, metric="success"),
    Row("dqn", "BitFlip-v0", None, 5, "no-hindsight", _PLAIN, metric="success"),
    Row("tqc", "FetchReach-v4", 95, metric="success"),
    Row("ppo", "DeepSea-v0", 0.8),
    Row("ppo", "DeepSea-v0", None, 5, "no-bonus", ("Trainer.bonus = None",)),
    *(
        Row(
            agent,
            _UNNAMED + env,
            target,
            variant="defaults",
            bindings=(f"Run.steps = {steps}",),
            **_SEEDS.get((agent, env), {}),
        )
        for (agent, steps), targets in _DEFAULTS.items()
        for env, target in targets.items()
    ),
    Row("ppo", _HIDDEN, 400, 5, "recurrent", (*_MEMORY, "PPO.recurrent = True")),
    Row("ppo", _HIDDEN, None, 5, "feedforward", _MEMORY),
    Row("ppo", "CartPole-v1", 475, 5, "penalty", _PENALTY),
    Row("impala", "CartPole-v1", 475, 5, "lagging", _LAG),
    Row("ppo", "HalfCheetah-v5", 5000, count=3),
    Row("ppo", "Walker2d-v5", 3400, count=3),
    Row("crossq", "HalfCheetah-v5", 9500, count=1),
    Row("crossq", "BipedalWalker-v3", 300, count=1),
    Row("pqn", "gymnax:Breakout-MinAtar", 25, count=1),
    Row("pqn", "ALE/Pong-v5", 19, count=1),
]


def measure(row: Row, jobs: int | None) -> list[dict[str, Any]]:
    """A sweep over the row's seeds, and then the score of each export."""
    with process_pool.Pool(1, 1) as processes:
        preset = processes.call(scoring.preset_text, row.agent, row.env)
    settings, record = "\n".join([preset, *row.bindings]), row.folder / "settings.gin"
    if not record.exists() or record.read_text() != settings:
        shutil.rmtree(row.folder, ignore_errors=True)
        row.folder.mkdir(parents=True)
        record.write_text(settings)
    members = experiments.sweep(
        row.agent,
        row.env,
        run_dir=row.folder,
        seed=row.seeds.start,
        seeds=len(row.seeds),
        jobs=jobs,
        progress=False,
        gin_params=[*row.bindings, "Trainer.eval_every = 0"],
    )
    assert not any(x.error for x in members), members
    name = row.env.removeprefix(_UNNAMED)
    task = name, "auto" if ":" in name else "gym"
    with process_pool.Pool(jobs, len(members)) as processes:
        arguments = scoring.score, *task, _EPISODES, row.metric
        return list(processes.map(lambda x: processes.call(*arguments, x), members))


def summary() -> str:
    """The stored results, as the docs show them."""
    results, rows = records.load("scores"), []
    for row in ROWS:
        if runs := results.get(row.name):
            scores = [run["score"] for run in runs]
            mean, low, high = intervals.bootstrap(lambda x: np.mean(x, -1), scores)
            agent = experiment.find_agent(row.agent).__name__
            unit = "%" * (row.metric == "success")
            rows.append(
                [
                    f"{agent} {row.variant}".strip(),
                    _TITLES.get(row.env, row.env.removeprefix(_UNNAMED)),
                    f"{runs[0]['steps']:,}",
                    f"**{mean:.1f}{unit}**",
                    f"{low:.3g} to {high:.3g}" if len(scores) >= 5 else "-",
                    ", ".join(f"{x:.0f}" if abs(x) > 2 else f"{x:g}" for x in scores),
                ]
            )
    header = "Agent", "Environment", "Steps", "Score", "Interval", "By seed"
    return records.table(list(header), rows)


def draw() -> None:
    """Draws each picture of learning curves whose runs are all there."""
    shown = [row for row in ROWS if not row.variant or row.env == _HIDDEN]
    for name, rows in {
        "scores": [row for row in shown if row.is_classic],
        "hard": [row for row in shown if any(x in row.env for x in _HARD)],
        "hopper": [row for row in shown if "Hopper" in row.env],
        "pong": [row for row in shown if "Pong" in row.env],
    }.items():
        if all(row.folder.exists() for row in rows):
            plotting.plot([row.folder for row in rows], records.IMAGES / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    with child.forking(_IS_FIRST):
        for row in ROWS:
            if any(fnmatch.fnmatch(row.name, x) for x in arguments.patterns):
                runs = measure(row, arguments.jobs)
                print(row.name, [run["score"] for run in runs], flush=True)
                if row.target and np.mean([x["score"] for x in runs]) < row.target:
                    print(f"That is below {row.target}.")
                records.store("scores", row.name, runs)
    draw()
    print(summary())


if __name__ == "__main__":
    main()
