"""Rejecting SavedModels with ops that touch files, which no policy needs."""

import pathlib
import re

from tensorflow.core.protobuf import saved_model_pb2

from sestet.utils.errors import SestetError

_FILE_OPS = re.compile(
    r"(Read|Write)File|Save(Slices)?|Create.*Writer|.*Dataset.*|Debug.*"
)
_CHECKPOINT_OPS = ("SaveV2", "MergeV2Checkpoints")


def require_none(folder: pathlib.Path) -> None:
    """Refuses a SavedModel that has such an op, without running any of it."""
    try:
        data = (folder / "saved_model.pb").read_bytes()
        model = saved_model_pb2.SavedModel.FromString(data)
    except Exception as error:  # An OSError, or one of protobuf's.
        raise SestetError(f"{folder} is not a whole SavedModel: {error}") from error
    for meta_graph in model.meta_graphs:
        graph, has_objects = (
            meta_graph.graph_def,
            meta_graph.HasField("object_graph_def"),
        )
        functions = {x.signature.name: x.node_def for x in graph.library.function}
        for name, nodes in (("", graph.node), *functions.items()):
            # In a TensorFlow 2 model, the top graph holds only the saver, and only a
            # TensorFlow 1 loader would run it.
            is_saver = "_traced_save_" in name or (has_objects and not name)
            for node in nodes:
                stream = node.attr.get("output_stream")
                if (
                    _FILE_OPS.fullmatch(node.op)
                    or (node.op in _CHECKPOINT_OPS and not is_saver)
                    or (stream is not None and stream.s.startswith(b"file:"))
                ):
                    raise SestetError(
                        f"The policy in {folder} has the op {node.op!r}, which reads "
                        "or writes files, so it is not loaded."
                    )
