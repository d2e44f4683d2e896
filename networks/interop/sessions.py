"""Lets TF1-style programs build Sonnet modules inside a `tf.Graph`."""

import sonnet as snt
import tensorflow as tf


def allow_modules_in_graphs() -> None:
    """Makes one module eagerly, even if the caller is in a graph.

    Sonnet insists on eager execution for its first module only, and works in graphs
    after that. The body of a `tf.py_function` is eager wherever it runs.
    """

    def make_module() -> None:
        snt.Module()

    if tf.executing_eagerly():
        make_module()
        return
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        session.run(tf.py_function(make_module, [], []))
