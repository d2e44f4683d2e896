"""The check of whether a table's columns still look as they did in training."""

import math

import numpy as np

from sestet.data.logged.arrays import Reader
from sestet.data.logged.schema import Column
from sestet.experiments.off_policy_evaluation.results import Check
from sestet.experiments.off_policy_evaluation.wording import short

_MOST_NAMED = 8


def check(reader: Reader, values: np.ndarray) -> Check:
    """Compares features [N, D] with what the schema recorded of the training rows.

    A change counts if it is both large and beyond chance.
    """
    if reader.schema is None:
        return Check("drift", True, "Not checked: only tables record their columns.")
    columns, changes = {x.name: x for x in reader.schema.features}, {}
    for feature, own in zip(reader.features, values.T, strict=True):
        column = columns[feature.column]
        if column.labels is None:
            change = _of_numbers(column, feature.entry or 0, own)
        else:
            change = _of_labels(column, own.astype(int))
        if change:
            changes.setdefault(column.name, f"{feature.name!r} {change}")
    if not changes:
        return Check("drift", True, "The columns look as they did in training.")
    named = list(changes.values())[:_MOST_NAMED]
    named += [f"so did {x!r}" for x in list(changes)[_MOST_NAMED:]]
    return Check(
        "drift",
        False,
        f"Some columns have changed since training: {'; '.join(named)}. Check their "
        "units and spelling, and train on recent logs.",
    )


def _has_risen(share: float, before: float, rows: int, by: float) -> bool:
    noise = math.sqrt(max(share * (1 - share), before * (1 - before)) / rows)
    return share - before > max(by, 4 * noise)


def _of_numbers(column: Column, entry: int, values: np.ndarray) -> str | None:
    size = math.prod(column.shape)
    mean, deviation = (
        float(np.broadcast_to(np.ravel(x), size)[entry])
        for x in (column.centre, column.scale)
    )
    present = values[~np.isnan(values)]
    if not len(present):
        return "is always missing"
    scores = np.clip((present - mean) / deviation, -10, 10)
    if abs(scores.mean()) > max(0.5, 4 / math.sqrt(len(present))):
        return f"has a mean of {short(present.mean())}, and had {short(mean)}"
    # At most a ninth of any distribution lies beyond three standard deviations.
    if _has_risen(np.mean(np.abs(scores) > 3), 1 / 9, len(present), 0):
        now = short(present.std())
        return f"has a standard deviation of {now}, and had {short(deviation)}"
    return None


def _of_labels(column: Column, codes: np.ndarray) -> str | None:
    unseen = float(np.mean(codes == 0))
    if _has_risen(unseen, 0.0, len(codes), 0.1):
        return f"has labels that are new to the policy in {unseen:.0%} of rows"
    return None
