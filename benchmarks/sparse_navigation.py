"""HIDIO against SAC on the sparse navigation task, each with its preset.

    python -m benchmarks.sparse_navigation

Every run's success rates go to benchmarks/results, and the curves to docs/images.
"""

import argparse

import gin
import numpy as np
from matplotlib.figure import Figure

from benchmarks import records
from sestet.training import experiment

NAME = "sparse_navigation"
TASK = "SparseNavigation-v0"
AGENTS = ("hidio", "sac")
SEEDS = range(5)
EVALUATE_EVERY = 4_000
EPISODES = 100


def curve(agent: str, seed: int) -> list[float]:
    """The greedy policy's success rate at each evaluation of one run."""
    gin.clear_config()
    overrides = {
        "Run.seed": seed,
        "Trainer.evaluate_every": EVALUATE_EVERY,
        "Trainer.eval_episodes": EPISODES,
        "Trainer.progress": False,
    }
    experiment.configure(agent, TASK, None, overrides=overrides)
    trainer, steps = experiment.make_trainer(agent, TASK, None)
    lines: list[dict[str, float]] = []
    trainer.callbacks = [lines.append]
    trainer.run(steps)
    return [line["eval_return"] for line in lines if "eval_return" in line]


def plot(curves: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, (agent, rates) in enumerate(curves.items()):
        steps = EVALUATE_EVERY * np.arange(1, rates.shape[1] + 1)
        colour = f"C{index}"
        axes.plot(steps, rates.T, color=colour, alpha=0.3, linewidth=0.8)
        axes.plot(
            steps, rates.mean(0), color=colour, linewidth=2.5, label=agent.upper()
        )
    axes.set(xlabel="Environment steps", ylabel="Greedy success rate", xlim=0)
    axes.set_title(f"{TASK}: {len(SEEDS)} seeds and their mean")
    figure.legend(loc="outside right center", frameon=False)
    records.IMAGES.mkdir(exist_ok=True)
    figure.savefig(records.IMAGES / f"{NAME}.png", dpi=110)


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    curves, rows = {}, []
    for agent in AGENTS:
        rates = curves[agent] = np.array([curve(agent, seed) for seed in SEEDS])
        result = {"evaluate_every": EVALUATE_EVERY, "success_by_seed": rates.tolist()}
        records.store(NAME, agent, result)
        finals = ", ".join(f"{rate:.2f}" for rate in rates[:, -1])
        rows.append(
            [agent.upper(), f"{rates[:, -1].mean():.2f}", finals, f"{rates.mean():.2f}"]
        )
    plot(curves)
    print(records.table(["Agent", "At the end", "By seed", "Mean over the run"], rows))


if __name__ == "__main__":
    main()
