"""Trains every row of the score table over its seeds, and scores the exports.

    python -m benchmarks.scores [PATTERN]...

Patterns such as 'ppo/*' or '*/Pendulum-v1' choose rows. Stop it at any time: the
same command goes on from the checkpoints in benchmarks/.runs. A row starts afresh when
its settings have changed; after a change to the code, delete its folder there.
"""

import argparse
import fnmatch
import json
import pathlib
import shutil
import statistics
from typing import Any, NamedTuple

import gin

from benchmarks import records
from sestet.cli import startup

with startup.importing_tensorflow():  # As the command line does.
    from sestet import envs, training
    from sestet.training.configuration import experiment, presets
    from sestet.training.loop.compilation import Mode
    from sestet.training.reports import evaluation, plotting
    from sestet.training.runs import files


class Row(NamedTuple):
    """An agent with its preset, what it should score, and any changes to the preset."""

    agent: str
    env: str
    target: float | None
    seeds: int = 3
    variant: str = ""
    bindings: tuple[str, ...] = ()
    episodes: int = 100
    metric: str = "return"

    @property
    def name(self) -> str:
        return f"{self.agent}{self.variant and '-' + self.variant}/{self.env}"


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

ROWS = [
    Row("ppo", "CartPole-v1", 490),
    Row("ppo", "Acrobot-v1", -85),
    Row("ppo", "MountainCar-v0", -115),
    Row("ppo", "Pendulum-v1", -180),
    Row("ppo", "LunarLander-v3", 240, seeds=1),
    Row("ppo", "Hopper-v5", 2400, seeds=1),
    *(Row(agent, "CartPole-v1", 475) for agent in ("a2c", "impala", "vmpo")),
    *(Row(agent, "Acrobot-v1", -95) for agent in ("a2c", "impala", "vmpo")),
    Row("vmpo", "Pendulum-v1", -200),
    *(Row(agent, "CartPole-v1", 475) for agent in ("dqn", "c51")),
    *(Row(agent, "Acrobot-v1", -90) for agent in ("dqn", "c51")),
    Row("sac", "Pendulum-v1", -170),
    Row("td3", "Pendulum-v1", -170, seeds=5),
    Row("sac", "CartPole-v1", 475),
    Row("mpo", "CartPole-v1", 475, seeds=8),
    Row("sac", "LunarLanderContinuous-v3", 240, seeds=1),
    Row("mpo", "Pendulum-v1", -180),
    Row("sarsa", "Pendulum-v1", -200),
    Row("hidio", "MountainCarContinuous-v0", 85),
    Row("tqc", "Pendulum-v1", -170, seeds=5),
    Row("crossq", "Pendulum-v1", -180, seeds=5),
    Row("qrdqn", "Acrobot-v1", -90, seeds=5),
    Row("qrdqn", "MountainCar-v0", -115, seeds=5),
    Row("pqn", "CartPole-v1", 475, seeds=5),
    Row("pqn", "Acrobot-v1", -90, seeds=5),
    Row("sac", "MountainCarContinuous-v0", 90, seeds=5),
    Row("dqn", "BitFlip-v0", 95, seeds=5, metric="success"),
    Row("dqn", "BitFlip-v0", None, 3, "no-hindsight", _PLAIN, metric="success"),
    Row("tqc", "FetchReach-v4", 95, metric="success"),
    Row("ppo", "DeepSea-v0", 0.8, seeds=5),
    Row("ppo", "DeepSea-v0", None, 5, "no-bonus", ("Trainer.bonus = None",)),
    *(
        Row(agent, _UNNAMED + env, target, 3, "defaults", (f"Run.steps = {steps}",))
        for (agent, steps), targets in _DEFAULTS.items()
        for env, target in targets.items()
    ),
    Row("ppo", _HIDDEN, 400, 3, "recurrent", (*_MEMORY, "PPO.recurrent = True")),
    Row("ppo", _HIDDEN, None, 3, "feedforward", _MEMORY),
    Row("ppo", "CartPole-v1", 475, 3, "penalty", _PENALTY),
    Row("impala", "CartPole-v1", 475, 3, "lagging", _LAG),
    Row(
        "ppo", "ALE/Pong-v5", None, 1, bindings=("Run.steps = 1_400_000",), episodes=20
    ),
]


def run_dir(row: Row, seed: int) -> pathlib.Path:
    return records.RUNS / row.name.replace("/", "_").replace(":", "_") / str(seed)


def drop_if_outdated(row: Row) -> None:
    """Deletes a row's runs, unless they were trained with its present settings."""
    if not (preset := presets.for_environment(row.agent, row.env)):
        with envs.load(row.env) as env:
            preset = presets.for_kind(row.agent, env)
    settings = "\n".join([preset.read_text() if preset else "", *row.bindings])
    record = run_dir(row, 0).with_name("settings.gin")
    if not record.exists() or record.read_text() != settings:
        shutil.rmtree(record.parent, ignore_errors=True)
        record.parent.mkdir(parents=True)
        record.write_text(settings)


def score(row: Row, seed: int) -> dict[str, Any]:
    """Trains as `sestet train` does, and evaluates as `sestet eval` does."""
    folder = run_dir(row, seed)
    gin.clear_config()
    overrides = {
        "Run.seed": seed,
        "Trainer.eval_every": 0,
        "Trainer.progress": False,
    }
    experiment.configure(row.agent, row.env, folder, (), row.bindings, overrides)
    trainer, steps = experiment.make_trainer(row.agent, row.env, folder)
    with trainer.env:
        trainer.run(steps)
    name, policy = row.env.removeprefix(_UNNAMED), training.load_policy(folder)
    backend = "gym" if row.env != _HIDDEN else "auto"
    with envs.load(name, 20, backend) as env:
        evaluator = evaluation.Evaluator(policy, env, Mode.GRAPH)
        value = evaluator(row.episodes, seed).mean_return
    if row.metric == "success":
        value = 100 * evaluator.success_rate
    figures = {"steps": steps, "score": round(value, 1 + (abs(value) < 2))}
    if kls := [x["final_kl"] for x in training.read_metrics(folder) if "final_kl" in x]:
        figures["median_kl"] = round(statistics.median(kls), 4)
    return figures


def summary() -> str:
    """The stored results, as the docs show them."""
    results, rows = records.load("scores"), []
    for row in ROWS:
        if runs := results.get(row.name):
            scores = [run["score"] for run in runs]
            mean = statistics.mean(scores)
            agent = experiment.find_agent(row.agent).__name__
            unit = "%" * (row.metric == "success")
            missed = row.target is not None and mean < row.target
            rows.append(
                [
                    f"{agent} {row.variant}".strip(),
                    _TITLES.get(row.env, row.env.removeprefix(_UNNAMED)),
                    f"{runs[0]['steps']:,}",
                    f"**{mean:.1f}{unit}**" + " (missed)" * missed,
                    f"{row.target}{unit}" if row.target else "-",
                    ", ".join(f"{x:.0f}" if abs(x) > 2 else f"{x:g}" for x in scores),
                ]
            )
    return records.table(
        ["Agent", "Environment", "Steps", "Score", "Target", "By seed"], rows
    )


def draw() -> None:
    """Draws the learning curves of the runs that are there."""
    rows = [row for row in ROWS if not row.variant or row.env == _HIDDEN]
    runs = [run_dir(row, seed) for row in rows for seed in range(row.seeds)]
    runs = [run for run in runs if run.with_suffix(".json").exists()]
    if runs:
        plotting.plot(runs, records.IMAGES / "scores.png")
    for task in ("Hopper", "Pong"):
        if own := [run for run in runs if task in run.parent.name]:
            plotting.plot(own, records.IMAGES / f"{task.lower()}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    patterns = parser.parse_args().patterns
    for row in ROWS:
        if any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns):
            drop_if_outdated(row)
            runs = []
            for seed in range(row.seeds):
                done = run_dir(row, seed).with_suffix(".json")
                if not done.exists():
                    files.write_json(done, score(row, seed))
                runs.append(json.loads(done.read_text()))
            print(row.name, [run["score"] for run in runs], flush=True)
            records.store("scores", row.name, runs)
    draw()
    print(summary())


if __name__ == "__main__":
    main()
