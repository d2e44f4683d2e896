"""One gradient step: reduced across workers, clipped, and skipped if not finite."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from sestet.blocks import adam, optimizer_adapters, reducer_slot
from sestet.blocks.schedules import Schedule, scheduled
from sestet.networks import gradient_step
from sestet.networks.interop import calls
from sestet.utils import seeds, settings
from sestet.utils.distribute import reduction, replicas
from sestet.utils.errors import SestetError
from sestet.utils.seeds import Seed
from sestet.utils.tracing.loops import Metrics
from sestet.utils.variables import checkpoint_names, modules

_STEPS_TO_DOUBLE_THE_LOSS_SCALE = 2000


class Multiplier(tf.Module):
    """A positive number, learned in log space: a temperature or Lagrange multiplier.

    Calling it gives its value, which stays between 1e-5 and 1e5. An `Optimizer` trains
    it with Adam at the multiplier's own learning rate, `rate`, with no clipping.

    Attributes:
        log_value: The variable.
    """

    # Without limits, a long-slack constraint would be slow to take effect again.
    LOG_LIMITS = (math.log(1e-5), math.log(1e5))

    def __init__(self, initial: float, rate: float, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.rate, self._log_initial = rate, math.log(initial)
        self.log_value = tf.Variable(
            tf.fill(shape, self._log_initial), name="log_value"
        )

    def reset(self) -> None:
        """Goes back to the initial value."""
        self.log_value.assign(tf.fill(self.log_value.shape, self._log_initial))

    def __call__(self) -> tf.Tensor:
        return tf.exp(self.log_value)


class _Group(tf.Module):
    """Weights that share a learning rate; None means the `Optimizer`'s own rate."""

    def __init__(
        self,
        weights: list[tf.Variable],
        rate: Any,
        optimizer: Any,
        dual: bool,
        momentum: float,
    ) -> None:
        super().__init__(name="group")  # A graph takes no name that begins with "_".
        self.weights, self.rate, self.dual = weights, rate, dual
        self.packing = adam.Packing(weights)
        self.rule: Any
        if dual or optimizer is None:
            self.rule = adam.Adam(weights, 1e-8 if dual else 1e-6, momentum)
        else:
            self.rule = optimizer_adapters.Foreign(weights, optimizer)


class Optimizer(modules.HasReferences, tf.Module):
    """Trains modules, and skips non-finite gradients. Its slots are made up front.

    Args:
        agent: Gives its `steps`, which schedules read, and its `reducer`.
        trained: Modules and Keras layers that have been called. A pair (module, rate)
            sets that module's learning rate, unless an earlier entry holds its weights.
        rate: The learning rate: a number, or a function of the agent's steps.
        max_norm: The limit on the norm of all the weights' gradients, or None.
        optimizer: None for Adam; a Sonnet or Keras optimiser, which keeps its own
            learning rate; or a class or function that makes one from `learning_rate`.
        momentum: The beta1 of the default Adam optimiser.

    Attributes:
        count: How many steps were applied.
        skipped: How many steps were skipped, because a gradient was not finite.
        skipped_in_a_row: How many steps were skipped since the last applied step.
    """

    __slots__ = ("_added", "_layers", "_statistics", "_steps")

    def __init__(
        self,
        agent: Any,
        trained: Sequence[Any],
        rate: Schedule,
        max_norm: float | None = None,
        optimizer: Any = None,
        momentum: float = 0.9,
    ) -> None:
        super().__init__()
        settings.require(settings.Schedule, rate=rate)
        settings.require(settings.Positive | None, max_norm=max_norm)
        if not 0 <= momentum < 1:
            raise SestetError(f"momentum must be from 0 to below 1; got {momentum!r}.")
        self.rate, self._max_norm, self._momentum = rate, max_norm, momentum
        self._added: Callable[[Seed], tuple[tf.Tensor, Metrics]] | None = None
        self._keeps_its_rate = optimizer_adapters.is_instance(optimizer)
        pairs = [x if isinstance(x, tuple) else (x, None) for x in trained]
        traits = calls.traits_of(trained)
        self._steps, self._workers = agent.steps, reducer_slot.slot_of(agent)
        self._statistics = [v for v in traits.statistics if v.dtype.is_floating]
        self._layers = modules.keras_layers([module for module, _ in pairs])
        # Hide these reads from any tape that watches the networks being built.
        with tf.init_scope():
            self._groups = self._make_groups(pairs, traits.frozen, optimizer)
            self.count, self.skipped, self.skipped_in_a_row = (
                tf.Variable(0, trainable=False, dtype=tf.int64) for _ in range(3)
            )
            self._scale = None
            if traits.half_precision and not self._main.scales_loss:
                self._scale = tf.Variable(2.0**15, trainable=False)

    def _make_groups(
        self, pairs: list[Any], frozen: Sequence[Any], optimizer: Any
    ) -> list[_Group]:
        duals = [x for x in modules.parts(pairs) if isinstance(x, Multiplier)]
        taken = {id(v) for v in (*frozen, *(x.log_value for x in duals))}
        rates = {id(rate): rate for _, rate in pairs}
        weights: dict[int, list[tf.Variable]] = {key: [] for key in rates}
        for module, rate in pairs:
            for variable in modules.variables_in(module, trainable=True):
                if id(variable) not in taken and variable.dtype.is_floating:
                    taken.add(id(variable))
                    weights[id(rate)].append(variable)
        weights = {key: found for key, found in weights.items() if found}
        if not weights:
            raise SestetError(
                "An Optimizer found no weights to train. Call the networks first."
            )
        if self._keeps_its_rate and set(weights) != {id(None)}:
            raise SestetError(
                "An optimiser instance has one learning rate for all weights. For "
                "separate learning rates, give the optimiser's class."
            )
        group = functools.partial(_Group, momentum=self._momentum)
        return [
            group(x, rates[key], optimizer, False) for key, x in weights.items()
        ] + [
            group([x.log_value for x in duals if x.rate == rate], rate, None, True)
            for rate in dict.fromkeys(x.rate for x in duals)
        ]

    @property
    def _main(self) -> Any:
        return self._groups[0].rule

    def checkpoint_slots(self, name_of: checkpoint_names.NameOf) -> dict[str, Any]:
        slots = {
            name: getattr(self, name)
            for name in ("count", "skipped", "skipped_in_a_row")
        }
        for number, group in enumerate(self._groups):
            for name, slot in group.rule.slots(name_of).items():
                slots[f"{number}/{name}" if name in slots else name] = slot
        return slots if self._scale is None else slots | {"loss_scale": self._scale}

    def trains(self, module: Any) -> bool:
        """Whether the optimiser trains any weight of a module."""
        own = {id(v) for group in self._groups for v in group.weights}
        return any(id(v) in own for v in modules.variables_in(module))

    @contextlib.contextmanager
    def adding(
        self, loss_function: Callable[[Seed], tuple[tf.Tensor, Metrics]]
    ) -> Iterator[None]:
        """A context in which each step also minimises `loss_function(seed)`."""
        before, self._added = self._added, loss_function
        try:
            yield
        finally:
            self._added = before

    def minimize(
        self,
        loss_function: Callable[[], Any],
        seed: Seed = None,
        enabled: Any = True,
    ) -> Any:
        """Takes one gradient step, and syncs batch-norm statistics across workers.

        Args:
            loss_function: Returns a scalar loss and a dict of metrics; and any more
                values, which are returned too.
            seed: For any dropout in networks that it calls with `training=True`.
            enabled: A bool or a bool tensor; where it is false, nothing changes.

        Returns:
            The metrics, with "loss", "gradient_norm" and "skipped_fraction"; in a
            tuple with those further values, if there are any.
        """
        statistics = self._statistics
        before, scale = [v.read_value() for v in statistics], self._loss_scale()
        with tf.GradientTape() as tape, gradient_step.running(seed) as step:
            loss, metrics, *more = loss_function()
            if self._added is not None:
                own_seed = seeds.fold_seed(0 if seed is None else seed, -self.count - 9)
                added, own_metrics = self._added(own_seed)
                loss, metrics = loss + added, {**metrics, **own_metrics}
            for layer in self._layers:
                for penalty in step.losses.get(id(layer), ()):
                    loss += tf.reduce_sum(tf.cast(penalty, loss.dtype))
            target = loss if scale is None else loss * scale
        gradients = tape.gradient(
            target,
            [list(group.weights) for group in self._groups],
            unconnected_gradients=tf.UnconnectedGradients.ZERO,
        )
        gradients, after = self._reduce(gradients, [v.read_value() for v in statistics])
        if scale is not None:
            gradients = [
                [adam.scaled(x, 1 / scale) for x in parts] for parts in gradients
            ]

        pairs = list(zip(self._groups, gradients, strict=True))
        norm = tf.sqrt(
            tf.add_n([adam.square_norm(x) for g, xs in pairs if not g.dual for x in xs])
        )
        sums = [tf.reduce_sum(x) for group, xs in pairs if group.dual for x in xs]
        finite = tf.math.is_finite(tf.add_n([norm, *sums, *map(_sum, after)]))
        applied = finite if enabled is True else finite & enabled
        self._apply(pairs, norm, applied, tf.convert_to_tensor(enabled))
        for variable, old, new in zip(statistics, before, after, strict=True):
            variable.assign(tf.where(applied, new, old))

        metrics = {"loss": loss, "gradient_norm": norm, **metrics}
        metrics["skipped_fraction"] = self._count_skip(~finite & enabled, applied)
        if callable(self.rate) and not self._keeps_its_rate:
            metrics["learning_rate"] = scheduled(self.rate, self._steps)
        return (metrics, *more) if more else metrics

    def rate_at(self, steps: float) -> float | None:
        """The learning rate after `steps` environment steps, if it can be known."""
        if not self._keeps_its_rate:
            return float(scheduled(self.rate, steps))
        rate = self._main.own_rate
        # Keras exposes only a schedule's current value, which may rise later.
        is_fixed = isinstance(rate, int | float) or modules.raw(rate) is not None
        return float(tf.convert_to_tensor(rate)) if is_fixed else None

    def _loss_scale(self) -> Any:
        """The factor that keeps float16 gradients from vanishing, if one is needed."""
        if self._scale is not None:
            return self._scale.read_value()
        return self._main.loss_scale() if self._main.scales_loss else None

    def _reduce(self, gradients: list[Any], statistics: list[tf.Tensor]) -> Any:
        """Each group's packed gradients, and the statistics, as means over workers."""
        reducer = self._workers.reducer
        packed = [
            g.packing.pack(x) for g, x in zip(self._groups, gradients, strict=True)
        ]
        dense = [
            x for x in itertools.chain(*packed) if not isinstance(x, tf.IndexedSlices)
        ]
        means, statistics = reducer.mean((dense, statistics))
        means = iter(means)
        return [
            [
                adam.Rows.mean_of(x, reducer)
                if isinstance(x, tf.IndexedSlices)
                else next(means)
                for x in parts
            ]
            for parts in packed
        ], statistics

    def _apply(
        self, pairs: list[Any], norm: tf.Tensor, applied: tf.Tensor, enabled: tf.Tensor
    ) -> None:
        count = self.count.assign_add(tf.cast(applied, tf.int64))
        for group, parts in pairs:
            if self._max_norm is not None and not group.dual:
                factor = self._max_norm / tf.maximum(norm, self._max_norm)
                parts = [adam.scaled(part, factor) for part in parts]
            rate = self.rate if group.rate is None else group.rate
            rate = scheduled(rate, self._steps)
            if group.rule.scales_loss:
                # A loss-scaling optimiser must see a non-finite gradient to lower its
                # scale.
                parts = [
                    adam.scaled(x, tf.where(applied, 1.0, math.nan)) for x in parts
                ]
                group.rule.apply(parts, rate, count, enabled)
            else:
                group.rule.apply(parts, rate, count, applied)
            if (
                isinstance(group.rule, optimizer_adapters.Foreign)
                and replicas.place().total > 1
            ):
                reduction.copy_from_chief(self._workers.reducer, group.weights)
            for dual in group.weights if group.dual else ():
                dual.assign(tf.clip_by_value(dual, *Multiplier.LOG_LIMITS))
        for layer in self._layers:
            for weight in layer.trainable_weights:
                if weight.constraint is not None:
                    weight.assign(weight.constraint(weight))

    def _count_skip(self, skip: tf.Tensor, applied: tf.Tensor) -> tf.Tensor:
        skips = tf.cast(skip, tf.int64)
        self.skipped.assign_add(skips)
        self.skipped_in_a_row.assign(
            (self.skipped_in_a_row + skips) * tf.cast(~applied, tf.int64)
        )
        if self._scale is not None:
            grows = applied & tf.equal(self.count % _STEPS_TO_DOUBLE_THE_LOSS_SCALE, 0)
            self._scale.assign(
                self._scale * tf.where(skip, 0.5, tf.where(grows, 2.0, 1.0))
            )
        return tf.cast(skip, tf.float32)


def _sum(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(values), tf.float32)
