"""What all ops have in common: dtypes, batch axes, and errors that name arguments."""

import inspect
import re

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from absl.testing import parameterized

from sestet import ops
from sestet.utils import SestetError
from tests.agents.support import TestCase
from tests.ops.cases import BATCH, FIRST_CASES

EVERY_CASE = [(case.label, case) for case in FIRST_CASES]
PLAIN_CASES = [
    (label, case)
    for label, case in EVERY_CASE
    if not case.adapter and case.name != "periodic_update"
]
BATCH_WIDE = ("policy_gradient_loss", "entropy_loss", "clipped_surrogate_pg_loss")
ONES, ROWS = tf.ones([2]), tf.ones([2, 3])
PENALTY = ops.LagrangePenalty(1.0, 0.1)


def flat_call(case, inputs):
    return tf.nest.flatten(case.call(ops, inputs))


def argument_names(case):
    """Maps each of a case's inputs to the op's name for it."""
    parameters = inspect.signature(getattr(ops, case.name)).parameters
    return dict(zip(case.inputs, parameters, strict=False))


class DtypeAndBatchTest(TestCase):
    @parameterized.named_parameters(EVERY_CASE)
    def test_keeps_the_float_dtype(self, case):
        expected = flat_call(case, case.inputs)
        for dtype, tolerance in [
            ("float16", 2e-2),
            ("bfloat16", 0.1),
            ("float64", 1e-5),
        ]:
            inputs = {
                name: tf.cast(x, dtype) if x.dtype == np.float32 else x
                for name, x in case.inputs.items()
            }
            for wanted, got in zip(expected, flat_call(case, inputs), strict=True):
                self.assertEqual(got.dtype, dtype)
                self.assertAllClose(
                    wanted, tf.cast(got, "float32"), tolerance, tolerance
                )

    def test_ops_that_rlax_lacks_keep_the_float_dtype(self):
        for dtype in (tf.float16, tf.bfloat16, tf.float64):
            x = tf.ones([2], dtype)
            normal = tfp.distributions.Normal(x, x)
            results = [
                *ops.n_step_transitions(x, x, 2)[:2],
                *ops.action_importance_ratio(normal, normal, x, "capping", 0.0),
                ops.incremental_update(x, x, tf.constant(0.5)),
            ]
            self.assertEqual({result.dtype for result in results}, {dtype})

    @parameterized.named_parameters(EVERY_CASE)
    def test_takes_more_batch_axes(self, case):
        def twice(x):
            x = np.asarray(x)
            return np.stack([x, x], x.shape.index(BATCH)) if BATCH in x.shape else x

        expected = [twice(x) for x in flat_call(case, case.inputs)]
        got = flat_call(case, {name: twice(x) for name, x in case.inputs.items()})
        if case.name == "vmpo_loss":
            # Half of 14 is not twice half of 7, so compare with one long axis.
            long = {
                k: np.concatenate([x, x]) if BATCH in x.shape else x
                for k, x in case.inputs.items()
            }
            expected = [
                tf.reshape(x, y.shape)
                for x, y in zip(flat_call(case, long), got, strict=True)
            ]
        for wanted, result in zip(expected, got, strict=True):
            self.assertAllClose(wanted, result, 1e-5, 1e-5)

    @parameterized.named_parameters(
        entry for entry in EVERY_CASE if entry[0] not in (*BATCH_WIDE, "vmpo_loss")
    )
    def test_takes_no_batch_axis(self, case):
        def one(x):
            x = np.asarray(x)
            return np.take(x, 2, x.shape.index(BATCH)) if BATCH in x.shape else x

        expected = [one(x) for x in flat_call(case, case.inputs)]
        got = flat_call(case, {name: one(x) for name, x in case.inputs.items()})
        for wanted, result in zip(expected, got, strict=True):
            self.assertAllClose(wanted, result, 1e-5, 1e-5)

    def test_numbers_arrays_and_variables_follow_the_tensors_dtype(self):
        v = tf.Variable([1.0, 2.0], dtype=tf.float16)
        error = ops.td_learning(v, [1, 0], np.array([0.5, 0.5]), v)
        self.assertEqual(error.dtype, tf.float16)
        self.assertAllEqual(error, [0.5, -1.0])
        self.assertEqual(ops.huber_loss(np.ones(2)).dtype, tf.float64)
        self.assertEqual(ops.huber_loss([1, 2]).dtype, tf.float32)

    def test_placeholders_of_unknown_rank(self):
        with tf.Graph().as_default() as graph, self.session(graph) as session:
            x = tf.compat.v1.placeholder(tf.float32)
            loss = ops.huber_loss(ops.td_learning(ops.clip_gradient(x, -1, 1), x, x, x))
            self.assertAllClose(session.run(loss, {x: [1.0, 2.0]}), [0.5, 3.5])


class ErrorsTest(TestCase):
    @parameterized.named_parameters(x for x in PLAIN_CASES if len(x[1].inputs) > 1)
    def test_an_extra_axis_is_refused(self, case):
        for key, name in argument_names(case).items():
            if name == "net":
                continue
            with self.assertRaisesRegex(SestetError, rf"\b{name}\b"):
                case.call(ops, case.inputs | {key: case.inputs[key][..., None]})

    @parameterized.named_parameters(PLAIN_CASES)
    def test_a_wrong_dtype_is_refused(self, case):
        for key, name in argument_names(case).items():
            value = case.inputs[key]
            is_setting = name in ("lambda_", "clip_value_min", "clip_value_max")
            wrong = "float32" if value.dtype == np.int32 else "int32"
            value = tf.cast(value, "bool" if is_setting else wrong)
            with self.assertRaisesRegex(SestetError, f"^{name}: expected an? .* dtype"):
                case.call(ops, case.inputs | {key: value})

    def test_a_shape_error_names_both_arguments(self):
        message = "r_t: expected shape [2] to match q_tm1 of shape [2, 3], got [2, 1]."
        with self.assertRaisesRegex(SestetError, re.escape(message)):
            ops.q_learning(ROWS, [0, 1], tf.ones([2, 1]), ONES, ROWS)

    def test_shapes_are_checked_when_the_batch_size_is_unknown(self):
        flat, column = tf.TensorSpec([None]), tf.TensorSpec([None, 1])
        with self.assertRaisesRegex(SestetError, "v_t: expected shape"):
            tf.function(ops.td_learning).get_concrete_function(flat, flat, flat, column)

    @parameterized.parameters(
        ("v_t", lambda: ops.td_learning(ONES, ONES, ONES, tf.ones([2], tf.float64))),
        ("v_t", lambda: ops.td_learning(ONES, ONES, ONES, tf.ones([1]))),
        ("v_t", lambda: ops.td_learning(ONES, ONES, ONES, None)),
        ("a_tm1", lambda: ops.q_learning(ROWS, [0, 3], ONES, ONES, ROWS)),
        ("a_t", lambda: ops.policy_gradient_loss(ROWS, [0, -1], ONES, ONES)),
        ("r_t", lambda: ops.lambda_returns(1.0, 1.0, 1.0)),
        ("lambda_", lambda: ops.lambda_returns(ONES, ONES, ONES, 1.5)),
        ("lambda_", lambda: ops.lambda_returns(ROWS, ROWS, ROWS, tf.ones([3]))),
        ("continues_t", lambda: ops.lambda_returns(ROWS, ROWS, ROWS, continues_t=ONES)),
        ("v_t", lambda: ops.discounted_returns(ROWS, ROWS, ROWS[0], continues_t=ROWS)),
        ("n", lambda: ops.n_step_transitions(ONES, ONES, 0)),
        ("n", lambda: ops.n_step_bootstrapped_returns(ONES, ONES, ONES, 1.5)),
        ("temperature", lambda: ops.softmax(0.0)),
        ("epsilon", lambda: ops.epsilon_greedy(1.5)),
        ("epsilon", lambda: ops.epsilon_greedy(tf.ones([2, 1])).probs(ROWS)),
        ("logits", lambda: ops.softmax().probs([[1, 2], [3]])),
        ("mask", lambda: ops.greedy().probs(ROWS, mask=tf.ones([2, 1]))),
        ("sample", lambda: ops.softmax().logprob([[0], [1]], ROWS)),
        ("q_logits", lambda: ops.softmax().kl(ROWS, ROWS[:1])),
        ("seed", lambda: ops.softmax().sample(0.5, ROWS)),
        ("dqda_clipping", lambda: ops.dpg_loss(ONES, ONES, 0.0)),
        ("stddev", lambda: ops.add_gaussian_noise(0, ROWS, tf.ones([2, 1]))),
        ("noise_tm1", lambda: ops.add_ornstein_uhlenbeck_noise(0, ROWS, ONES, 0.1, 1)),
        ("probs", lambda: ops.transform_from_2hot(ROWS, 0, 1, 4)),
        ("num_bins", lambda: ops.transform_to_2hot(ONES, 0, 1, 1)),
        ("min_value", lambda: ops.transform_to_2hot(ONES, 1, 1, 3)),
        ("tau", lambda: ops.incremental_update(ONES, ONES, 2.0)),
        ("old/w", lambda: ops.incremental_update({"w": ONES}, {"w": ONES[:1]}, 0.5)),
        ("old/w", lambda: ops.incremental_update({"w": ONES}, {"b": ONES}, 0.5)),
        ("new/0", lambda: ops.incremental_update([tf.range(2)], [tf.range(2)], 0.5)),
        ("steps", lambda: ops.periodic_update(ONES, ONES, 0.5, 2)),
        ("update_period", lambda: ops.periodic_update(ONES, ONES, 0, 0)),
        ("sample_axis", lambda: ops.mpo_loss(ROWS, ROWS, PENALTY, [], sample_axis=2)),
        (
            "kl_constraints[0]",
            lambda: ops.vmpo_loss(ONES, ONES, PENALTY, [(ROWS, PENALTY)]),
        ),
        (
            "penalty.alpha",
            lambda: ops.kl_constraint_loss(ONES, PENALTY._replace(alpha=ROWS)),
        ),
        (
            "top_k_fraction",
            lambda: ops.vmpo_loss(ONES, ONES, PENALTY, [], top_k_fraction=0.1),
        ),
    )
    def test_the_argument_is_named(self, name, call):
        with self.assertRaisesRegex(SestetError, f"^{re.escape(name)}[: ]"):
            call()
