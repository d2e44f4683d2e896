"""Hard and soft target updates."""

import tensorflow as tf

from sestet import ops


class TargetUpdatesTest(tf.test.TestCase):
    def test_incremental_update_blends_and_assigns_nothing(self):
        new = {"w": tf.Variable([4.0, 8.0]), "b": (tf.constant(1.0, tf.float64),)}
        old = {"w": tf.Variable([0.0, 4.0]), "b": (tf.constant(5.0, tf.float64),)}
        blended = ops.incremental_update(new, old, 0.25)
        self.assertAllEqual(blended["w"], [1, 5])
        self.assertAllEqual(blended["b"], [4])
        self.assertAllEqual(old["w"], [0, 4])

    def test_a_rate_of_one_copies_exactly(self):
        new = tf.constant([1e-8, 0.1])
        self.assertAllEqual(
            ops.incremental_update(new, tf.constant([1e8, 0.7]), 1), new
        )

    def test_periodic_update_copies_any_dtype_on_multiples(self):
        new, old = (
            (tf.constant(1), tf.constant(True)),
            (tf.constant(0), tf.constant(False)),
        )
        for steps, due in [(0, 1), (2, 0), (3, 1), (3 * 2**32, 1), (2**32, 0)]:
            counter = tf.Variable(steps, dtype=tf.int64)
            self.assertAllEqual(ops.periodic_update(new, old, counter, 3)[0], due)
            self.assertAllEqual(ops.periodic_update(new, old, steps, 3)[1], bool(due))
