"""How the observations and actions of one table's schema map onto another's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class SchemaChange(NamedTuple):
    """Tells an agent where the inputs and actions that it learned from have gone.

    An array of places has an entry for each old index. The entry is the new index, or
    -1 if the new schema lacks that label. A new index that no entry points to is a new
    label.

    Attributes:
        labels: The places for each key of `observation["labels"]`. Index 0, the label
            of unseen values, stays 0.
        numbers: A float64 matrix [old + 1, new], such that the new
            `observation["numbers"]` of a row is `[*old_numbers, 1] @ numbers`.
        actions: The places of the action's labels; None if it is continuous.
        old_bounds: The minimum and the maximum that a continuous action had.
    """

    labels: Mapping[str, np.ndarray]
    numbers: np.ndarray
    actions: np.ndarray | None
    old_bounds: tuple[np.ndarray, np.ndarray] | None = None
