"""Training from a `tf.data.Dataset` in one call."""

import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.trainer import Trainer
from sestet.utils import seeds, settings

_OF_THE_RUN = ("step", "skipped_updates", "steps_per_second")
_LAST_UPDATES = 500


def train_from_dataset(
    agent: Agent, dataset: tf.data.Dataset, updates: int, seed: int = 0
) -> dict[str, float]:
    """Trains on a dataset, with a `Trainer` that writes no files and holds out no data.

    Args:
        agent: An agent that can learn from logged data.
        dataset: Any source that `load_data` takes.
        updates: How many updates to make.
        seed: The seed for sampling batches.

    Returns:
        The mean metrics of the last updates, up to 500.
    """
    updates = settings.count(updates, "updates")
    # Fold in the agent's step count, so that a second call draws different samples.
    high, low = seeds.fold_seed(seed, int(agent.steps.numpy()) % 2**31).numpy().tolist()
    # Pass the settings explicitly, since gin's bindings are meant for other trainers.
    trainer = Trainer(
        agent,
        dataset,
        seed=(high << 32 | low % 2**32) % 2**63,
        bonus=None,
        demonstrations=None,
        log_every=_LAST_UPDATES,
        eval_every=0,
        eval_env=None,
        held_out=0.0,
        callbacks=(),
        progress=False,
    )
    line = trainer.run(updates * agent.reducer.workers)
    return {name: value for name, value in line.items() if name not in _OF_THE_RUN}
