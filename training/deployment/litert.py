"""Converting a saved policy to LiteRT."""

import pathlib
import re
import tempfile
from typing import Any

import tensorflow as tf

from sestet.training.deployment import inputs, policy_specs
from sestet.training.runs import files
from sestet.utils import masks, observations
from sestet.utils.errors import SestetError
from sestet.utils.specs import Spec

_GATHERED = (tf.float32, tf.bool, tf.uint8, tf.int8, tf.int16, tf.int32, tf.int64)


def _value_faults(
    batch: dict[str, tf.Tensor], leaves: policy_specs.Leaves
) -> list[tf.Tensor]:
    """Flags for the observation's values, in dtypes that LiteRT can compare."""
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
        faults += observations.value_faults(leaf, spec).values()
    return faults


def _guarded(policy: Any) -> Any:
    """The policy's `serving_default`, failing on input that is not sound.

    LiteRT has no assertions, but it refuses an index that is out of bounds.
    """
    signature = policy.signatures["serving_default"]
    wanted = signature.structured_input_signature[1]
    known = policy_specs.carried_by(policy)

    def serve(*leaves: tf.Tensor) -> dict[str, tf.Tensor]:
        batch = dict(zip(wanted, leaves, strict=True))
        faults = [*inputs.shape_faults(batch).values(), *_value_faults(batch, known)]
        index = tf.reduce_max([tf.cast(fault, tf.int32) for fault in faults])
        outputs = signature(**batch)
        name = min(outputs, key=lambda name: outputs[name].dtype not in _GATHERED)
        dtype = outputs[name].dtype
        through = tf.cast(outputs[name], dtype if dtype in _GATHERED else tf.float32)
        return outputs | {name: tf.cast(tf.gather(through[None], index), dtype)}

    return tf.function(serve, input_signature=list(wanted.values()), autograph=False)


def convert(saved_model: pathlib.Path) -> bytes:
    """The policy's signatures as a model of built-in ops."""
    with files.plain_path(saved_model) as folder:
        policy = tf.saved_model.load(str(folder))
    if table := policy_specs.schema_in(policy):
        for column in (*table.features, table.action):
            if column.labels is not None and column.dtype == "string":
                raise SestetError(
                    f"LiteRT cannot look up the strings of the column {column.name!r}. "
                    "Export a SavedModel instead, or number the labels in the table."
                )
    module = tf.Module()
    module.weights = policy.weights
    signatures = {**policy.signatures, "serving_default": _guarded(policy)}
    signatures.pop("sample", None)  # LiteRT lacks the integer ops of our draws.
    with tempfile.TemporaryDirectory() as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, scratch, signatures, options)
        with files.plain_path(scratch) as folder:
            return _convert(folder)


def _convert(saved_model: pathlib.Path) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        return converter.convert()
    except Exception as error:  # The converter's own error type is not public.
        ops = dict.fromkeys(re.findall(r"^\ttf\.(\w+\(.*?\))", str(error), re.M))
        cause = (
            f"it has no built-in op for {', '.join(ops)}" if ops else str(error)[:300]
        )
        raise SestetError(
            f"LiteRT cannot hold this policy: {cause}. Export a SavedModel instead, or "
            "do without those ops and dtypes."
        ) from error
