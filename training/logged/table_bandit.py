"""A bandit made from a labelled table."""

from typing import Any

from sestet.envs.tasks.bandits import LabelledBandit
from sestet.training.logged import sources
from sestet.utils import memory
from sestet.utils.errors import SestetError


def table_bandit(table: Any, num_envs: int = 1) -> LabelledBandit:
    """An in-graph bandit that shows a random row, and pays 1 for that row's label.

    Args:
        table: A `Table` whose `action` is the column of labels, or a path. It needs no
            reward.
        num_envs: The number of parallel environments.
    """
    data = sources.read(table, None)
    store = data.contents.store
    if not getattr(data.action_spec, "categorical", False):
        raise SestetError(
            f"{data.name}: a bandit needs labels as actions. Add their column to "
            "Table.labels."
        )
    memory.require(3 * store.rows * store.row_bytes, data.name, "Give fewer rows.")
    steps = store.read(0, store.rows).steps
    return LabelledBandit(
        num_envs,
        steps.observation,
        steps.action,
        data.observation_spec,
        data.action_spec,
    )
