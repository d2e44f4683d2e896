"""Bayesian linear regression of each action's reward, for bandits."""

import math
from collections.abc import Container, Mapping, Sequence

import numpy as np
import tensorflow as tf

from sestet.blocks.bandits import carrying, choosing, fitting, regression
from sestet.blocks.bandits.design import Design, Features, products, with_one
from sestet.blocks.bandits.sums import Rows, Sums, Totals
from sestet.blocks.bandits.trunk import Column
from sestet.blocks.bandits.units import Units
from sestet.utils import memory
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.schema_change import SchemaChange
from sestet.utils.tracing.loops import Metrics
from sestet.utils.variables import checkpoint_names

REFIT_ROWS = 256
"""After a batch of at least this many samples, the whole posterior is refitted."""

# After smaller batches, it is refitted once this fraction of the samples is new.
_REFIT_SHARE = 0.03
_BEST, _EXPLORING = 0, 1


class LinearPosterior(tf.Module):
    """A linear model of each action's reward, whose prior is chosen from the data.

    Each action's weights are shrunk toward those that all actions share. If actions
    have features, one model serves them all. Features and rewards are standardised
    inside, so their offsets and scales do not matter.

    Args:
        num_actions: The number of actions, A.
        example: Features, as `networks.Trunk.split` gives them.
        ridge: The minimum precision of the prior on each standardised weight.
        forgetting: Each new sample multiplies earlier samples' weights by this factor.
        columns: What the context consists of; by default, numbers.
        own_groups: A number for each feature of an action. Features with the same
            number have one prior variance; by default they all do.

    Attributes:
        sums: The sufficient statistics. The other variables are computed from them.
        units: How features and rewards are standardised.
        weights: [M, 2, D], standardised: the best estimate, and the mean for exploring.
        root: [M, D, D], the root of the covariance for exploring.
    """

    def __init__(
        self,
        num_actions: int,
        example: Features,
        ridge: float = 1.0,
        forgetting: float = 1.0,
        columns: Sequence[Column] | None = None,
        own_groups: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        context, own = example
        self._design = design = Design(
            num_actions,
            columns or [Column("numbers", context.shape[1])],
            () if own is None else own_groups or [0] * own.shape[2],
        )
        self._limit, self._forgetting = min(1 / ridge, regression.FLAT), forgetting
        models, size, slots = design.models, design.size, design.own_size
        values = sum(design.label_counts)
        memory.require(
            models * size * (80 * size + 32 * slots * values),
            f"A posterior for {models:,} models of {size + slots * values:,} weights",
            "Use fewer features or labels, or NeuralLinear with a narrow last layer.",
        )
        self.sums, self.units = Sums(design), Units(design)

        def kept(value: tf.Tensor) -> tf.Variable:
            return tf.Variable(value, trainable=False)

        self.weights = tf.Variable(tf.zeros([models, 2, size]))
        self.root = kept(tf.eye(size, batch_shape=[models]))
        counts = design.label_counts
        self.label_weights = [kept(tf.zeros([n, models, 2, slots])) for n in counts]
        self.label_roots = [kept(tf.zeros([n, models, slots, slots])) for n in counts]
        self.prior_variances = kept(tf.ones([2, size], tf.float64))
        self.noise_variance = kept(1.0)
        self.rows_since_fit = kept(tf.zeros([], tf.float64))

    def scores(self, features: Features, exploring: bool = False) -> tf.Tensor:
        """Each action's expected reward [N, A], standardised.

        With `exploring`, it includes effects that are plausible but not yet evident.
        """
        context, own, labels = self._inputs(features)
        design, which = self._design, _EXPLORING if exploring else _BEST
        slopes = self._by_context(context, self.weights[:, which], design.models)
        for label, weights in zip(labels, self.label_weights, strict=True):
            slopes += tf.gather(weights, label)[:, :, which]
        return slopes[..., 0] if own is None else tf.reduce_sum(slopes * own, 2)

    def means(self, features: Features) -> tf.Tensor:
        """Each action's expected reward [N, A]."""
        return self.units.reward(self.scores(features))

    def widths(self, features: Features) -> tf.Tensor:
        """The standard deviations [N, A] of the `scores` for exploring."""
        context, own, labels = self._inputs(features)
        models, size, slots = (
            self._design.models,
            self._design.size,
            self._design.own_size,
        )
        parts = [
            tf.reshape(
                self._by_context(context, self.root, models * size),
                [-1, models, size, slots],
            ),
            *map(tf.gather, self.label_roots, labels),
        ]
        roots = tf.concat(parts, 2)
        if own is None:
            variances = tf.reduce_sum(tf.square(roots), [2, 3])
        else:
            covariance = tf.matmul(roots[:, 0], roots[:, 0], transpose_a=True)
            variances = tf.reduce_sum(tf.matmul(own, covariance) * own, 2)
        return tf.sqrt(tf.maximum(variances, 0.0))

    def thompson_probs(
        self, features: Features, allowed: tf.Tensor, noise: float | None = None
    ) -> tf.Tensor:
        """The probability [N, A] that each `allowed` action is the best.

        `noise` is the standard deviation of the rewards' noise; None takes that of the
        residuals. The actions' rewards count as independent.
        """
        widths = self.widths(features)
        if noise is not None:
            found = self.units.reward_stddev * tf.sqrt(self.noise_variance)
            widths *= noise / tf.where(found > 0, found, 1.0)
        return choosing.highest_draw_probs(self.scores(features, True), widths, allowed)

    def neglected(self) -> tf.Tensor:
        """Flags [A] each action that has under sqrt(N) / A of the N samples so far.

        If one model serves all actions, it gives one flag, which is false.
        """
        counts = self.sums.gram[:, -1, -1]
        return counts < tf.floor(tf.sqrt(self.sums.count()) / self._design.models)

    def _inputs(self, features: Features) -> tuple[tf.Tensor, tf.Tensor | None, list]:
        """The standardised context [N, C] and action features, and the labels."""
        (context, labels), own = self._design.split(features[0]), features[1]
        own = None if own is None else self.units.of_own(with_one(own))
        return self.units.of_context(context), own, labels

    def _by_context(
        self, context: tf.Tensor, vectors: tf.Tensor, count: int
    ) -> tf.Tensor:
        """[N, count, S]: each of `count` vectors [C * S], contracted with a context."""
        width, slots = self._design.context_size, self._design.own_size
        matrix = tf.transpose(tf.reshape(vectors, [count, width, slots]), [1, 0, 2])
        return tf.reshape(context @ tf.reshape(matrix, [width, -1]), [-1, count, slots])

    # AutoGraph would be slow here, and would change nothing.
    @tf.autograph.experimental.do_not_convert
    def update(
        self,
        features: Features,
        choice: tf.Tensor,
        reward: tf.Tensor,
        weights: tf.Tensor,
        reducer: Reducer | None = None,
        afresh: bool = False,
        held_out: np.ndarray | None = None,
    ) -> Metrics:
        """Adds N samples in order. A sample's weight is how many times it counts.

        Args:
            features: The samples' features.
            choice: [N], the actions that were taken.
            reward: [N].
            weights: [N].
            reducer: Adds the samples of the other workers too.
            afresh: Whether the samples replace all earlier ones.
            held_out: With `afresh`, the indices of the samples to choose the prior on.
                Learned features look too good on the other samples, which they were
                trained on.

        Returns:
            As "loss", the mean squared error of its predictions for the samples.
        """
        rows = self._rows(features, choice, reward, weights, reducer)
        expected = self._expected(rows)
        errors = rows.reward - self.units.reward(expected[:, _BEST])
        total = tf.reduce_sum(rows.weights)
        loss = tf.math.divide_no_nan(tf.reduce_sum(rows.weights * errors**2), total)

        judged = None
        if held_out is not None:
            self.sums.fade(0.0)
            self.sums.add(tf.nest.map_structure(lambda x: tf.gather(x, held_out), rows))
            judged = self.sums.read(), self.sums.origin.read_value()
        if afresh:
            self.sums.fade(0.0)
        if self._forgetting < 1:
            kept = tf.constant(self._forgetting, tf.float64)
            counts = tf.cast(rows.weights, tf.float64)
            later = tf.cumsum(counts, exclusive=True, reverse=True)
            self.sums.fade(kept ** tf.reduce_sum(counts))
            rows = rows._replace(weights=counts * kept**later)
        self.sums.add(rows)

        if afresh or (rows.reward.shape[0] or math.inf) >= REFIT_ROWS:
            self._fit(judged)
        else:
            new = self.rows_since_fit.assign_add(tf.cast(total, tf.float64))
            is_due = new >= tf.minimum(_REFIT_SHARE * self.sums.count(), 4 * REFIT_ROWS)
            stddev = tf.cast(self.sums.reward_moments()[1], tf.float32)
            is_due |= stddev > 1.1 * self.units.reward_stddev
            tf.cond(is_due, self._fit, lambda: self._follow(rows, expected))
        return {"loss": loss}

    def _rows(
        self,
        features: Features,
        choice: tf.Tensor,
        reward: tf.Tensor,
        weights: tf.Tensor,
        reducer: Reducer | None,
    ) -> Rows:
        context, own = features
        if own is None:
            own = tf.ones_like(reward)[:, None]
        else:
            own = with_one(tf.gather(own, choice, batch_dims=1))
            choice = tf.zeros_like(choice)
        if reducer is not None and reducer.workers > 1:
            others = tf.stack([tf.cast(choice, tf.float32), reward, weights], 1)
            parts = [context, own, others]
            joined = reducer.join(tf.cast(tf.concat(parts, 1), tf.float64))
            sizes = [x.shape[1] for x in parts]
            context, own, others = tf.split(tf.cast(joined, tf.float32), sizes, 1)
            choice, reward, weights = tf.unstack(others, axis=1)
        context, labels = self._design.split(context)
        return Rows(context, own, labels, tf.cast(choice, tf.int32), reward, weights)

    def _standardized(self, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        """Standardised dense features [N, D] and action features [N, S] of samples."""
        own = self.units.of_own(rows.own)
        return products(self.units.of_context(rows.context), own), own

    def _expected(self, rows: Rows) -> tf.Tensor:
        """The greedy and the exploring `scores` [N, 2] of the taken actions."""
        features, own = self._standardized(rows)
        scores = regression.times(tf.gather(self.weights, rows.model), features)
        for label, weights in zip(rows.labels, self.label_weights, strict=True):
            cells = tf.gather(tf.gather(weights, label), rows.model, batch_dims=1)
            scores += regression.times(cells, own)
        return scores

    def _follow(self, rows: Rows, expected: tf.Tensor) -> None:
        """Updates the taken actions' dense weights, without refitting the prior."""
        count = self._design.models
        models = rows.model if rows.model.shape[0] < count else tf.range(count)
        noise = _wide(self.noise_variance)
        gram = self.units.of_gram(tf.gather(self.sums.gram, models)) / noise
        roots = regression.covariance_root(gram[:, None], self.prior_variances)
        reward = self.units.of_reward(rows.reward)
        shares = _wide(tf.equal(models[:, None], rows.model)) * _wide(rows.weights)
        errors = shares[:, None] * _wide(tf.transpose(reward[:, None] - expected))
        slopes = errors @ _wide(self._standardized(rows)[0]) / noise
        change = tf.cast(regression.times_covariance(roots, slopes), tf.float32)
        weights = tf.gather(self.weights, models) + change
        self.weights.scatter_update(tf.IndexedSlices(weights, models))
        root = tf.cast(roots[:, _EXPLORING], tf.float32)
        self.root.scatter_update(tf.IndexedSlices(root, models))

    def _fit(self, held_out: tuple[Totals, tf.Tensor] | None = None) -> None:
        """Computes all the other variables from the sums."""
        design, units = self._design, self.units
        units.fit(self.sums)
        recent = None
        if self.sums.recent is not None:
            (labels, model, own), held = self.sums.recent.everything()
            own = _wide(self.units.of_own(own))
            recent = Rows(
                None, own, tf.unstack(labels, axis=1), model, None, _wide(held)
            )
        found = fitting.fit(
            design,
            units.of_totals(self.sums.read(), self.sums.origin),
            self._limit,
            recent,
            held_out and units.of_totals(*held_out),
        )
        for weights, root, best, exploring, found_root in zip(
            [self.weights, *self.label_weights],
            [self.root, *self.label_roots],
            *found[:3],
            strict=True,
        ):
            _assign(weights, tf.stack([best, exploring], -2))
            _assign(root, found_root)
        own_variances = tf.stack(found.variances[0])[:, 0]
        _assign(self.prior_variances, own_variances @ design.groups.members.T)
        _assign(self.noise_variance, found.noise[0])
        _assign(self.rows_since_fit, 0.0)

    def apply_settings(self, changed: Container[str]) -> None:
        """Applies a changed `ridge` at once, after a checkpoint is loaded."""
        if "ridge" in changed:
            self._fit()

    def carry_over(
        self,
        stored: Mapping[str, np.ndarray],
        change: SchemaChange,
        models: np.ndarray,
        own: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Converts another schema's posterior to this one's, and returns variables.

        Args:
            stored: The other posterior's variables, by name.
            change: Where that schema's labels and numbers have gone.
            models: The new place of each of its actions, or -1.
            own: The matrix [S, S] from its action features to the new ones, if they
                have changed.
        """
        if self._design.own_size > 1:  # One model serves all actions.
            models = np.zeros(1, int)
        carried = carrying.sums(stored, self._design, change, models, own)
        variables = checkpoint_names.weights(self)
        for name, value in carried.items():
            variables[name].assign(value)
        self._fit()
        return {name: variable.numpy() for name, variable in variables.items()}


def _wide(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float64)


def _assign(variable: tf.Variable, value: tf.Tensor | float) -> None:
    variable.assign(tf.cast(value, variable.dtype))
