"""From a policy and logs to estimates, and to warnings of what they cannot show."""

import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from sestet.data.logged import store as stores
from sestet.data.logged.logged_data import Contents, contents_of
from sestet.data.logged.store import Rows, RowStore
from sestet.experiments.off_policy_evaluation import estimators
from sestet.experiments.off_policy_evaluation.estimators import Decisions, Estimates
from sestet.experiments.off_policy_evaluation.replaying import Replayer
from sestet.experiments.off_policy_evaluation.value_model import FOLDS, CrossFitted
from sestet.networks.actions import MOST_CHOICES, ActionCodec
from sestet.training.logged.loading import load_data
from sestet.training.runs.run_directory import RunDirectory, load_policy
from sestet.utils import nests
from sestet.utils.checks import check
from sestet.utils.errors import SestetError

_ROWS_AT_ONCE = 8192
_MOST_ROWS_TO_FIT, _MOST_BYTES_TO_FIT = 300_000, 2**29
_FEWEST_SAMPLES = 100


def estimate(
    policy: Any,
    data: Any,
    *,
    sample: bool = False,
    best: bool = False,
    discount: float = 1.0,
    seed: int = 0,
) -> Estimates:
    """What a policy would earn in an episode, judged from the logs of another.

    Args:
        policy: A run directory, a loaded export or an agent.
        data: As for `training.load_data`.
        sample: Whether to judge the sampling policy, and not the greedy one.
        best: Of a run directory, whether to judge the best policy, and not the last.
        discount: Gamma. A truncated episode ends where its log does.
        seed: Decides the model of the rewards, and the bootstrap.
    """
    check("flag", "sample", sample)
    check("flag", "best", best)
    check("fraction", "discount", discount)
    check("whole", "seed", seed)
    trained_on = []
    if isinstance(policy, str | os.PathLike):
        trained_on = RunDirectory(policy).read().get("data_marks", [])
        policy = load_policy(policy, best)
    contents = contents_of(load_data(data, like=policy))
    if contents.store.episodes < FOLDS:
        raise SestetError(
            f"{contents.name} has {contents.store.episodes} episodes, and an estimate "
            f"needs at least {FOLDS}."
        )
    replay = Replayer(policy, contents.specs.action, sample, seed)
    rows = _decisions(contents, replay, discount, seed)
    found = estimators.estimates(rows, discount, seed)
    if set(trained_on) & set(contents.marks):
        _warn(
            f"The policy was trained on {contents.name}, so these estimates flatter "
            "it. Use other logs, such as later ones."
        )
    for doubt in _doubts(contents, rows, found, sample):
        _warn(doubt)
    return found


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def _whole_episodes(store: RowStore) -> Iterator[Rows]:
    begun: list[Rows] = []
    for start, stop in store.ranges(_ROWS_AT_ONCE):
        rows = store.read(start, stop)
        ends = np.flatnonzero(rows.steps.terminated | rows.steps.truncated) + 1
        if len(ends):
            yield stores.concatenate([*begun, nests.index(rows, np.s_[: ends[-1]])])
            begun, rows = [], nests.index(rows, np.s_[ends[-1] :])
        begun.append(rows)


def _decisions(
    contents: Contents, replay: Replayer, discount: float, seed: int
) -> Decisions:
    """Holds only a sample of the observations at a time, to which the model is fit."""
    store, model = contents.store, None
    order = np.random.default_rng(seed).permutation(store.episodes)
    most = min(_MOST_ROWS_TO_FIT, _MOST_BYTES_TO_FIT // store.row_bytes)
    count = max(math.ceil(store.episodes * most / store.rows), FOLDS)

    def replayed(limit: int) -> Iterator[Any]:
        for rows in _whole_episodes(store):
            if (kept := order[rows.episode] < limit).any():
                rows = nests.index(rows, kept)
                yield replay(rows), order[rows.episode] % FOLDS

    chunks: Any = list(replayed(count))
    if ActionCodec(contents.specs.action).num_choices <= MOST_CHOICES:
        sample, folds = stores.concatenate(chunks)
        model = CrossFitted(contents.specs, sample, folds, discount, seed)
    if count < store.episodes:
        chunks = replayed(store.episodes)
    return stores.concatenate(
        Decisions(
            rows.age,
            rows.reward.astype(np.float64),
            rows.weight,
            *model(rows, folds) if model else np.full([2, len(folds)], np.nan),
        )
        for rows, folds in chunks
    )


def _doubts(
    contents: Contents, rows: Decisions, found: Estimates, sample: bool
) -> Iterator[str]:
    if contents.foreign_action:
        yield f"The policy never takes some logged actions. {contents.foreign_action}"
    if found.dm is None:
        yield f"No model is fitted for more than {MOST_CHOICES:,} actions."
    if found.effective_samples is None:
        cause = f"{contents.name} has no propensities"
        if ActionCodec(contents.specs.action).continuous and not sample:
            cause = "Logs never match a greedy continuous action (see --sample)"
        yield (
            f"{cause}, so only the direct method applies. Its interval leaves out the "
            "errors of its model."
        )
        return
    if found.effective_samples < _FEWEST_SAMPLES:
        yield (
            f"The effective sample is only {found.effective_samples:.1f} of "
            f"{contents.store.episodes:,} episodes, so the intervals of ips, snips and "
            "dr are not to be trusted. Log more, by a policy nearer to this one."
        )
    first = rows.weight[rows.age == 0]
    if abs(first.mean() - 1) > max(0.2, 4 * first.std() / math.sqrt(len(first))):
        yield (
            f"The weights have a mean of {first.mean():.2f}, not 1. Either the "
            "propensities are wrong, or the logs lack some of the policy's actions."
        )
