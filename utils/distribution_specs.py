"""Storing distributions as tensors, and building them again."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from sestet.utils import nests, specs
from sestet.utils.nests import Nest

tfd = tfp.distributions
tfb = tfp.bijectors


def _is_component(value: Any) -> bool:
    return isinstance(value, tfd.Distribution | tfb.Bijector)


def _parts(component: Any) -> dict[str, Any]:
    """The constructor arguments that hold tensors, distributions or bijectors."""
    parts = {}
    for name, value in component.parameters.items():
        if name == "reinterpreted_batch_ndims":
            continue
        if any(tf.is_tensor(x) or _is_component(x) for x in tf.nest.flatten(value)):
            parts[name] = value
        elif isinstance(value, np.ndarray | list) and _is_parameter(component, name):
            dtype = component.dtype
            is_real = dtype is not None and dtype.is_floating
            parts[name] = tf.convert_to_tensor(value, dtype if is_real else None)
    return parts


def _is_parameter(component: Any, name: str) -> bool:
    properties = type(component).parameter_properties().get(name)
    return properties is not None and not properties.specifies_shape


def _parameters(component: Any, outer_shape: list[Any], batch_rank: int) -> Nest:
    """The tensors of `component`, which is used with `batch_rank` batch axes."""
    if isinstance(component, tfd.Independent):
        batch_rank += (
            component.event_shape.rank - component.distribution.event_shape.rank
        )

    def extract(name: str, value: Any) -> Nest:
        if isinstance(value, tfb.Bijector):
            inputs = (
                component.distribution.event_shape.rank
                if isinstance(component, tfd.Distribution)
                else component.forward_min_event_ndims
            )
            rank = batch_rank + inputs - value.forward_min_event_ndims
            return _parameters(value, outer_shape, rank)
        if isinstance(value, tfd.Distribution):
            return _parameters(value, outer_shape, batch_rank)
        tensor = tf.convert_to_tensor(value)
        properties = type(component).parameter_properties()[name]
        rank = batch_rank + (properties.instance_event_ndims(component) or 0)
        shape = [1] * (rank - tensor.shape.rank) + nests.shape_of(tensor)
        full = outer_shape + shape[len(outer_shape) :]
        return tf.broadcast_to(tf.reshape(tensor, shape), full)

    return {
        name: tf.nest.map_structure(lambda x, name=name: extract(name, x), value)
        for name, value in _parts(component).items()
    }


def distribution_parameters(distributions: Nest, outer_rank: int = 1) -> Nest:
    """The tensors that define each distribution, as a dict in place of each leaf.

    Each tensor has the distribution's first `outer_rank` batch axes, even if the whole
    batch shares its value, so that it can be stored with each transition.
    """

    def extract(distribution: Any) -> Nest:
        shape = distribution.batch_shape
        outer = [
            distribution.batch_shape_tensor()[axis] if size is None else size
            for axis, size in enumerate(shape.as_list()[:outer_rank])
        ]
        return _parameters(distribution, outer, shape.rank)

    return tf.nest.map_structure(extract, distributions)


class _Recipe:
    """A distribution's or bijector's class and its arguments that are not tensors."""

    def __init__(self, component: Any) -> None:
        parts = _parts(component)
        self._type = type(component)
        self._constants = {
            name: tf.get_static_value(value) if tf.is_tensor(value) else value
            for name, value in component.parameters.items()
            if name not in parts
        }
        self._parts = tf.nest.map_structure(
            lambda part: _Recipe(part) if _is_component(part) else None, parts
        )

    def build(self, parameters: Nest) -> Any:
        return self._type(**self._constants, **_build(self._parts, parameters))


def _build(recipes: Nest, parameters: Nest) -> Nest:
    leaves = [
        value if recipe is None else recipe.build(value)
        for path, recipe in nests.flatten_with_paths(recipes)
        for value in [nests.at_path(parameters, path)]
    ]
    return tf.nest.pack_sequence_as(recipes, leaves)


class DistributionSpec:
    """How to rebuild a distribution from the tensors of `distribution_parameters`.

    Attributes:
        parameter_specs: Their `tf.TensorSpec`s, without the outer axes.
    """

    def __init__(self, distribution: Any, outer_rank: int = 1) -> None:
        """Copies the structure of an example with `outer_rank` leading batch axes."""
        self._recipe = _Recipe(distribution)
        self.parameter_specs = specs.specs_of(
            distribution_parameters(distribution, outer_rank), outer_rank
        )

    def build(self, parameters: Nest, name: str = "parameters") -> Any:
        """The distribution, for parameters with any outer axes."""
        specs.get_outer_rank(parameters, self.parameter_specs, name)
        return self._recipe.build(parameters)


def nested_distributions_from_specs(specs: Nest, parameters: Nest) -> Nest:
    """Rebuilds a nest of distributions from its `DistributionSpec`s and tensors."""
    expected = tf.nest.map_structure(lambda spec: spec.parameter_specs, specs)
    nests.assert_same_structure(expected, parameters, "parameters")
    leaves = [
        spec.build(nests.at_path(parameters, path), nests.path_name("parameters", path))
        for path, spec in nests.flatten_with_paths(specs)
    ]
    return tf.nest.pack_sequence_as(specs, leaves)
