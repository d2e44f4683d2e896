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


def _value_faults(
    batch: dict[str, tf.Tensor], leaves: policy_specs.Leaves
) -> list[tf.Tensor]:
    """Flags for the observation's values, in dtypes that every format can compare."""
    faults: list[tf.Tensor] = []
    for (path, spec), name in zip(
        leaves.items(), inputs.signature_names(leaves), strict=True
    ):
        if name not in batch or path.split("/")[1:2] == [masks.MASK_KEY]:
            continue
        if spec.dtype.is_floating:
            leaf, spec = tf.cast(batch[name], tf.float32), Spec(spec.shape)
        elif isinstance(spec, Spec) and spec.categorical:
            leaf = tf.cast(batch[name], tf.int64)
            spec = Spec(spec.shape, tf.int64, spec.minimum, spec.maximum, True)
        else:
            continue
        faults += observation_checks.value_faults(leaf, spec).values()
    return faults


def guarded(policy: Any) -> Any:
    """A loaded policy's `serving_default`, failing on input that is not sound.

    LiteRT and ONNX Runtime both refuse an index that is out of bounds.
    """
    signature = policy.signatures["serving_default"]
    wanted = dict(sorted(signature.structured_input_signature[1].items()))
    known = policy_specs.carried_by(policy)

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
