"""Training, replay buffers, logged data, evaluation and export."""

from sestet.data.logged.logged_data import LoggedData
from sestet.data.logged.table import Table
from sestet.data.replay import Replay, ReplaySample
from sestet.training.bonuses.base import Bonus
from sestet.training.bonuses.rnd import RND
from sestet.training.dagger import DAgger
from sestet.training.deployment.exporting import export
from sestet.training.evaluation.matches import Match, play_match
from sestet.training.evaluation.scoring import Evaluation, evaluate
from sestet.training.evaluation.terminal import play_in_terminal
from sestet.training.logged.loading import load_data
from sestet.training.logged.recorder import record
from sestet.training.logged.table_bandit import table_bandit
from sestet.training.offline import train_from_dataset
from sestet.training.opponents.frozen import FrozenPolicy
from sestet.training.opponents.self_play import SelfPlay
from sestet.training.policies.teams import Teams
from sestet.training.reports.logs import read_metrics
from sestet.training.reports.plotting import plot
from sestet.training.runs.restoring import restore, warm_start
from sestet.training.runs.run_directory import load_policy
from sestet.training.runs.trust import trust
from sestet.training.trainer import Trainer
from sestet.training.video import play

__all__ = [
    "RND",
    "Bonus",
    "DAgger",
    "Evaluation",
    "FrozenPolicy",
    "LoggedData",
    "Match",
    "Replay",
    "ReplaySample",
    "SelfPlay",
    "Table",
    "Teams",
    "Trainer",
    "evaluate",
    "export",
    "load_data",
    "load_policy",
    "play",
    "play_in_terminal",
    "play_match",
    "plot",
    "read_metrics",
    "record",
    "restore",
    "table_bandit",
    "train_from_dataset",
    "trust",
    "warm_start",
]
