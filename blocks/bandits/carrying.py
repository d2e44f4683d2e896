"""Rewriting a linear bandit's sums for a table whose schema has changed.

A row's new features are a linear function of its old ones, so the sums that result are
those that the same rows would have given under the new schema.
"""

from collections.abc import Mapping

import numpy as np

from sestet.blocks.bandits.design import Design
from sestet.blocks.bandits.trunk import MOST_ONE_HOT
from sestet.utils.errors import SestetError
from sestet.utils.schema_change import SchemaChange


def sums(
    stored: Mapping[str, np.ndarray],
    design: Design,
    change: SchemaChange,
    models: np.ndarray,
    own: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """The new variables of `Sums`. Arguments: see `LinearPosterior.carry_over`."""
    slots = design.own_size
    own = np.eye(slots) if own is None else own
    gram, moment = stored["sums/gram"], stored["sums/moment"]
    context, labels = _moves(design, change, gram.shape[1] // slots)
    basis = np.kron(context, own)

    def by_model(values: np.ndarray, axis: int = 0) -> np.ndarray:
        return _moved(values, models, design.models, axis)

    found = {
        "sums/gram": by_model(basis.T @ gram @ basis),
        "sums/moment": by_model(moment @ basis),
        "sums/squares": by_model(stored["sums/squares"]),
        "sums/origin": stored["sums/origin"],
    }
    old_labels: list[tuple[int, np.ndarray]] = []
    for number, (places, start) in enumerate(labels):
        if start is None:
            names = (f"sums/label_{x}/{len(old_labels)}" for x in ("grams", "moments"))
            cross, paid = (stored[name] for name in names)
            old_labels.append((number, places))
        else:  # The label was one-hot, so its sums are slices of the dense sums.
            rows = np.s_[:, start * slots : (start + len(places)) * slots]
            cross, paid = (
                x[rows].reshape(len(x), -1, slots, *x.shape[2:]).swapaxes(0, 1)
                for x in (gram, moment)
            )
        for name, total in (("grams", own.T @ cross @ basis), ("moments", paid @ own)):
            total = _moved(by_model(total, 1), places, design.label_counts[number])
            found[f"sums/label_{name}/{number}"] = total
    # Keep the recent samples, unless a label has just changed from one-hot to an index.
    if len(old_labels) == len(labels) > 1:
        found |= {k: x for k, x in stored.items() if k.startswith("sums/recent/")}
        indices, model, features = (f"sums/recent/rows/{i}" for i in range(3))
        moved = [places[stored[indices][:, i]] for i, places in old_labels]
        found[indices] = np.stack(moved, 1).astype(np.int64)
        found[model] = np.maximum(models[stored[model]], 0).astype(np.int64)
        found[features] = (stored[features] @ own).astype(np.float32)
        found["sums/recent/weights"] = stored["sums/recent/weights"] * (
            models[stored[model]] >= 0
        )
    return found


def _moves(
    design: Design, change: SchemaChange, old_size: int
) -> tuple[np.ndarray, list[tuple[np.ndarray, int | None]]]:
    """Maps the old schema's features to the new schema's.

    Returns:
        The matrix from the old dense context to the new one, and a pair for each label
        that is now an index: the new index of each old value, and the offset of its
        old one-hot features or None.
    """
    matrix = np.zeros([old_size + design.context_size, design.context_size])
    constant = np.eye(design.context_size)[-1]
    labels: list[tuple[np.ndarray, int | None]] = []
    old = new = 0
    for column in design.columns:
        block = np.eye(column.size if column.kind == "numbers" else 0)
        if column.path == ("numbers",):
            block = change.numbers[:-1]
            constant[new : new + column.size] = change.numbers[-1]
        elif column.kind != "numbers":
            # A label that the new schema lacks counts as unseen.
            places = np.maximum(change.labels[str(column.path[-1])], 0)
            if column.kind == "one_hot":
                block = np.eye(column.size)[places]
            elif len(places) > MOST_ONE_HOT:
                labels.append((places, None))
            else:
                labels.append((places, old))
                block = np.zeros([len(places), 0])
        if old + len(block) < len(matrix):
            matrix[old : old + len(block), new : new + block.shape[1]] = block
        old, new = old + len(block), new + block.shape[1]
    if old + 1 != old_size:
        raise SestetError(
            "The run's linear model cannot be carried over to this table: a column has "
            "changed from one kind of features to another. Train on all the tables at "
            "once, and start later runs from that run."
        )
    return np.vstack([matrix[:old], constant]), labels


def _moved(
    values: np.ndarray, places: np.ndarray, size: int, axis: int = 0
) -> np.ndarray:
    """Adds each slice along `axis` at its new index in `places`; -1 drops it."""
    values, kept = values.swapaxes(0, axis), places >= 0
    moved = np.zeros([size, *values.shape[1:]])
    np.add.at(moved, places[kept], values[kept])
    return moved.swapaxes(0, axis)
