"""Questions about a traced graph."""

import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from sestet.utils.distribute import replicas

_READS = ("Identity", "ReadVariableOp", "ResourceGather", "VariableShape")
_WRITES = ("Assign", "ResourceS", "RngReadAndSkip")
_GLOBAL_DRAWS = ("Random", "TruncatedNormal", "Multinomial")


def _nodes(graph: tf.Graph) -> Iterator[Any]:
    """A graph's ops, with those of the functions, branches and loops inside."""
    definition = graph.as_graph_def()
    yield from definition.node
    for function in definition.library.function:
        yield from function.node_def


def convolves(graph: tf.Graph) -> bool:
    return any(x.op.startswith(("Conv", "DepthwiseConv")) for x in _nodes(graph))


def has_float16(graph: tf.Graph) -> bool:
    half = tf.float16.as_datatype_enum
    return any("T" in x.attr and x.attr["T"].type == half for x in _nodes(graph))


def draws_from_global_state(graph: tf.Graph) -> bool:
    return any(node.op.startswith(_GLOBAL_DRAWS) for node in _nodes(graph))


def depends(outputs: Sequence[tf.Tensor], sources: Sequence[tf.Tensor]) -> bool:
    """Whether data flows from any of a graph's `sources` to any of its `outputs`."""
    seen, frontier = set(), [tensor.op for tensor in outputs]
    while frontier:
        op = frontier.pop()
        if op not in seen:
            seen.add(op)
            frontier += [tensor.op for tensor in op.inputs]
    return any(tensor.op in seen for tensor in sources)


def generator_states(concrete: Any) -> list[tf.Variable]:
    """The states of the `tf.random.Generator`s that a concrete function draws from."""
    drawn = {
        id(outer)
        for outer, inner in concrete.graph.captures
        if any(op.type == "RngReadAndSkip" for op in inner.consumers())
    }
    return [v for v in variables(concrete) if handle_id(v) in drawn]


def handle_of(variable: tf.Variable) -> tf.Tensor:
    """The tensor by which a function captures a variable."""
    return replicas.first(variable).handle


def handle_id(variable: tf.Variable) -> int:
    return id(handle_of(variable))


def variables(concrete: Any) -> list[tf.Variable]:
    """The variables that a concrete function uses, in the same order in each run."""
    places = {id(x): i for i, x in enumerate(concrete.captured_inputs)}
    found = {places.get(handle_id(x)): replicas.whole(x) for x in concrete.variables}
    return [found[i] for i in range(len(places)) if i in found]


def call_on(
    stand_ins: Mapping[int, tf.Variable], concrete: Any, inputs: Sequence[Any]
) -> list[tf.Tensor]:
    """Calls a concrete function with `stand_ins` for some variables, by `handle_id`."""
    if not concrete.outputs:
        return []
    captured = [
        handle_of(stand_ins[id(x)]) if id(x) in stand_ins else x
        for x in concrete.captured_inputs
    ]
    return tf.raw_ops.StatefulPartitionedCall(
        args=[*inputs, *captured], Tout=[x.dtype for x in concrete.outputs], f=concrete
    )


def written(graph: Any, variables: Sequence[tf.Variable]) -> list[tf.Variable]:
    """The `variables` that a function's graph may change."""
    inside = {id(outer): inner for outer, inner in graph.captures}
    assigns = any(node.op.startswith(_WRITES) for node in _nodes(graph))
    return [
        variable
        for variable in variables
        if assigns
        and handle_id(variable) in inside
        and any(op.type not in _READS for op in inside[handle_id(variable)].consumers())
    ]


def digest(graph: tf.Graph) -> bytes:
    """A hash of a graph that ignores names, since those contain serial numbers."""
    definition = graph.as_graph_def()
    functions = {x.signature.name: x for x in definition.library.function}

    def of_nodes(nodes: Any, arguments: Any = (), results: Any = ()) -> Any:
        places = {x.name: str(i) for i, x in enumerate([*arguments, *nodes])}

        def by_place(source: str) -> str:
            return re.sub(r"[^:^]+", lambda name: places[name[0]], source, count=1)

        total = hashlib.sha256(repr(list(map(by_place, results))).encode())
        for node in nodes:
            node.name, node.input[:] = "", list(map(by_place, node.input))
            for label in ("_gradient_op_type", "_user_specified_name"):
                node.attr.pop(label, None)
            for value in node.attr.values():
                for called in (
                    [value.func] if value.HasField("func") else value.list.func
                ):
                    called.name = of_function(called.name)
            total.update(node.SerializeToString(deterministic=True))
        return total

    @functools.cache
    def of_function(name: str) -> str:
        function, signature = functions[name], functions[name].signature
        results = [function.ret[x.name] for x in signature.output_arg]
        results += sorted(f"^{x}" for x in function.control_ret.values())
        total = of_nodes(function.node_def, signature.input_arg, results)
        for field in ("node_def", "ret", "control_ret"):
            function.ClearField(field)
        for named in (signature, *signature.input_arg, *signature.output_arg):
            named.name = ""
        signature.ClearField("control_output")
        for argument in function.arg_attr.values():
            argument.attr.pop("_user_specified_name", None)
        total.update(function.SerializeToString(deterministic=True))
        return total.hexdigest()

    return of_nodes(definition.node).digest()
