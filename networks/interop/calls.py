"""Calling any network, Sonnet's or Keras's, in training or in inference mode."""

import contextlib
import dataclasses
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.networks import gradient_step
from sestet.networks.interop import modes
from sestet.networks.layers.mlp import MLP
from sestet.utils import seeds
from sestet.utils.distribute import replicas
from sestet.utils.distribute.reduction import Reducer
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.tracing import graphs
from sestet.utils.variables import modules


@dataclasses.dataclass
class Traits:
    """Properties of one or more networks, found at their first call.

    Attributes:
        convolves: Whether they have convolutions.
        half_precision: Whether they compute in float16.
        noisy: Whether they draw random numbers in training mode.
        generators: The states of their random generators.
        statistics: The other variables that they change in training mode.
        frozen: Keras weights behind a `tf.stop_gradient`.
        unsteady: Why an input's output can vary even in inference mode, if it can.
    """

    convolves: bool = False
    half_precision: bool = False
    noisy: bool = False
    generators: Sequence[tf.Variable] = ()
    statistics: Sequence[tf.Variable] = ()
    frozen: Sequence[tf.Variable] = ()
    unsteady: str = ""

    @property
    def has_modes(self) -> bool:
        return self.noisy or bool(self.statistics)


_TRAITS: weakref.WeakKeyDictionary[Any, Traits] = weakref.WeakKeyDictionary()


def traits_of(root: Any) -> Traits:
    """The traits of all the networks in `root` that `call` has called."""
    networks = filter(modules.is_network, modules.parts(root))
    found = [_TRAITS[network] for network in networks if network in _TRAITS]
    return Traits(
        any(x.convolves for x in found),
        any(x.half_precision for x in found),
        any(x.noisy for x in found),
        [v for x in found for v in x.generators],
        list({id(v): v for x in found for v in x.statistics}.values()),
        [v for x in found for v in x.frozen],
        next((x.unsteady for x in found if x.unsteady), ""),
    )


def forget(network: Any) -> None:
    """Drops a network's traits, because it will be built again."""
    _TRAITS.pop(network, None)


def leave_unexamined(root: Any) -> None:
    """Marks inference-only copies, so that `call` does not trace them for traits."""
    for network in filter(modules.is_network, modules.parts(root)):
        _TRAITS.setdefault(network, Traits())


def call(network: Any, *inputs: Any, training: bool = False) -> Any:
    """`network(*inputs)`, with `training` or `is_training` if it takes one.

    Floats of the result are float32, whatever a Keras policy computes in. Inside
    `blocks.Optimizer.minimize`, dropout follows that call's seed, and Keras's
    regularisation losses are added to its loss.
    """
    if not modules.is_network(network) or type(network) is MLP:
        return network(*inputs)
    if network not in _TRAITS:
        outputs = _first_call(network, inputs)
        if not (training or gradient_step.current()):
            return outputs
    step = gradient_step.current()
    if step and training:
        step.reseed(_TRAITS[network].generators)
    outputs = _in_mode(network, inputs, training)
    if step:
        step.note_losses(modules.keras_layers(network), training)
    return outputs


def _in_mode(network: Any, inputs: Sequence[Any], training: bool) -> Any:
    outputs = modes.call_in_mode(network, training, *inputs)
    return tf.nest.map_structure(_float32, outputs)


def _float32(output: Any) -> Any:
    narrow = tf.is_tensor(output) and output.dtype in (tf.float16, tf.bfloat16)
    return tf.cast(output, tf.float32) if narrow else output


def _first_call(network: Any, inputs: Sequence[Any]) -> Any:
    """Makes the weights, and finds the traits."""
    with tf.GradientTape() as tape:
        outputs = _in_mode(network, inputs, False)
        layers = modules.keras_layers(network)
        results = tf.nest.flatten((outputs, [layer.losses for layer in layers]))
    traits = _TRAITS[network] = Traits()
    results = [x for x in results if tf.is_tensor(x) and x.dtype.is_floating]
    keras_weights = set(map(id, modules.variables_in(layers)))
    read = [
        v for v in tape.watched_variables() if id(replicas.whole(v)) in keras_weights
    ]
    if results and read:
        pairs = zip(read, tape.gradient(results, read), strict=True)
        traits.frozen = [replicas.whole(v) for v, slope in pairs if slope is None]
    signature = tf.nest.map_structure(tf.TensorSpec.from_tensor, list(inputs))
    eager = tf.executing_eagerly()  # Otherwise the weights may have no values yet.
    with tf.init_scope():
        _trace_modes(network, signature, traits)
        if eager:
            _start_variances_at_one(network)
            if not traits.unsteady and _mixes_rows(network, signature):
                traits.unsteady = "mixes the samples of a batch"
    return outputs


def _trace_modes(network: Any, signature: Nest, traits: Traits) -> None:
    name = type(network).__name__

    def trace(training: bool) -> tuple[Any, int]:
        """The concrete function, and how many seeds it takes from the step."""

        @tf.function(autograph=False)
        def function(inputs: Nest) -> None:
            _in_mode(network, inputs, training)

        with gradient_step.running(0) as step:
            return function.get_concrete_function(signature), step.draws

    try:
        (inference, always_draws), (training, draws) = trace(False), trace(True)
    except (AttributeError, NotImplementedError, TypeError):
        # The network works only eagerly, for example because it calls `.numpy()`.
        return
    if draws and trace(True)[1] < draws:
        raise SestetError(
            f"{name} calls a networks.Dropout inside a tf.function, which would freeze "
            "its mask. Remove that tf.function; the agent traces the network."
        )
    generators = _generators(network, training)
    state = [v for v in modules.variables_in(network) if not v.trainable]
    unseeded = graphs.draws_from_global_state(training.graph)
    traits.convolves = graphs.convolves(inference.graph)
    traits.half_precision = graphs.has_float16(inference.graph)
    traits.statistics = graphs.written(training.graph, state)
    if graphs.written(training.graph, generators):
        traits.generators = generators
    traits.noisy = bool(draws or traits.generators or unseeded)
    if (
        always_draws
        or graphs.draws_from_global_state(inference.graph)
        or graphs.written(inference.graph, generators)
    ):
        traits.unsteady = "draws random numbers in inference mode"
    elif graphs.written(inference.graph, state):
        traits.unsteady = "changes its statistics in inference mode"
    elif unseeded:
        warnings.warn(
            f"{name} draws from TensorFlow's global generator, so a repeated or "
            "resumed run will get other random numbers. To follow the run's seed, use "
            "networks.Dropout, Keras 3, or a tf.random.Generator. With tf_keras, call "
            "tf_keras.backend.experimental.enable_tf_random_generator() first.",
            stacklevel=2,
        )


def _generators(network: Any, concrete: Any) -> list[tf.Variable]:
    """The states of its `keras.random.SeedGenerator`s and `tf.random.Generator`s."""
    layers = modules.keras_layers(network)
    weights = set(map(id, modules.variables_in(layers)))
    variables = modules.variables_in([layer.variables for layer in layers])
    found = [v for v in variables if id(v) not in weights and v.dtype.is_integer]
    found += [
        x.state for x in modules.parts(network) if isinstance(x, tf.random.Generator)
    ]
    # tf_keras does not expose its generators.
    found += graphs.generator_states(concrete)
    return list({id(v): v for v in found}.values())


def _mixes_rows(network: Any, signature: Nest) -> bool:
    """Whether a sample's output depends on the other samples of its batch."""

    def first_row(other: int) -> Iterator[tf.Tensor]:
        def draw(spec: tf.TensorSpec) -> tf.Tensor:
            rows = [seeds.random_uniform(i, spec.shape[1:]) for i in (0, other)]
            return tf.cast(tf.stack(rows), spec.dtype)

        outputs = _in_mode(network, tf.nest.map_structure(draw, signature), False)
        return (x[:1] for x in tf.nest.flatten(outputs) if tf.is_tensor(x))

    if not all(x.shape[1:].is_fully_defined() for x in tf.nest.flatten(signature)):
        return False
    return any(
        bool(tf.reduce_any(tf.abs(a - b) > 1e-4 * (1 + tf.abs(a))))
        for a, b in zip(first_row(1), first_row(2), strict=True)
        if a.dtype.is_floating
    )


def _start_variances_at_one(network: Any) -> None:
    """Sets batch norm's moving variances to 1.

    Sonnet starts them at 0, which would magnify all inputs until the first update.
    """
    for part in modules.parts(network):
        if isinstance(part, snt.BatchNorm) and part.moving_variance.average is not None:
            variance = part.moving_variance.average
            variance.assign(
                variance + tf.cast(~tf.reduce_any(variance > 0), variance.dtype)
            )


@contextlib.contextmanager
def moving_statistics(root: Any, seed: seeds.Seed, reducer: Reducer) -> Iterator[bool]:
    """A context for updating batch-norm statistics outside a gradient step.

    It yields whether `root` has any such statistics. On exit they are averaged over the
    workers, or all restored if one is not finite.
    """
    statistics = [v for v in traits_of(root).statistics if v.dtype.is_floating]
    before = [variable.read_value() for variable in statistics]
    with gradient_step.running(seed):
        yield bool(statistics)
    if statistics:
        after = reducer.mean([variable.read_value() for variable in statistics])
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(x)) for x in after])
        for variable, old, new in zip(statistics, before, after, strict=True):
            variable.assign(tf.where(finite, new, old))
