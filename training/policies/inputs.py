"""The names of an export's inputs, and the checks of them inside its graph."""

import collections
import functools
import re
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from sestet.utils import nests, specs
from sestet.utils.errors import assert_none
from sestet.utils.nests import Nest


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


def signature_names(leaf_names: Iterable[str], spell_out: bool = True) -> list[str]:
    """A distinct name for each leaf: `observation_arm_0` for `observation/arm/0`.

    Signature names must be ASCII. With `spell_out`, a name that would be empty or a
    duplicate has its other characters written as code points: `u20ac` for a euro sign.
    """
    leaf_names = list(leaf_names)
    uses = collections.Counter(map(_plain, leaf_names))
    names: list[str] = []
    for leaf_name in leaf_names:
        name = _plain(leaf_name)
        is_lost = uses[name] > 1 or _plain(leaf_name.rpartition("/")[2]) == "_"
        if spell_out and is_lost:
            name = _plain(
                re.sub(
                    r"[^\w/ .-]", lambda x: f"u{ord(x[0]):04x}", leaf_name, flags=re.A
                )
            )
        # TensorFlow Serving encodes an output whose name ends in "_bytes" as base64.
        while name in names or name.endswith("_bytes"):
            name += "_"
        names.append(name)
    return names


def shape_faults(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Maps error messages to flags, for inputs whose shape is not the traced one.

    Neither a signature nor LiteRT checks shapes. Whole shape vectors are compared,
    since a graph optimiser would replace a single dimension by its traced size.
    """
    faults = {}
    size = tf.shape(next(iter(batch.values())))[:1]
    for name, tensor in batch.items():
        shape = tensor.shape[1:].as_list()
        wanted = tf.concat([size, [*shape, -1]], 0)
        # Padded, so that a shape of the wrong rank can still be compared.
        came = tf.concat([tf.raw_ops.Shape(input=tensor), [-1] * (len(shape) + 2)], 0)
        complaint = f"{name}: expected shape {('batch', *shape)}".replace("'", "")
        faults[complaint] = tf.reduce_any(came[: len(shape) + 2] != wanted)
    return faults


def _is_pixels(spec: specs.Spec) -> bool:
    return spec.dtype == tf.uint8 and len(spec.shape) > 0 and not spec.categorical


def _forms(observation_spec: Nest) -> list[Nest]:
    """The specs unchanged, then variants that have NumPy's usual dtypes."""

    def form(pixels: tf.DType, wide: bool) -> Nest:
        def leaf(spec: specs.Spec) -> tf.TensorSpec:
            dtype = pixels if _is_pixels(spec) else spec.dtype
            if wide and not (_is_pixels(spec) or dtype.is_bool):
                dtype = tf.float64 if dtype.is_floating else tf.int64
            return tf.TensorSpec([None, *spec.shape], dtype)

        return tf.nest.map_structure(leaf, observation_spec)

    usual = (tf.uint8, tf.int64, tf.float32, tf.float64)
    forms = [form(pixels, wide) for wide in (False, True) for pixels in usual]
    return list({tuple(tf.nest.flatten(x)): x for x in forms}.values())


def _cast_without_loss(observation: Nest, observation_spec: Nest) -> Nest:
    leaves = []
    for (path, spec), leaf in zip(
        nests.flatten_with_paths(observation_spec),
        tf.nest.flatten(observation),
        strict=True,
    ):
        leaves.append(tf.cast(leaf, spec.dtype))
        if spec.dtype.is_integer and leaf.dtype != spec.dtype:
            where = nests.path_name("observation", path)
            lost = tf.reduce_any(tf.cast(leaves[-1], leaf.dtype) != leaf)
            assert_none({specs.lossy_cast(where, spec.dtype, leaf.dtype.name): lost})
    return tf.nest.pack_sequence_as(observation_spec, leaves)


def refusing_lossy_pixels(function: Any, observation_spec: Nest) -> Any:
    """Makes a `tf.function` of an observation reject pixels, like 0.7, not uint8.

    With an input signature, arrays are cast before the graph sees them. So a function
    that takes pixels gets no signature, and is traced for each of the usual dtypes.
    """
    if not any(map(_is_pixels, tf.nest.flatten(observation_spec))):
        return function

    @functools.wraps(function.python_function)
    def casting(observation: Nest, *others: Nest) -> Any:
        return function(_cast_without_loss(observation, observation_spec), *others)

    lenient = tf.function(casting, autograph=False)
    for form in _forms(observation_spec):
        lenient.get_concrete_function(form, *function.input_signature[1:])
    return lenient


def names_in(policy: Any, leaf_names: Iterable[str]) -> list[str]:
    """A loaded policy's `signature_names`. Older policies had no `spell_out`."""
    leaf_names = list(leaf_names)
    taken = policy.signatures["serving_default"].structured_input_signature[1]
    names = signature_names(leaf_names)
    fit = all(x in taken for x in names if x.startswith("observation"))
    return names if fit else signature_names(leaf_names, spell_out=False)
