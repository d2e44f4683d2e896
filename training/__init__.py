"""Training, replay, evaluation and export."""

from sestet.data.replay import Replay, ReplaySample
from sestet.training.bonuses.base import Bonus
from sestet.training.bonuses.rnd import RND
from sestet.training.deployment.exporting import export
from sestet.training.offline import train_from_dataset
from sestet.training.reports.evaluation import Evaluation, evaluate
from sestet.training.reports.logs import read_metrics
from sestet.training.runs.restoring import restore, warm_start
from sestet.training.runs.run_directory import load_policy
from sestet.training.trainer import Trainer

__all__ = [
    "RND",
    "Bonus",
    "Evaluation",
    "Replay",
    "ReplaySample",
    "Trainer",
    "evaluate",
    "export",
    "load_policy",
    "read_metrics",
    "restore",
    "train_from_dataset",
    "warm_start",
]
