"""Converting a saved policy to LiteRT."""

import pathlib

import tensorflow as tf


def convert(saved_model: pathlib.Path) -> bytes:
    """The policy's signatures as a model of built-in ops."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter.convert()
