"""Fitting a bandit's linear model, and its prior, to standardised sums.

The number of steps and the starting point are fixed, so the result depends only on the
sums, and not on how the samples were batched.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from sestet.blocks.bandits import regression
from sestet.blocks.bandits.design import Design
from sestet.blocks.bandits.regression import Regression, Variances
from sestet.blocks.bandits.sums import Rows, Totals

_PRIOR_STEPS = 3
_SWEEPS = 4
# In standard deviations of the reward; larger than rounding error.
_UNTRIED_MARGIN = 1e-4


class Fit(NamedTuple):
    """A fitted model. Each list has the dense part, and then a part for each label.

    Attributes:
        best: The weights for greedy actions: [M, D], then [values, M, S].
        exploring: The weights under the prior `Variances.plausible`.
        roots: The covariance roots of `exploring`: [M, D, D], then [values, M, S, S].
        variances: The prior variances.
        noise: The variance of the residuals; for a label, without the other labels.
    """

    best: list[tf.Tensor]
    exploring: list[tf.Tensor]
    roots: list[tf.Tensor]
    variances: list[Variances]
    noise: list[tf.Tensor]


def fit(
    design: Design,
    totals: Totals,
    limit: float,
    recent: Rows | None = None,
    held_out: Totals | None = None,
) -> Fit:
    """Chooses the prior by marginal likelihood, and solves for the weights.

    Args:
        design: The model's layout.
        totals: The sums of standardised features and rewards.
        limit: The greatest prior variance of a weight.
        recent: With several labels, recent samples that show how the labels correlate.
        held_out: The sums to choose the prior on; by default `totals`.
    """
    prior_steps = _PRIOR_STEPS + bool(design.label_counts)

    # The last two iterations only solve for the weights, first `best` and then
    # `exploring`. They share this loop to keep the graph small.
    def step(number: tf.Tensor, state: Fit) -> tuple[tf.Tensor, Fit]:
        choosing, explores = number < prior_steps, number > prior_steps
        data = totals if held_out is None else _where(choosing, held_out, totals)
        variances = [tf.where(explores, x.plausible, x.chosen) for x in state.variances]
        weights, roots, *prior = _solve(
            design, data, variances, state, limit, number, recent
        )
        prior = _where(choosing, prior, [state.variances, state.noise])
        return number + 1, Fit(
            _where(explores, state.best, weights), weights, roots, *prior
        )

    start = [
        regression.first_variances(
            design.groups, design.models, min(1 / design.size, limit)
        )
    ]
    start += [
        regression.first_variances(design.label_groups, design.models, 0.0)
        for _ in design.label_counts
    ]
    weights = [tf.zeros_like(x) for x in (totals.moment, *totals.label_moments)]
    roots = [tf.zeros([*x.shape, x.shape[-1]], x.dtype) for x in weights]
    noise = [tf.constant(x, tf.float64) for x in [0.5] + [1.0] * len(start[1:])]
    state = Fit(weights, weights, roots, [Variances(x, x) for x in start], noise)
    found = tf.while_loop(
        lambda number, _: number < prior_steps + 2,
        step,
        (tf.constant(0), state),
        parallel_iterations=1,
    )[1]
    return found._replace(best=_untried_below(found.best, totals.gram[:, -1, -1] > 0))


def _untried_below(weights: list[tf.Tensor], is_tried: tf.Tensor) -> list[tf.Tensor]:
    """Values each untried action just below the average of the tried actions.

    It is then never the greedy choice, as long as all the tried actions are allowed.
    """
    tried = tf.cast(is_tried, tf.float64)[:, None]
    shares = tf.math.divide_no_nan(tried, tf.reduce_sum(tried))
    dense, *labels = (
        tried * x + (1 - tried) * tf.reduce_sum(shares * x, -2, keepdims=True)
        for x in weights
    )
    intercept = tf.eye(dense.shape[1], dtype=tf.float64)[-1]
    return [dense - _UNTRIED_MARGIN * (1 - tried) * intercept, *labels]


def _where(condition: tf.Tensor, if_true: Any, if_false: Any) -> Any:
    return tf.nest.map_structure(
        lambda a, b: tf.where(condition, a, b), if_true, if_false
    )


def _solve(
    design: Design,
    data: Totals,
    variances: list[tf.Tensor],
    last: Fit,
    limit: float,
    number: tf.Tensor,
    recent: Rows | None,
) -> tuple[list[tf.Tensor], list[tf.Tensor], list[Variances], list[tf.Tensor]]:
    """Solves under `variances`: weights, covariance roots, a revised prior, noise."""
    dense = Regression(data.gram, last.noise[0], variances[0], design.groups)
    roots, effects, revised, residuals = [dense.root], [], [], []
    for gram, moment, prior, noise, effect in zip(
        data.label_grams,
        data.label_moments,
        variances[1:],
        last.noise[1:],
        last.exploring[1:],
        strict=True,
    ):
        # A sample has one value of a label, so each value is a small, separate
        # regression. These regressions and the dense weights take turns to fit each
        # other's residuals (backfitting).
        cells = Regression(
            gram[..., -design.own_size :], noise, prior, design.label_groups
        )
        for _ in range(_SWEEPS):
            weights = dense.solve(data.moment - _carried(gram, effect))
            left = moment - regression.times(gram, weights)
            effect = cells.solve(left)
        prior, lowered, freedom = cells.revise(left, effect, limit, number)
        lowered += tf.reduce_sum(
            weights * (2 * data.moment - regression.times(data.gram, weights))
        )
        roots.append(cells.root)
        effects.append(effect)
        revised.append(prior)
        residuals.append((lowered, freedom))

    if recent is not None:
        effects = _without_repeats(effects, recent)
    moment = data.moment - sum(map(_carried, data.label_grams, effects))
    weights = dense.solve(moment)
    prior, lowered, freedom = dense.revise(moment, weights, limit, number)
    noises = [_noise(data, own, freedom + more) for own, more in residuals]
    noise = tf.reduce_min(noises) if noises else _noise(data, lowered, freedom)
    return [weights, *effects], roots, [prior, *revised], [noise, *noises]


def _carried(gram: tf.Tensor, effect: tf.Tensor) -> tf.Tensor:
    """The part [M, D] of `Totals.moment` that a label's weights account for."""
    return tf.reduce_sum(gram * effect[..., None], [0, 2])


def _noise(data: Totals, lowered: tf.Tensor, freedom: tf.Tensor) -> tf.Tensor:
    count = tf.reduce_sum(data.gram[:, -1, -1])
    squares = tf.maximum(tf.reduce_sum(data.squares) - lowered, 0.0)
    # A pseudo-observation with residual 1 steadies the first few samples' estimate.
    variance = (squares + 1) / (tf.maximum(count - freedom, 0.0) + 1)
    # With less noise than this, rounding could make a precision matrix indefinite.
    return tf.maximum(variance, tf.maximum(1e-9 * count, 1e-5))


def _without_repeats(effects: list[tf.Tensor], rows: Rows) -> list[tf.Tensor]:
    """Scales the labels' weights so that what two labels both explain counts once.

    Each label was fitted without the others, so a store and its city both hold the
    city's effect. The scale factors are found by least squares, separately for the
    weights that depend on the action and for those that do not.
    """
    if effects[0].shape[1] > 1:
        common = [tf.reduce_mean(x, 1, True) + tf.zeros_like(x) for x in effects]
    else:
        common = [x * tf.eye(x.shape[2], dtype=x.dtype)[-1] for x in effects]
    parts = [tf.stack([a, x - a], 2) for a, x in zip(common, effects, strict=True)]
    fits = [
        regression.times(tf.gather_nd(x, tf.stack([label, rows.model], 1)), rows.own)
        for x, label in zip(parts, rows.labels, strict=True)
    ]
    fits = tf.stack(fits, 2) * rows.weights[:, None, None]
    overlap = tf.einsum("npi,npj->pij", fits, fits)
    sizes = tf.linalg.diag_part(overlap)
    # A weak prior holds each factor at 1, which is right for unrelated labels.
    root = regression.covariance_root(overlap, 100 / (sizes + 1e-12))
    change = regression.times_covariance(root, sizes - tf.reduce_sum(overlap, 2))
    factors = tf.unstack(tf.clip_by_value(1 + change, 0.0, 1.0), axis=1)
    return [
        tf.reduce_sum(x * f[:, None], 2) for x, f in zip(parts, factors, strict=True)
    ]
