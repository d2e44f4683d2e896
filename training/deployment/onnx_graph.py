"""Converting a saved policy to ONNX."""

import logging
import math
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

_OPSET, _OPSET_WITH_REGEX = 18, 20
_ADVICE = "Export a SavedModel instead, or do without those ops and dtypes."


def _extra(module: str) -> ModuleType:
    return import_extra(module, "Exporting to ONNX", "onnx")


def _known_labels(
    columns: list[schema.Column], match: str
) -> tuple[schema.Column, list[str], np.ndarray]:
    """A column with the rule `match`, and the labels and hashes of all such columns."""
    rule = schema.Column("", "string", match=match)
    texts = sorted({text for x in columns if x.match == match for text in x.spellings})
    hashes = rule.keys(tf.constant(texts, tf.string)).numpy()
    hashes, firsts = np.unique(hashes, return_index=True)
    return rule, [texts[x] for x in firsts], hashes


def _lookup_handlers(policy: Any) -> dict[str, Any]:
    """ONNX's forms of the ops in `Column.keys`, which tf2onnx lacks.

    ONNX cannot edit or hash text. So the edits are dropped, and the hash is looked up
    by regular expressions that match every spelling of the known labels.
    """
    table = policy_specs.schema_in(policy)
    columns = [x for x in table.features if x.dtype == "string"] if table else []
    known = {x: _known_labels(columns, x) for x in {x.match for x in columns}}
    types = _extra("onnx").TensorProto
    int64 = types.INT64
    matches: dict[str, Any] = {}

    def edit(match: str) -> Callable[..., None]:
        """A handler that drops a text op, and records the `Column.match` it implies."""

        def handle(graph: Any, node: Any, *_: Any) -> None:
            before = matches.get(node.input[0], match)
            matches[node.output[0]] = before if match == schema.EXACT else match
            node.type = "Identity"
            for name in list(node.attr):
                del node.attr[name]

        return handle

    def hash_bucket(graph: Any, node: Any, *_: Any) -> None:
        rule, texts, hashes = known[matches[node.input[0]]]
        shape = graph.get_shape(node.output[0])

        def make(kind: str, sources: list[str], dtype: int, **attributes: Any) -> str:
            return graph.make_node(
                kind,
                sources,
                attributes,
                shapes=[shape],
                dtypes=[dtype],
                infer_shape_dtype=False,
            ).output[0]

        def constant(name: str, value: Any) -> str:
            return graph.make_const(f"{node.name}/{name}", np.int64(value)).output[0]

        # The labels form a square, with a short pattern for each row and each column.
        # The two that match add up to the label's number, which is 0 for unseen text.
        side = math.isqrt(len(texts)) + 1
        by_column = {j + 1: texts[j::side] for j in range(side)}
        by_row = {i: texts[i : i + side] for i in range(side, len(texts), side)}
        zero, number = constant("zero", 0), None
        for i, (worth, labels) in enumerate([*by_column.items(), *by_row.items()]):
            pattern = rule.pattern(labels)
            found = make("RegexFullMatch", node.input[:1], types.BOOL, pattern=pattern)
            worth_of = constant(f"worth{i}", worth * bool(labels))
            part = make("Where", [found, worth_of, zero], int64)
            number = make("Add", [number, part], int64) if number else part
        del node.attr["num_buckets"]
        node.type = "Gather"
        graph.replace_inputs(node, [constant("hashes", [-1, *hashes]), number])

    def lower_bound(graph: Any, node: Any, *_: Any) -> None:
        """The count of the sorted keys [B, K] that are less than each value [B, N].

        Only the policies of older runs have this op.
        """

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
        "StaticRegexReplace": (edit(schema.ID), []),
        "StringLower": (edit(schema.ANY_CASE), []),
        "StringStrip": (edit(schema.EXACT), []),
        "StringToHashBucketFast": (hash_bucket, []),
        "LowerBound": (lower_bound, []),
    }


def convert(policy: Any, description: metadata.Description) -> bytes:
    """A loaded policy's `serving_default`, as a model that carries its description."""
    tf2onnx, onnx = _extra("tf2onnx"), _extra("onnx")
    function, logger = guards.guarded(policy), logging.getLogger("tf2onnx")
    # tf2onnx logs the ops that it cannot convert, and leaves them in the model.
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
    if any(x.op_type == "RegexFullMatch" for x in nodes):
        next(x for x in model.opset_import if not x.domain).version = _OPSET_WITH_REGEX
        model.ir_version = max(model.ir_version, 9)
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
