"""Questions about a traced graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

_READS = ("Identity", "ReadVariableOp", "ResourceGather", "VariableShape")
_STATEFUL_DRAWS = ("Random", "TruncatedNormal", "Multinomial", "RngReadAndSkip")


def _nodes(graph: tf.Graph) -> Iterator[Any]:
    """Its ops, with those of the functions, branches and loops inside."""
    definition = graph.as_graph_def()
    yield from definition.node
    for function in definition.library.function:
        yield from function.node_def


def convolves(graph: tf.Graph) -> bool:
    return any(x.op.startswith(("Conv", "DepthwiseConv")) for x in _nodes(graph))


def has_float16(graph: tf.Graph) -> bool:
    half = tf.float16.as_datatype_enum
    return any("T" in x.attr and x.attr["T"].type == half for x in _nodes(graph))


def draws_statefully(graph: tf.Graph) -> bool:
    return any(node.op.startswith(_STATEFUL_DRAWS) for node in _nodes(graph))


def written(graph: Any, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    """Those of `variables` that a function's graph may change."""
    inside = {id(outer): inner for outer, inner in graph.captures}
    assigns = any(node.op.startswith(("Assign", "ResourceS")) for node in _nodes(graph))
    return [
        variable
        for variable in variables
        if assigns
        and id(variable.handle) in inside
        and any(op.type not in _READS for op in inside[id(variable.handle)].consumers())
    ]
