"""Converting a saved policy to ONNX."""

import logging
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.data.logged import schema
from sestet.training.deployment import guards, metadata
from sestet.training.policies import policy_specs
from sestet.utils.errors import SestetError, import_extra

_OPSET = 18
_ADVICE = "Export a SavedModel instead, or do without those ops and dtypes."


def _extra(module: str) -> ModuleType:
    return import_extra(module, "Exporting to ONNX", "onnx")


def _lookup_handlers(policy: Any) -> dict[str, Any]:
    """ONNX's forms of the ops in `Column.find`, which tf2onnx lacks."""
    table = policy_specs.schema_in(policy)
    columns = [x for x in table.features if x.dtype == "string"] if table else []
    labels = sorted({label.strip() for x in columns for label in x.labels or ()})
    hashes = schema.search_keys(tf.constant(labels, tf.string)).numpy().tolist()
    int64 = _extra("onnx").TensorProto.INT64

    def strip(graph: Any, node: Any, *_: Any) -> None:
        node.type = "Identity"

    def hash_bucket(graph: Any, node: Any, *_: Any) -> None:
        """The hashes of the known labels, from a list."""
        del node.attr["num_buckets"]
        node.type, node.domain = "LabelEncoder", "ai.onnx.ml"
        node.set_attr("keys_strings", labels)
        node.set_attr("values_int64s", hashes)

    def lower_bound(graph: Any, node: Any, *_: Any) -> None:
        """The count of the sorted keys [B, K] that are less than each value [B, N]."""

        def with_axis(kind: str, tensor: str, axis: int, **attributes: int) -> str:
            axes = graph.make_const(
                f"{node.name}/{kind}{axis}", np.full(1, axis, np.int64)
            )
            return graph.make_node(kind, [tensor, *axes.output], attributes).output[0]

        keys = with_axis("Unsqueeze", node.input[0], 1)
        values = with_axis("Unsqueeze", node.input[1], 2)
        less = graph.make_node("Less", [keys, values]).output
        ones = graph.make_node("Cast", less, {"to": int64}).output[0]
        node.type = "Cast"
        graph.replace_inputs(node, [with_axis("ReduceSum", ones, 2, keepdims=0)])
        node.set_attr("to", graph.get_dtype(node.output[0]))

    return {
        "StringStrip": (strip, []),
        "StringToHashBucketFast": (hash_bucket, []),
        "LowerBound": (lower_bound, []),
    }


def convert(policy: Any, description: metadata.Description) -> bytes:
    """A loaded policy's `serving_default`, as a model that carries its description."""
    tf2onnx, onnx = _extra("tf2onnx"), _extra("onnx")
    function, logger = guards.guarded(policy), logging.getLogger("tf2onnx")
    # It logs the ops that it cannot convert, and leaves them in the model.
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        model, _ = tf2onnx.convert.from_function(
            function,
            function.input_signature,
            _OPSET,
            custom_op_handlers=_lookup_handlers(policy),
        )
    except Exception as error:  # The converter has no error type of its own.
        raise SestetError(
            f"ONNX cannot hold this policy: {error!s:.300}. {_ADVICE}"
        ) from error
    finally:
        logger.setLevel(level)
    nodes = model.graph.node
    if lacking := {x.op_type for x in nodes if not onnx.defs.has(x.op_type, x.domain)}:
        raise SestetError(
            f"ONNX cannot hold this policy: it has no op for "
            f"{', '.join(sorted(lacking))}. {_ADVICE}"
        )
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.graph.name, model.graph.doc_string = "policy", ""
    onnx.helper.set_model_props(model, {"sestet": metadata.to_json(description)})
    return model.SerializeToString()


def runner(model: bytes) -> Callable[..., dict[str, Any]]:
    """The model in ONNX Runtime, whose kernels cover fewer dtypes than ONNX does."""
    runtime = _extra("onnxruntime")
    try:
        session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its error types are not public.
        cause = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        raise SestetError(
            f"ONNX Runtime cannot run this policy: {cause:.300}. {_ADVICE}"
        ) from error
    names = [x.name for x in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))
