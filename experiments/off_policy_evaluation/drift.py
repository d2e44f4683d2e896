"""The check of whether a table's columns still look as they did in training."""

import math
from collections.abc import Mapping

import numpy as np

from sestet.data.logged.arrays import Reader
from sestet.data.logged.schema import Column, Schema
from sestet.experiments.off_policy_evaluation.results import Check
from sestet.experiments.off_policy_evaluation.wording import short

_MOST_NAMED = 8
_STANDARD_ERRORS = 4
_LARGE_SHIFT = 0.5  # A shift of the mean, in standard deviations.
_MANY_UNKNOWN, _LARGE_SHARE = 0.1, 0.25


def check(reader: Reader, values: np.ndarray, imputed: Mapping[str, int]) -> Check:
    """Compares features [N, D] with what the schema recorded of the training rows.

    A change counts if it is both large and statistically significant. Any `imputed`
    number counts too, since an export refuses such a row; `values` no longer show those
    gaps.
    """
    if reader.schema is None:
        return Check("drift", True, "Not checked: only tables record their columns.")
    columns, trained = {x.name: x for x in reader.schema.features}, _rows(reader.schema)
    changes = {
        name: f"{name!r} had no missing values, and now has them in {count:,} of the "
        "rows, which the export would refuse"
        for name, count in imputed.items()
    }
    for feature, own in zip(reader.features, values.T, strict=True):
        column = columns[feature.column]
        if column.labels is None:
            change = _of_numbers(column, feature.entry or 0, own, trained)
        else:
            change = _of_labels(column, own.astype(int), trained)
        if change:
            changes.setdefault(column.name, f"{feature.name!r} {change}")
    if not changes:
        return Check("drift", True, "The columns look as they did in training.")
    named = list(changes.values())[:_MOST_NAMED]
    if others := list(changes)[_MOST_NAMED:]:
        named.append(f"also {', '.join(map(repr, others))}")
    return Check(
        "drift",
        False,
        f"Some columns have changed since training: {'; '.join(named)}. Check their "
        "units and spelling, and train on recent logs.",
    )


def _rows(schema: Schema) -> float:
    """How many rows were trained on; infinite if the schema does not say."""
    columns = [*schema.features, schema.action]
    counts = [sum(x.counts) / math.prod(x.shape) for x in columns if x.counts]
    counts += [max(x.moments[0]) for x in columns if x.moments]
    return max(counts, default=0) or math.inf


def _rise(share: float, before: float, noise: float) -> float:
    """How much a share has risen; 0 if chance explains it."""
    spread = math.sqrt(max(share * (1 - share), before * (1 - before)))
    return share - before if share - before > noise * spread else 0.0


def _noise(rows: int, trained: float) -> float:
    """The largest shift of a mean that chance explains, in standard deviations."""
    return _STANDARD_ERRORS * math.sqrt(1 / rows + 1 / trained)


def _of_numbers(
    column: Column, entry: int, values: np.ndarray, trained: float
) -> str | None:
    mean, deviation = (
        float(np.broadcast_to(np.ravel(x), math.prod(column.shape))[entry])
        for x in (column.centre, column.scale)
    )
    present = values[~np.isnan(values)]
    missing = 1 - len(present) / len(values)
    before = 1 - column.moments[0][entry] / trained if column.moments else missing
    if _rise(missing, before, _noise(len(values), trained)) > _MANY_UNKNOWN:
        return f"is missing in {missing:.0%} of rows, and was in {before:.0%}"
    if not len(present):
        return None
    scores = np.clip((present - mean) / deviation, -10, 10)
    noise = _noise(len(present), max(trained * (1 - before), 1) if before else trained)
    if abs(scores.mean()) > max(_LARGE_SHIFT, noise):
        return f"has a mean of {short(present.mean())}, and had {short(mean)}"
    # At most a ninth of any distribution lies beyond three standard deviations.
    if _rise(float(np.mean(np.abs(scores) > 3)), 1 / 9, noise) > 0:
        now = short(present.std())
        return f"has a standard deviation of {now}, and had {short(deviation)}"
    return None


def _of_labels(column: Column, codes: np.ndarray, trained: float) -> str | None:
    labels, noise = column.labels or (), _noise(len(codes), trained)
    unseen, *shares = np.bincount(codes, minlength=len(labels) + 1) / len(codes)
    before, expected = np.array(shares), 0.0
    if column.counts:
        before = np.divide(column.counts, trained * math.prod(column.shape))
        # Good-Turing: new labels are as common as those that were seen once.
        expected = np.clip(1 - before[np.greater(column.counts, 1)].sum(), 0, 1)
    if _rise(unseen, expected, noise) > _MANY_UNKNOWN:
        return f"has labels that are new to the policy in {unseen:.0%} of rows"
    if not labels:
        return None
    most = int(np.argmax(np.abs(shares - before)))
    now, then = shares[most], before[most]
    if _rise(max(now, then), min(now, then), noise) > _LARGE_SHARE:
        return f"is {labels[most]!r} in {now:.0%} of rows, and was in {then:.0%}"
    return None
