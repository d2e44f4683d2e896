"""Converting a saved policy to LiteRT, optionally with quantised weights."""

import io
import pathlib
import re
import zipfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sestet.training.deployment import guards, metadata
from sestet.training.policies import policy_specs
from sestet.training.policies.signatures import named, traced
from sestet.training.runs import destinations, files
from sestet.utils.errors import SestetError, import_extra

QUANTIZATIONS = ("int8", "float16")


def convert(policy: Any, quantize: str | None = None) -> bytes:
    """A loaded policy's greedy actions as a model of built-in ops."""
    if table := policy_specs.schema_in(policy):
        for column in (*table.features, table.action):
            if column.labels is not None and column.dtype == "string":
                raise SestetError(
                    f"LiteRT cannot look up the strings of the column {column.name!r}. "
                    "Export a SavedModel or ONNX, or number the labels in the table."
                )
    module = tf.Module()
    module.weights = policy.weights
    # LiteRT lacks the ops that parse examples, and the integer ops that sampling uses.
    signatures = {"serving_default": guards.guarded(policy)}
    if "initial_state" in policy.signatures:
        signatures["initial_state"] = traced(
            lambda batch_size: named("state", policy.initial_state(batch_size)),
            tf.TensorSpec([], tf.int32, "batch_size"),
        )
    with destinations.scratch_in(None) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(scratch / "saved"), signatures, options)
        with files.plain_path(scratch / "saved") as folder:
            return _convert(folder, quantize)


def _convert(saved_model: pathlib.Path, quantize: str | None) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "float16":
        converter.target_spec.supported_types = [tf.float16]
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


def runner(model: bytes) -> Callable[..., dict[str, Any]]:
    """The model's `serving_default`, in LiteRT's interpreter."""
    module = import_extra("ai_edge_litert.interpreter", "Quantising", "litert")
    interpreter = module.Interpreter(model_content=model)
    return interpreter.get_signature_runner("serving_default")


def described(model: bytes, description: metadata.Description) -> bytes:
    """The model with a zip archive at its end, which is how LiteRT attaches files."""
    both = io.BytesIO(model)
    with zipfile.ZipFile(both, "a") as archive:
        # No date, so the bytes are reproducible.
        entry = zipfile.ZipInfo(metadata.FILE)
        archive.writestr(entry, metadata.to_json(description))
    return both.getvalue()
