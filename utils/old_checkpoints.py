"""Makes `tf.train.Checkpoint` refuse a file of 0.1.0, which it would half read."""

import tensorflow as tf

_ADVICE = "this_file_is_from_Sestet_0.1.0/open_it_with_training.restore"


class _Path(tf.train.Checkpoint):
    def __deepcopy__(self, memo: dict[int, object]) -> "_Path":
        return self  # In a tf.Graph, its variable could not be copied.


def refuse(module: tf.Module, path: str, dtype: tf.DType) -> None:
    """Makes reading fail if the file has a variable at `path` below `module`.

    TensorFlow passes over what it cannot match, which would leave fresh weights. So an
    empty variable stands at the old path, and TensorFlow's complaint about its shape
    quotes its name, which is the advice.
    """
    first, *others = path.split("/")
    node = tf.Variable(tf.zeros([0], dtype), trainable=False, name=_ADVICE)
    for word in reversed(others):
        node = _Path(**{word: node})
    setattr(module, first, node)
    del vars(module)[first]  # Checkpoints still track it, and nothing else finds it.
