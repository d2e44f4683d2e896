"""The policy's and the logs' actions by segment, and each action's overlap."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sestet.data.logged import arrays
from sestet.data.logged.arrays import Actions, ActionSpace, Feature, Logs
from sestet.experiments.off_policy_evaluation import estimators
from sestet.experiments.off_policy_evaluation.replaying import Played
from sestet.experiments.off_policy_evaluation.wording import short

OTHERS = "All others"

_MOST_COLOURS, _MOST_LISTED, _RANGES = 6, 20, 5
_MOST_COLUMNS, _MOST_SEGMENTS, _MOST_ROWS = 3, 5, 50_000


class Segment(NamedTuple):
    """A subset of the rows, its share of all rows, and each action's share in it."""

    title: str
    share: float
    policy: np.ndarray
    logs: np.ndarray


class Support(NamedTuple):
    """How well the logs cover the rows on which the policy picks one action.

    Attributes:
        action: Its name.
        policy: The share of rows on which the policy picks it.
        logs: The share on which the logs did.
        matches: The rows on which both did.
        effective_samples: How many rows of equal weight those are worth.
        is_covered: False if the logs clearly had no chance of it on some of those rows.
    """

    action: str
    policy: float
    logs: float
    matches: int
    effective_samples: float
    is_covered: bool


class Breakdown(NamedTuple):
    """A policy's choices in a sample of the logs.

    Attributes:
        rows: The size of the sample.
        actions: The names of the actions that segments have shares of. Rare actions
            are pooled, and continuous ones are cut into ranges.
        overall: All rows.
        by_column: Segments of the few features that best explain the policy's choices.
        support: For each action, from the policy's favourite down.
    """

    rows: int
    actions: Sequence[str]
    overall: Segment
    by_column: dict[str, Sequence[Segment]]
    support: Sequence[Support]


def of(
    features: Sequence[Feature],
    space: ActionSpace,
    logs: Logs,
    played: Played,
    weight: np.ndarray,
) -> Breakdown:
    """`weight` is the importance weight of each logged action."""
    names, picked, logged = _groups(space, logs.action, played, _MOST_COLOURS)
    shares = _shares(picked, played.chances, len(names))

    def segment(title: str, rows: np.ndarray) -> Segment:
        own = np.bincount(logged[rows], minlength=len(names)) / rows.sum()
        return Segment(title, float(rows.mean()), shares[rows].mean(0), own)

    # Rank the features on a subsample, and segment all rows only for the top few.
    some = np.s_[:: math.ceil(len(weight) / _MOST_ROWS)]
    gains = [
        _explained(_cut(feature, values[some])[1], shares[some])
        for feature, values in zip(features, logs.values.T, strict=True)
    ]
    by_column: dict[str, Sequence[Segment]] = {}
    for i in np.argsort(gains)[::-1][:_MOST_COLUMNS]:
        if gains[i] > max(0.05 * max(gains), 1e-3):
            titles, place = _cut(features[i], logs.values[:, i])
            by_column[features[i].name] = [
                segment(titles[k], place == k) for k in np.unique(place)
            ]
    overall = segment("All rows", np.ones(len(weight), bool))
    support = _support(space, logs, played, weight)
    return Breakdown(len(weight), names, overall, by_column, support)


def _groups(
    space: ActionSpace, logged: Actions, played: Played, most: int
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Names of action groups, and the group of each option and logged action."""
    options = played.options
    if logged.vector.shape[1]:
        own, first = options.vector[..., 0], logged.vector[:, 0]
        ends = min(own.min(), first.min()), max(own.max(), first.max())
        edges = np.linspace(*ends, _RANGES + 1)
        entry = "First entry " * (logged.vector.shape[1] > 1)
        names = [
            f"{entry}{short(a)} to {short(b)}" for a, b in itertools.pairwise(edges)
        ]
        inner = edges[1:-1]
        return names, np.searchsorted(inner, own), np.searchsorted(inner, first)
    both = np.concatenate([options.choice.ravel(), logged.choice])
    choices, place = np.unique(both, return_inverse=True)
    # The policy's favourites come first, and the logs break ties.
    votes = np.append(played.chances, np.full(len(logged.choice), 1e-9))
    ranked = choices[np.argsort(-np.bincount(place, votes), kind="stable")]
    kept = ranked[ranked >= 0][:most]
    names = [str(space.name(x)) for x in kept] + [OTHERS] * (len(kept) < len(choices))
    ours, theirs = (arrays.places_in(kept, x.choice) for x in (options, logged))
    return names, ours, theirs


def _shares(groups: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """[N, count]: each row's probability of each group."""
    cells = np.arange(len(groups))[:, None] * count + groups
    sums = np.bincount(cells.ravel(), chances.ravel(), len(groups) * count)
    return sums.reshape(-1, count)


def _cut(feature: Feature, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Splits a feature into a few segments: their titles, and each row's segment."""
    if feature.labels is not None:
        common = np.sort(arrays.most_common(values, _MOST_SEGMENTS + 2))
        titles = [feature.labels[int(x)] or "(empty)" for x in common]
        return [*titles, OTHERS], arrays.places_in(common, values)
    missing = np.isnan(values)
    # Decoding leaves noise in the last digits, which would show for a value of 0.
    spread = np.ptp(values[~missing]) if not missing.all() else 0
    values = np.round(values, 5 - math.floor(math.log10(spread or 1)))
    edges = np.unique(values[~missing])
    if len(edges) > _MOST_SEGMENTS:
        levels = np.arange(1, _MOST_SEGMENTS + 1) / _MOST_SEGMENTS
        edges = np.unique(np.quantile(values[~missing], levels, method="lower"))
    place = np.searchsorted(edges, values)
    ends = [(values[place == k].min(), edge) for k, edge in enumerate(edges)]
    titles = [short(a) if a == b else f"{short(a)} to {short(b)}" for a, b in ends]
    return [*titles, "(missing)"], place


def _explained(place: np.ndarray, shares: np.ndarray) -> float:
    """The variance of the policy's choices between segments, beyond chance."""
    counts, centred = np.bincount(place), shares - shares.mean(0)
    sums = np.stack([np.bincount(place, x) for x in centred.T], 1)
    between = np.sum(np.square(sums).sum(1) / np.maximum(counts, 1))
    return float((between - 2 * len(counts) * centred.var(0).sum()) / len(place))


def _support(
    space: ActionSpace, logs: Logs, played: Played, weight: np.ndarray
) -> list[Support]:
    names, picked, logged = _groups(space, logs.action, played, _MOST_LISTED)
    shares, rows = _shares(picked, played.chances, len(names)), []
    # A continuous action's window may reach into the next range.
    owner = logged if len(played.likelihood) else picked[:, 0]
    for k, name in enumerate(names):
        own = weight * (owner == k)
        gaps, share = shares[:, k] - own, float(shares[:, k].mean())
        noise = 4 * gaps.std() / math.sqrt(len(gaps))
        rows.append(
            Support(
                name,
                share,
                float(np.mean(logged == k)),
                int(np.count_nonzero(own)),
                estimators.effective_size(own),
                bool(gaps.mean() <= max(0.1 * share, noise)),
            )
        )
    return rows
