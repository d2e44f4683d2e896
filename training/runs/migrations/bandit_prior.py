"""Before format 3, a bandit had one fixed prior, and did not standardise its sums.

The sums carry over unchanged. The old weights stay in use until the next update, which
fits the current model to all the data.
"""

import pathlib

import numpy as np

from sestet.training.runs.migrations import encoder_version
from sestet.training.runs.migrations.steps import Record, Step, VariableFile, given

_OLD = ("gram", "moment", "count", "squares", "mean", "root", "noise_stddev")
_STATISTICS = ("count", "mean", "variance", "epsilon", "frozen")
_MOST_ONE_HOT = 64


def _record(record: Record, run_dir: pathlib.Path) -> None:
    """A linear bandit gets encoder version 3, if that gives it the same features."""
    experiment, key = record["experiment"], encoder_version.KEY
    is_linear = experiment["agent"] in ("LinUCB", "LinearThompson")
    if is_linear and not (experiment.get(key) or experiment.get("agent.encoder")):
        shapes = encoder_version.weight_shapes(run_dir)
        is_narrow = shapes.get("posterior/gram", [0])[-1] <= _MOST_ONE_HOT + 1
        has_trunk = any(name.startswith("trunk/") for name in shapes)
        experiment[key] = 3 if is_narrow and not has_trunk else 2


def _variables(file: VariableFile) -> None:
    for name in [x for x in file.values if x.split("/")[-1] == "noise_stddev"]:
        owner = name.removesuffix("noise_stddev")
        if all(owner + x in file.values for x in _OLD):
            old = [file.values.pop(owner + x).read() for x in _OLD]
            slots = getattr(file.wanted.get(f"{owner}units/own"), "shape", [1])[-1]
            new = _posterior(slots, *old)
            file.values |= {owner + key: given(x) for key, x in new.items()}
    if "rewards/mean" in file.wanted and "rewards/returns/mean" in file.values:
        _center_rewards(file)


def _posterior(
    slots: int,
    gram: np.ndarray,
    moment: np.ndarray,
    count: float,
    squares: float,
    mean: np.ndarray,
    root: np.ndarray,
    noise: float,
) -> dict[str, np.ndarray]:
    # Only the total sum of squares was stored. Each model gets the part that its mean
    # explains, and a share of the rest in proportion to its count.
    counts, size = gram[:, -1, -1], gram.shape[-1]
    least = moment[:, -1] ** 2 / np.maximum(counts, 1e-300)
    shares = least + (squares - least.sum()) * counts / max(count, 1e-300)
    wide = {
        "sums/gram": gram,
        "sums/moment": moment,
        "sums/squares": shares,
        "sums/origin": 0.0,
        "prior_variances": np.ones([2, size]),
        "rows_since_fit": count,
    }
    narrow = {
        "weights": np.stack([mean, mean], 1),
        "root": root * noise,
        "units/context": np.repeat([[0], [1]], size // slots, 1),
        "units/own": np.repeat([[0], [1]], slots, 1),
        "units/reward_mean": 0.0,
        "units/reward_stddev": 1.0,
        "noise_variance": noise**2,
    }
    return {k: np.asarray(x, np.float64) for k, x in wide.items()} | {
        k: np.asarray(x, np.float32) for k, x in narrow.items()
    }


def _center_rewards(file: VariableFile) -> None:
    """NeuralLinear's network predicted the reward divided by its root mean square."""
    values = file.values
    for name in _STATISTICS:
        values[f"rewards/{name}"] = values.pop(f"rewards/returns/{name}")
    mean, variance = (values[f"rewards/{x}"].read() for x in ("mean", "variance"))
    if variance > 0:
        for name, shift in (("output/w", 0.0), ("output/b", mean)):
            raw = values[name].read() * np.sqrt(variance + mean**2)
            values[name] = given(np.float32((raw - shift) / np.sqrt(variance)))


STEP = Step(record=_record, variables=_variables)
