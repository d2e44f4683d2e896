"""Bayesian linear regression of each action's reward, for bandits."""

import math

import tensorflow as tf

from sestet.networks.actions import MASKED
from sestet.utils import memory, nests, seeds
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.tracing.loops import Metrics

Features = tuple[tf.Tensor, tf.Tensor | None]
"""A context [N, C], and each action's own features [N, A, F] if it has any."""

_DRAWS, _DRAWS_AT_ONCE = 512, 32
_LARGEST_GROUP = 128


class LinearPosterior(tf.Module):
    """A ridge regression for each action; or one for all, if they have features.

    Its features are a context with a 1 appended. The shared model takes the product of
    each of those with each of the action's features and a 1. It learns in float64.

    Args:
        num_actions: A.
        example: Features, as `networks.Trunk.split` gives them.
        ridge: The prior's precision.
        forgetting: What is left of the weight of earlier rows, after each new row.
    """

    def __init__(
        self,
        num_actions: int,
        example: Features,
        ridge: float = 1.0,
        forgetting: float = 1.0,
    ) -> None:
        super().__init__()
        context, own = example
        self._actions, self._ridge, self._forgetting = num_actions, ridge, forgetting
        self._models = models = num_actions if own is None else 1
        size = (context.shape[1] + 1) * (1 if own is None else own.shape[2] + 1)
        self._size = size
        memory.require(
            48 * models * size**2,
            f"A posterior for {models:,} models of {size:,} features",
            "Use fewer features, or NeuralLinear with a narrow last layer.",
        )

        def zeros(*shape: int, trainable: bool = False) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, tf.float64), trainable=trainable)

        self.gram, self.moment = zeros(models, size, size), zeros(models, size)
        self.count, self.squares = zeros(), zeros()
        self.mean = zeros(models, size, trainable=True)
        # The inverse of the precision's Cholesky factor.
        root = tf.eye(size, batch_shape=[models]) / math.sqrt(ridge)
        self.root = tf.Variable(root, trainable=False)
        self.noise_stddev = tf.Variable(1.0, trainable=False)

    def _scores(self, features: Features, weights: tf.Tensor) -> tf.Tensor:
        """[N, K, A], under K sets of weights [K, models, size]."""
        context, own = map(_with_one, features)
        if own is None:
            return tf.einsum("nc,kac->nka", context, weights)
        weights = tf.reshape(weights, [-1, context.shape[1], own.shape[2]])
        return tf.einsum(
            "nkf,naf->nka", tf.einsum("nc,kcf->nkf", context, weights), own
        )

    def means(self, features: Features) -> tf.Tensor:
        """The expected reward [N, A] of each action."""
        return self._scores(features, tf.cast(self.mean, tf.float32)[None])[:, 0]

    def widths(self, features: Features) -> tf.Tensor:
        """[N, A]: sqrt(x' P^-1 x), for the features x and the precision P."""
        return tf.norm(self._whitened(features), axis=2)

    def _whitened(self, features: Features) -> tf.Tensor:
        """[N, A, size]."""
        context, own = map(_with_one, features)
        if own is None:
            return tf.einsum("nc,adc->nad", context, self.root)
        root = tf.reshape(self.root, [self._size, context.shape[1], own.shape[2]])
        return tf.einsum("ndf,naf->nad", tf.einsum("nc,dcf->ndf", context, root), own)

    def _drawn_scores(
        self, features: Features, draws: tf.Tensor, scale: float | None
    ) -> tf.Tensor:
        """[N, K, A], under the numbered `draws` [N or 1, K] from the posterior.

        There are `_DRAWS` of them, which change with each update. As they are few, an
        action's chance is the share of them that it wins, exactly.
        """
        salt = tf.cast(tf.math.floormod(self.count, 2.0**20), tf.int32) * _DRAWS
        width = self._actions if features[1] is None else self._size
        noise = seeds.normal_for_keys(tf.reshape(draws + salt, [-1]), [width])
        noise = tf.reshape(noise, [*nests.shape_of(draws), width])
        if features[1] is None:  # The actions' scores are independent.
            noise *= self.widths(features)[:, None]
        else:
            noise = tf.matmul(noise, self._whitened(features), transpose_b=True)
        scale = self.noise_stddev if scale is None else scale
        return self.means(features)[:, None] + scale * noise

    def thompson(
        self, features: Features, scale: float | None, seed: seeds.Seed
    ) -> tf.Tensor:
        """Each action's reward [N, A] under one draw from the posterior for each row.

        `scale` is the deviation of the rewards' noise; None takes the residuals'.
        """
        shape = [nests.shape_of(features[0])[0], 1]
        draws = seeds.random_integers(seed, shape, _DRAWS)
        return self._drawn_scores(features, draws, scale)[:, 0]

    def thompson_log_prob(
        self,
        features: Features,
        scale: float | None,
        allowed: tf.Tensor,
        choice: tf.Tensor,
    ) -> tf.Tensor:
        """The log-probability [N] that `choice` is `thompson`'s best `allowed`."""

        def add_wins(first: tf.Tensor, wins: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            draws = first + tf.range(_DRAWS_AT_ONCE)[None]
            scores = self._drawn_scores(features, draws, scale)
            best = tf.argmax(tf.where(allowed[:, None], scores, MASKED), 2, tf.int32)
            won = tf.cast(tf.equal(best, choice[:, None]), tf.float32)
            return first + _DRAWS_AT_ONCE, wins + tf.reduce_sum(won, 1)

        start = (0, tf.zeros_like(choice, tf.float32))
        _, wins = tf.while_loop(
            lambda first, _: first < _DRAWS, add_wins, start, parallel_iterations=1
        )
        return tf.math.log(wins / _DRAWS)

    def update(
        self,
        features: Features,
        choice: tf.Tensor,
        reward: tf.Tensor,
        weights: tf.Tensor,
        reducer: Reducer | None = None,
        afresh: bool = False,
    ) -> Metrics:
        """Adds N rows, each as often as its weight says, and those of other workers.

        With `afresh`, they replace all earlier ones. The "loss" that it returns is the
        mean squared error of what it expected of them.
        """
        rows, own = (_with_one(x, tf.float64) for x in features)
        if own is not None:
            own = tf.gather(own, choice, batch_dims=1)
            rows = tf.reshape(rows[:, :, None] * own[:, None], [-1, self._size])
            choice = tf.zeros_like(choice)
        others = [tf.cast(x, tf.float64)[:, None] for x in (choice, reward, weights)]
        if reducer is not None and reducer.workers > 1:
            joined = reducer.join(tf.concat([rows, *others], 1))
            rows, *others = tf.split(joined, [self._size, 1, 1, 1], 1)
        model, reward, weights = (x[:, 0] for x in others)
        model, added = tf.cast(tf.round(model), tf.int32), tf.reduce_sum(weights)
        errors = reward - tf.reduce_sum(rows * tf.gather(self.mean, model), 1)
        loss = tf.math.divide_no_nan(tf.reduce_sum(weights * errors**2), added)

        fades = afresh or self._forgetting < 1
        if fades:
            kept = 0.0 if afresh else tf.constant(self._forgetting, tf.float64) ** added
            for total in (self.gram, self.moment, self.count, self.squares):
                total.assign(total * kept)
        self.count.assign_add(added)
        self.squares.assign_add(tf.reduce_sum(weights * reward**2))
        self.moment.scatter_add(
            tf.IndexedSlices(rows * (weights * reward)[:, None], model)
        )
        self.gram.scatter_add(_grams(rows, weights, model, self._models))
        few = not fades and (model.shape[0] or math.inf) < self._models
        self._solve(model if few else tf.range(self._models))
        return {"loss": tf.cast(loss, tf.float32)}

    def _solve(self, models: tf.Tensor) -> None:
        eye = tf.eye(self._size, batch_shape=models.shape, dtype=tf.float64)
        factor = tf.linalg.cholesky(tf.gather(self.gram, models) + self._ridge * eye)
        root = tf.linalg.triangular_solve(factor, eye)
        half = tf.linalg.matvec(root, tf.gather(self.moment, models))
        mean = tf.linalg.matvec(root, half, transpose_a=True)
        self.mean.scatter_update(tf.IndexedSlices(mean, models))
        self.root.scatter_update(tf.IndexedSlices(tf.cast(root, tf.float32), models))
        # One imagined residual of 1 keeps the first few from deciding alone.
        residue = tf.maximum(self.squares - tf.reduce_sum(self.mean * self.moment), 0.0)
        variance = (residue + 1) / (self.count + 1)
        self.noise_stddev.assign(tf.cast(tf.sqrt(variance), tf.float32))


def _with_one(features: tf.Tensor | None, dtype: tf.DType = tf.float32) -> tf.Tensor:
    if features is None:
        return None
    paddings = [[0, 0]] * (features.shape.rank - 1) + [[0, 1]]
    return tf.pad(tf.cast(features, dtype), paddings, constant_values=1)


def _grams(
    rows: tf.Tensor, weights: tf.Tensor, model: tf.Tensor, models: int
) -> tf.IndexedSlices:
    """Slices that add up to each model's weighted sum of its rows' outer products.

    The rows are packed into groups of one model each, so that the work is one batched
    product, of at most twice as many rows however many models there are.
    """
    count = rows.shape[0] or 1
    size = min(count // models, _LARGEST_GROUP)
    if size <= 1:
        return tf.IndexedSlices(
            (rows * weights[:, None])[:, :, None] * rows[:, None], model
        )
    order = tf.argsort(model, stable=True)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(model), model, models)
    groups = (counts + size - 1) // size
    numbers = tf.range(count // size + models)
    owner = tf.searchsorted(tf.cumsum(groups), numbers, "right")
    owner = tf.minimum(owner, models - 1)
    rank = numbers - tf.gather(tf.cumsum(groups, exclusive=True), owner)
    places = rank[:, None] * size + tf.range(size)
    filled = tf.cast(places < tf.gather(counts, owner)[:, None], tf.float64)
    places += tf.gather(tf.cumsum(counts, exclusive=True), owner)[:, None]
    picks = tf.gather(order, tf.minimum(places, count - 1))
    packed = tf.gather(rows, picks)
    weighted = packed * (tf.gather(weights, picks) * filled)[..., None]
    return tf.IndexedSlices(tf.matmul(weighted, packed, transpose_a=True), owner)
