"""Training, replay, evaluation and export."""

from sestet.training.evaluation import Evaluation, evaluate
from sestet.training.exporting import export
from sestet.training.logs import read_metrics
from sestet.training.offline import train_from_dataset
from sestet.training.replay import Replay, ReplaySample
from sestet.training.run_directory import load_policy
from sestet.training.snapshots import restore
from sestet.training.trainer import Trainer

__all__ = [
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
]
