"""Offline agents on recordings from all stages of one run, beside d3rlpy.

    python -m benchmarks.logged [TASK]... [--agents bc iql] [--sides sestet d3rlpy]

A task is an environment's name, or "speed".
"""

import argparse
import pathlib
import shutil
import statistics
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import gin

from benchmarks import peers, records
from sestet import envs, training
from sestet.training import experiment

_STAGES = 10
_FIRST_SEED = 2000  # No tuning may use these.


class Task(NamedTuple):
    """The run that is recorded, and what learns from that."""

    teacher: str
    steps: int
    rows: int
    agents: tuple[str, ...]
    width: int = 64
    updates: int = 20_000
    seeds: int = 3
    peers: tuple[str, ...] = ()
    teacher_bindings: tuple[str, ...] = ()
    teacher_seed: int = 0  # No tuning may use its recording.


_ALL = ("bc", "iql", "cql", "td3")
_SIDES = ("sestet", "d3rlpy")
_CLUMSY = (  # Its episodes are far from the best, so that cloning them is not enough.
    "DQN.epsilon = 0.4",
    "DQN.n_step = 10",
    "DQN.discount = 0.99",
    "ReplaySettings.batch_size = 128",
)
TASKS = {
    "CartPole-v1": Task(
        "dqn", 20_000, 50_000, _ALL[:3], peers=("bc", "cql"), teacher_bindings=_CLUMSY
    ),
    "Pendulum-v1": Task("sac", 6_000, 50_000, _ALL, peers=_ALL),
    "Hopper-v5": Task(
        "ppo", 300_000, 300_000, _ALL[:2], 256, 30_000, 1, ("iql",), teacher_seed=2000
    ),
}


def _trainer(agent: str, env: str | None, *bindings: str) -> training.Trainer:
    gin.clear_config()
    quiet = ("Trainer.eval_every = 0", "Trainer.progress = False")
    experiment.configure(agent, env, None, (), (*quiet, *bindings))
    return experiment.make_trainer(agent, env, None)[0]


def recordings(name: str, seed: int = 0) -> pathlib.Path:
    """As many sampled steps from the start of each tenth of the teacher's run."""
    task, folder = TASKS[name], records.RUNS / "logged" / f"{name}-{seed}"
    if not (folder / str(_STAGES - 1)).exists():
        shutil.rmtree(folder, ignore_errors=True)
        bindings = f"Run.seed = {seed}", *task.teacher_bindings
        trainer = _trainer(task.teacher, name, *bindings)
        with experiment.closing(trainer), envs.load(name, 5) as env:
            for stage in range(_STAGES):
                if stage:
                    trainer.run(task.steps * stage // _STAGES)
                options = {"steps": task.rows // _STAGES, "sample": True, "seed": stage}
                training.record(trainer.agent, env, folder / str(stage), **options)
    return folder


def learner(agent: str, data: pathlib.Path, width: int, *bindings: str) -> Any:
    sizes = f"{agent.upper()}.hidden_sizes = ({width}, {width})"
    source = f"Run.data = {str(data)!r}"
    return _trainer(agent, None, source, sizes, "Trainer.held_out = 0", *bindings)


def score(agent: str, name: str, data: pathlib.Path, *bindings: str) -> float:
    task = TASKS[name]
    trainer = learner(agent, data, task.width, f"Run.steps = {task.updates}", *bindings)
    trainer.run(task.updates)
    with envs.load(name, 20, "gym") as env:
        return round(training.evaluate(trainer.agent, env, 100).mean_return, 1)


def measure(name: str, agents: Container[str], sides: Container[str]) -> Iterator[Any]:
    """Each result as it comes: its key, and its value."""
    task = TASKS[name]
    data = recordings(name, task.teacher_seed)
    logs = training.load_data(data)
    rewards = logs.contents.store.read(0, logs.rows).steps.reward
    yield "data", round(float(rewards.sum()) / logs.episodes, 1)
    seeds = range(_FIRST_SEED, _FIRST_SEED + task.seeds)
    for agent in task.agents:
        if agent in agents and "sestet" in sides:
            yield agent, [score(agent, name, data, f"Run.seed = {x}") for x in seeds]
    for agent in task.peers:
        if agent in agents and "d3rlpy" in sides:
            sizes = task.width, task.updates
            theirs = peers.ask("d3rlpy", agent, name, data, *sizes, _FIRST_SEED, 1)
            yield f"d3rlpy {agent}", round(theirs["score"], 1)


def speed() -> dict[str, Any]:
    """IQL's updates a second. d3rlpy gets the better of one and two threads."""
    data, ours, theirs = recordings("Pendulum-v1"), [], []
    trainer = learner("iql", data, 256, "Trainer.log_every = 1000")
    trainer.run(1000)
    for number in range(3):
        ours.append(trainer.run(1000 * (number + 2))["steps_per_second"])
        both = [peers.ask("d3rlpy", "iql", "-", data, 256, 400, 0, x) for x in (1, 2)]
        theirs.append(round(max(x["rate"] for x in both), 1))
    return {"sestet": ours, "d3rlpy": theirs, "version": both[0]["version"]}


def summary() -> str:
    results, rows = records.load("logged"), []
    for name, task in TASKS.items():
        for agent in task.agents if name in results else ():
            found, title = results[name], {"td3": "TD3+BC"}.get(agent, agent.upper())
            mean = f"**{statistics.mean(found[agent]):.1f}**"
            seeds = ", ".join(f"{x:.0f}" for x in found[agent])
            peer = found.get(f"d3rlpy {agent}", "-")
            rows.append([name, found["data"], title, mean, seeds, peer])
    header = ["Environment", "Logged return", "Agent", "Score", "By seed", "d3rlpy"]
    return f"{records.table(header, rows)}\n{results.get('speed', '')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=[*TASKS, "speed"])
    parser.add_argument("--agents", nargs="+", choices=_ALL, default=_ALL)
    parser.add_argument("--sides", nargs="+", choices=_SIDES, default=_SIDES)
    given = parser.parse_args()
    for name in given.tasks:
        if name == "speed":
            records.store("logged", name, speed())
            continue
        for key, value in measure(name, given.agents, given.sides):
            earlier = records.load("logged").get(name, {})
            records.store("logged", name, earlier | {key: value})
    print(summary())


if __name__ == "__main__":
    main()
