"""`PolicyBaselineHead`."""

import numpy as np
import tensorflow as tf

from sestet import networks, ops
from sestet.networks.layers import initializers
from sestet.utils import SestetError
from tests.ops.cases import Draws


def built(inputs, *arguments, **keywords):
    head = networks.PolicyBaselineHead(3, *arguments, **keywords)
    with initializers.seeded(0):
        head(inputs, 0)
    return head


def weights(head, part):
    own = f"{head.name}/{part}_"  # Any outer name scope comes before this.
    return [v for v in head.trainable_variables if own in v.name]


class PolicyBaselineHeadTest(tf.test.TestCase):
    def setUp(self):
        super().setUp()
        draw = Draws(0)
        self.inputs = tf.constant(draw.normal(50, 4)), tf.constant(draw.normal(50, 2))

    def test_computes_two_mlps(self):
        head = built(self.inputs, (5,), (6,), activation=tf.nn.relu)

        def mlp(part, *inputs):
            b0, w0, b1, w1 = weights(head, part)
            return tf.nn.relu(tf.concat(inputs, -1) @ w0 + b0) @ w1 + b1

        policy, action, baseline = head(self.inputs, seed=1)
        self.assertEqual(head.num_actions, 3)
        self.assertEqual(policy.shape, [50, 3])
        self.assertAllClose(policy, mlp("policy", *self.inputs))
        self.assertAllClose(baseline, mlp("baseline", self.inputs[0], policy)[:, 0])
        self.assertEqual(action.dtype, tf.int32)
        self.assertAllEqual(action, ops.softmax().sample(1, policy))

    def test_the_baseline_trains_neither_the_policy_nor_its_extra_inputs(self):
        head = built(self.inputs, (5,), (6,))
        with tf.GradientTape() as tape:
            tape.watch(self.inputs)
            baseline = head(self.inputs, 0).baseline
        (shared, extra), policy, own = tape.gradient(
            baseline, [self.inputs, weights(head, "policy"), weights(head, "baseline")]
        )
        self.assertEqual([extra, *policy], [None] * 5)
        for gradient in (shared, *own):
            self.assertGreater(tf.norm(gradient), 0)

    def test_gradients_of_both_outputs_are_clipped(self):
        for settings, expected in [
            ({}, 10),
            ({"clip_abs_value": 2}, 2),
            ({"clip_abs_value": 0}, 99),
        ]:
            head = built(self.inputs, **settings)
            with tf.GradientTape() as tape:
                outputs = head(self.inputs, 0)
                loss = 99 * (
                    tf.reduce_sum(outputs.policy) - tf.reduce_sum(outputs.baseline)
                )
            biases = [weights(head, part)[0] for part in ("policy", "baseline")]
            policy, baseline = tape.gradient(loss, biases)
            self.assertAllClose(policy / 50, [expected] * 3)
            self.assertAllClose(baseline / 50, [-expected])

    def test_extra_inputs_may_be_absent(self):
        shared = self.inputs[0]
        head = built((shared, None))
        self.assertAllClose(
            head((shared, None), 0), head((shared, tf.zeros([50, 0])), 0)
        )

    def test_takes_time_and_batch_axes_in_any_float_dtype(self):
        for dtype in (tf.float16, tf.float64):
            inputs = [tf.cast(tf.reshape(x, [5, 10, -1]), dtype) for x in self.inputs]
            policy, action, baseline = built(inputs, (5,))(inputs, 0)
            self.assertEqual([policy.dtype, baseline.dtype], [dtype, dtype])
            self.assertEqual([action.shape, baseline.shape], [[5, 10], [5, 10]])

    def test_without_a_seed_each_call_draws_afresh(self):
        head = built(self.inputs)
        act = tf.function(lambda: head(self.inputs).action)
        self.assertNotAllEqual(act(), act())
        self.assertAllEqual(np.unique(act()), [0, 1, 2])

    def test_errors_name_the_argument(self):
        head, (shared, extra) = built(self.inputs), self.inputs
        for name, call in [
            ("inputs", lambda: head(shared)),
            ("shared_inputs", lambda: head((shared[0], None))),
            ("extra_policy_inputs", lambda: head((shared, extra[:1]))),
            ("extra_policy_inputs", lambda: head((shared, tf.cast(extra, tf.int32)))),
            ("num_actions", lambda: networks.PolicyBaselineHead(0)),
            ("policy_layers", lambda: networks.PolicyBaselineHead(2, (4, 0))),
        ]:
            with self.assertRaisesRegex(SestetError, f"^{name}"):
                call()
