"""Converting a saved policy to LiteRT."""

import pathlib
import re

import tensorflow as tf

from sestet.utils.errors import SestetError


def convert(saved_model: pathlib.Path) -> bytes:
    """The policy's signatures as a model of built-in ops."""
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
