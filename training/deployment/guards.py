"""Checks of a policy's inputs for formats that have no assertions."""

from typing import Any

import tensorflow as tf

from sestet.training.policies import inputs, policy_specs
from sestet.utils import masks, observation_checks
from sestet.utils.specs import Spec

_GATHERED = (
    *(tf.float32, tf.bool, tf.string),
    *(tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64),
)


def _checked_inputs(policy: Any) -> policy_specs.Leaves:
    """The specs of the inputs whose values need checking, by signature name."""
    leaves = policy_specs.carried_by(policy)
    exempt = {x for x in leaves if x.split("/")[1:2] == [masks.MASK_KEY]}
    if table := policy_specs.schema_in(policy):
        columns = {f"observation/{x.name}": x for x in table.features}
        leaves = {path: columns[path].raw_spec for path in sorted(columns)}
        exempt = {path for path, x in columns.items() if x.flagged}
    pairs = zip(inputs.names_in(policy, leaves), leaves, strict=True)
    return {name: leaves[path] for name, path in pairs if path not in exempt}


def _value_faults(
    batch: dict[str, tf.Tensor], leaves: policy_specs.Leaves
) -> list[tf.Tensor]:
    """Flags for invalid observation values, in dtypes that all formats support."""
    faults: list[tf.Tensor] = []
    for name, spec in leaves.items():
        if name not in batch:
            continue
        if spec.dtype.is_floating:
            leaf, spec = tf.cast(batch[name], tf.float32), Spec(batch[name].shape[1:])
        elif isinstance(spec, Spec) and spec.categorical:
            leaf = tf.cast(batch[name], tf.int64)
            spec = Spec(spec.shape, tf.int64, spec.minimum, spec.maximum, True)
        else:
            continue
        faults += observation_checks.value_faults(leaf, spec).values()
    return faults


def guarded(policy: Any) -> Any:
    """A loaded policy's `serving_default`, changed to fail on invalid input.

    Invalid input causes an out-of-bounds index, which LiteRT and ONNX Runtime reject.
    """
    signature = policy.signatures["serving_default"]
    wanted = dict(sorted(signature.structured_input_signature[1].items()))
    known = _checked_inputs(policy)

    def serve(*leaves: tf.Tensor) -> dict[str, tf.Tensor]:
        batch = dict(zip(wanted, leaves, strict=True))
        faults = [*inputs.shape_faults(batch).values(), *_value_faults(batch, known)]
        index = tf.reduce_max([tf.cast(fault, tf.int32) for fault in faults])
        outputs = signature(**batch)
        name = min(outputs, key=lambda name: outputs[name].dtype not in _GATHERED)
        dtype = outputs[name].dtype
        through = tf.cast(outputs[name], dtype if dtype in _GATHERED else tf.float32)
        size = tf.shape(through)[0]
        rows = tf.range(size) + index * size
        return outputs | {name: tf.cast(tf.gather(through, rows), dtype)}

    return tf.function(serve, input_signature=list(wanted.values()), autograph=False)
