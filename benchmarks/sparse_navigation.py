"""HIDIO against SAC on the sparse navigation task, each with its preset.

    python -m benchmarks.sparse_navigation [CURVE]...

Every run's success rates go to benchmarks/results, and the picture to docs/images.
Naming some of the curves measures only those again.
"""

import argparse

import gin
import numpy as np
from matplotlib.figure import Figure

from benchmarks import records
from sestet.training import experiment

NAME = "sparse_navigation"
TASK = "SparseNavigation-v0"
CURVES = {
    "hidio": ("HIDIO", "hidio", ()),
    "sac": ("SAC, repeat prior", "sac", ()),
    "plain_sac": (
        "SAC, no prior",
        "sac",
        ("SAC.prior = None", "EntropySettings.continuous_target = -1.0"),
    ),
}
SEEDS = range(5)
EVALUATE_EVERY = 4_000
EPISODES = 100


def curve(agent: str, bindings: tuple[str, ...], seed: int) -> list[float]:
    """The greedy policy's success rate at each evaluation of one run."""
    gin.clear_config()
    overrides = {
        "Run.seed": seed,
        "Trainer.eval_every": EVALUATE_EVERY,
        "Trainer.eval_episodes": EPISODES,
        "Trainer.progress": False,
    }
    experiment.configure(agent, TASK, None, (), bindings, overrides)
    trainer, steps = experiment.make_trainer(agent, TASK, None)
    lines: list[dict[str, float]] = []
    trainer.callbacks = [lines.append]
    trainer.run(steps)
    return [line["eval_return"] for line in lines if "eval_return" in line]


def plot(curves: dict[str, np.ndarray]) -> None:
    figure = Figure(figsize=(7.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, (label, rates) in enumerate(curves.items()):
        steps = EVALUATE_EVERY * np.arange(1, rates.shape[1] + 1)
        colour = f"C{index}"
        axes.plot(steps, rates.T, color=colour, alpha=0.3, linewidth=0.8)
        axes.plot(steps, rates.mean(0), color=colour, linewidth=2.5, label=label)
    axes.set(xlabel="Environment steps", ylabel="Greedy success rate", xlim=0)
    axes.set_title(f"{TASK}: {len(SEEDS)} seeds and their mean")
    figure.legend(loc="outside right center", frameon=False)
    records.IMAGES.mkdir(exist_ok=True)
    figure.savefig(records.IMAGES / f"{NAME}.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", nargs="*", help=", ".join(CURVES))
    chosen = parser.parse_args().curves or CURVES
    if not set(chosen) <= set(CURVES):
        parser.error(f"choose from {', '.join(CURVES)}")
    curves, rows = {}, []
    for key, (label, agent, bindings) in CURVES.items():
        if key in chosen or key not in records.load(NAME):
            runs = [curve(agent, bindings, seed) for seed in SEEDS]
            result = {"eval_every": EVALUATE_EVERY, "success_by_seed": runs}
            records.store(NAME, key, result)
        rates = curves[label] = np.array(records.load(NAME)[key]["success_by_seed"])
        finals = ", ".join(f"{rate:.2f}" for rate in rates[:, -1])
        rows.append(
            [label, f"{rates[:, -1].mean():.2f}", finals, f"{rates.mean():.2f}"]
        )
    plot(curves)
    print(records.table(["Agent", "At the end", "By seed", "Mean over the run"], rows))


if __name__ == "__main__":
    main()
