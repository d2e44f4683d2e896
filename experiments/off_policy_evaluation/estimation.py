"""From a policy and logs to estimates, a verdict and a report."""

import math
import os
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.data.logged import arrays, balance, leakage, schema
from sestet.data.logged import store as stores
from sestet.data.logged.logged_data import Contents, Specs
from sestet.data.logged.store import Rows, RowStore
from sestet.experiments.off_policy_evaluation import (
    breakdown,
    checks,
    drift,
    report_page,
    verdicts,
)
from sestet.experiments.off_policy_evaluation.regression import FOLDS
from sestet.experiments.off_policy_evaluation.replaying import (
    GREEDY,
    SERVED,
    Replayed,
    Replayer,
)
from sestet.experiments.off_policy_evaluation.results import Estimates
from sestet.experiments.off_policy_evaluation.scoring import Scorer
from sestet.experiments.off_policy_evaluation.value_model import FittedQ, Model
from sestet.networks.actions import MOST_CHOICES, ActionCodec
from sestet.training.logged import history, loading
from sestet.training.runs import destinations
from sestet.training.runs.run_directory import read_policy
from sestet.utils import nests, settings
from sestet.utils.errors import SestetError
from sestet.utils.terminal import printable

_ROWS_AT_ONCE = 8192
_MOST_ROWS_HELD, _MOST_BYTES_HELD = 300_000, 2**28
_LARGEST_PLAIN_LEAF = 1024  # A larger one, such as an image, needs a network.


class Evaluation(NamedTuple):
    """The estimates for each policy, which one is judged, and the unit of reward."""

    by_policy: dict[str, Estimates]
    judged: str
    unit: str

    @property
    def estimates(self) -> Estimates:
        served = self.by_policy.get(SERVED)
        return self.by_policy[self.judged]._replace(sampling=served)


def estimate(
    policy: Any,
    data: Any,
    *,
    sample: bool = False,
    best: bool = False,
    discount: float = 1.0,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
) -> Estimates:
    """Off-policy evaluation: estimates a policy's return from another policy's logs.

    Each check that fails is also a warning.

    Args:
        policy: A run directory, a loaded export or an agent.
        data: As for `training.load_data`.
        sample: Whether the estimates and the verdict are for the sampling policy, and
            not the greedy policy. `Estimates.sampling` has the former anyway.
        best: For a run directory, whether to evaluate the best policy, not the last.
        discount: The discount factor. A truncated episode ends where its log does.
        seed: The seed of the folds, the models and the bootstrap.
        report: An `.html` file, to which the results are written as a page.
    """
    found = evaluate(policy, data, sample, best, discount, seed, report).estimates
    for failed in (x for x in found.checks if not x.passed):
        warnings.warn(printable(failed.message), stacklevel=2)
    return found


def evaluate(
    policy: Any,
    data: Any,
    sample: bool,
    best: bool,
    discount: float,
    seed: int,
    report: str | os.PathLike[str] | None,
) -> Evaluation:
    """What `estimate` does, without its warnings."""
    settings.require(settings.Flag, sample=sample, best=best)
    settings.require(settings.Fraction, discount=discount)
    settings.require(settings.Whole, seed=seed)
    if report is not None:
        _require_a_page(report)
    learned, name = history.learned_from(policy), None
    if isinstance(policy, str | os.PathLike):
        name, policy = os.fspath(policy), read_policy(policy, best)
    contents = _load(data, policy)
    store, reader = contents.store, arrays.Reader(contents.specs)
    replay = Replayer(policy, reader, seed)
    if sample and not replay.samples:
        raise SestetError(
            "This policy has no log_prob, so only its greedy form can be evaluated. A "
            "run of release 0.1.0 gains a log_prob if you train it for one more step."
        )

    # Models and checks use a random sample of the episodes, kept in memory. The rest
    # are streamed.
    order = np.random.default_rng(seed).permutation(store.episodes)
    most = min(_MOST_ROWS_HELD, _MOST_BYTES_HELD // store.row_bytes)
    is_held = order < max(math.ceil(store.episodes * most / store.rows), FOLDS)

    def replayed(wanted: np.ndarray) -> Iterator[Replayed]:
        for rows in _whole_episodes(store) if wanted.any() else ():
            if (kept := wanted[rows.episode]).any():
                rows = nests.index(rows, kept)
                yield replay(rows, order[rows.episode] % FOLDS)

    chunks = list(replayed(is_held))
    held = stores.concatenate(chunks)
    logs, one_step = held.logs, store.rows == store.episodes
    unknown = any(np.isnan(store.read(*x).propensity).any() for x in store.ranges())
    models = _network_models(contents.specs, held, one_step, discount, seed)
    features, space = reader.features, reader.actions
    scorer = Scorer(chunks, features, space, discount, seed, models, unknown)
    scores = stores.concatenate(
        scorer(rows) for part in (chunks, replayed(~is_held)) for rows in part
    )
    known_before = _known_before(contents, reader)
    of_the_logs = [
        checks.leakage(leakage.find(features, logs, one_step), known_before),
        checks.unseen_rows(history.reused(learned, contents), bool(learned)),
        drift.check(reader, logs.values, contents.imputed),
    ]
    too_small = balance.has_small_propensities(logs)
    by_policy = verdicts.judge(scores, scorer, of_the_logs, too_small, discount, seed)
    judged = SERVED if sample else GREEDY
    unit = verdicts.unit_of(scores[judged])
    if report:
        weight = scores[judged].decisions.weight[: len(held.age)]
        choices = breakdown.of(features, space, logs, held.policies[judged], weight)
        subject = report_page.Subject(name, contents.name, store.episodes, unit, judged)
        text = report_page.render(subject, by_policy, choices)
        with destinations.publishing(report) as fresh:
            fresh.write_text(text, "utf-8", "backslashreplace")
    return Evaluation(by_policy, judged, unit)


def _require_a_page(report: Any) -> None:
    """Requires the .html suffix, so that a typo cannot overwrite the logs."""
    is_path = isinstance(report, str | os.PathLike)
    if not is_path or pathlib.Path(report).suffix.lower() not in (".html", ".htm"):
        raise SestetError(f"report must be a file that ends in .html, got {report!r}.")


def _known_before(contents: Contents, reader: arrays.Reader) -> list[str]:
    """The features that `Table.known_before` listed in training, or lists now."""
    if reader.schema is None:
        return []
    now = contents.table.known_before if contents.table else ()
    listed = {x.lower() for x in (*reader.schema.known_before, *now)}
    return [x.name for x in reader.schema.features if x.name.lower() in listed]


def _load(data: Any, policy: Any) -> Contents:
    if isinstance(policy, Agent) and policy.has_privileged:
        policy = Specs(policy.policy_observation_spec, policy.action_spec)
    data = loading.load_data(data, like=policy)
    loading.require_rewards(data)
    if data.episodes < FOLDS:
        raise SestetError(
            f"{data.name} has {data.episodes} episodes, and an estimate needs at least "
            f"{FOLDS}."
        )
    return data.contents


def _whole_episodes(store: RowStore) -> Iterator[Rows]:
    begun: list[Rows] = []
    for start, stop in store.ranges(_ROWS_AT_ONCE):
        rows = store.read(start, stop)
        ends = np.flatnonzero(rows.steps.terminated | rows.steps.truncated) + 1
        if len(ends):
            yield stores.concatenate([*begun, nests.index(rows, np.s_[: ends[-1]])])
            begun, rows = [], nests.index(rows, np.s_[ends[-1] :])
        begun.append(rows)


def _network_models(
    specs: Specs, rows: Replayed, one_step: bool, discount: float, seed: int
) -> dict[str, Model] | None:
    """Each policy's Q-function; None if a regression on the features suffices."""
    sizes = [math.prod(x.shape) for x in tf.nest.flatten(specs.observation)]
    is_wide = ActionCodec(specs.action).num_choices > MOST_CHOICES
    is_table = schema.schema_of(specs.action) is not None
    if one_step and (is_table or is_wide or max(sizes) <= _LARGEST_PLAIN_LEAF):
        return None
    if is_wide:
        return {GREEDY: lambda _, options: np.full(options.choice.shape, np.nan)}
    return FittedQ(specs, rows, discount, seed).models
