"""Multi-step ops, above all where an episode ends inside the window."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import ops
from tests.agents.support import TestCase
from tests.ops.cases import FIRST_CASES, B, Draws, T

TRACES = [
    (case.label, case)
    for case in FIRST_CASES
    if np.shape(case.inputs.get("r_t")) == (T, B) and not case.adapter
]


class CutsTest(TestCase):
    def assert_episodes_are_apart(self, call, inputs):
        """`call(inputs, continues_t)` equals its results on each episode alone."""
        continues = Draws(0).uniform(T, B) > 0.35
        whole = tf.nest.flatten(call(inputs, continues))
        for column in range(B):
            ends = np.flatnonzero(~continues[:-1, column]) + 1
            for start, stop in zip([0, *ends], [*ends, T], strict=True):
                rows = slice(start, stop), column
                alone = call({name: x[rows] for name, x in inputs.items()}, None)
                self.assertAllClose([x[rows] for x in whole], tf.nest.flatten(alone))

    @parameterized.named_parameters(TRACES)
    def test_episodes_are_apart(self, case):
        self.assert_episodes_are_apart(
            lambda x, continues: case.but("", continues_t=continues).call(ops, x),
            case.inputs,
        )

    def test_advantages_of_episodes_are_apart(self):
        draw = Draws(1)
        inputs = {
            name: draw.uniform(T, B) for name in ("r_t", "discount_t", "v_tm1", "v_t")
        }
        self.assert_episodes_are_apart(
            lambda x, continues: ops.generalized_advantage_estimation(
                **x, lambda_=0.9, continues_t=continues
            ),
            inputs,
        )

    @parameterized.named_parameters(TRACES)
    def test_not_even_a_nan_crosses_a_cut(self, case):
        continues = np.ones([T, B], bool)
        continues[1] = False
        case = case.but("", continues_t=continues)
        spoiled = {name: x.copy() for name, x in case.inputs.items()}
        for x in spoiled.values():
            x[2:] = np.nan if x.dtype == np.float32 else 0
        expected, got = (
            [x[:2] for x in tf.nest.flatten(case.call(ops, inputs))]
            for inputs in (case.inputs, spoiled)
        )
        self.assertAllEqual(expected, got)

    def test_a_window_truncated_after_one_step_gives_the_one_step_target(self):
        steps = [1.0, 1000.0, 1000.0], [0.9] * 3
        cut = {"continues_t": [False, True, True]}
        returns = ops.n_step_bootstrapped_returns(*steps, [10.0, 0, 0], 3, **cut)
        self.assertAllClose(returns, [10, 1900, 1000])
        self.assertAllClose(
            ops.n_step_transitions(*steps, 3, **cut),
            [[1, 1900, 1000], [0.9, 0.81, 0.9], [0, 2, 2]],
        )

    def test_time_limits_leave_the_true_value_fixed(self):
        ones, cut = np.ones(6, np.float32), [True, True, False] * 2
        returns = ops.lambda_returns(ones, 0.9 * ones, 10 * ones, 0.7, continues_t=cut)
        self.assertAllClose(returns, 10 * ones)


class RelationsTest(TestCase):
    def setUp(self):
        super().setUp()
        draw = Draws(2)
        self.r, self.discount = draw.normal(T, B), draw.discounts(T, B)
        self.values = draw.normal(T + 1, B)
        self.cut = {"continues_t": draw.uniform(T, B) > 0.3}

    def test_n_step_transitions_give_n_step_returns(self):
        v_t = self.values[1:]
        for n in (1, 2, 3, T, 50):
            reward, discount, last = ops.n_step_transitions(
                self.r, self.discount, n, **self.cut
            )
            self.assertEqual(last.dtype, tf.int32)
            self.assertAllClose(
                reward + discount * np.take_along_axis(v_t, last.numpy(), 0),
                ops.n_step_bootstrapped_returns(
                    self.r, self.discount, v_t, n, **self.cut
                ),
            )

    def test_on_policy_vtrace_is_gae_is_the_lambda_error(self):
        steps, v_tm1, v_t = (self.r, self.discount), self.values[:-1], self.values[1:]
        expected = ops.lambda_returns(*steps, v_t, 0.8, **self.cut) - v_tm1
        gae = ops.generalized_advantage_estimation(*steps, 0.8, v_tm1, v_t, **self.cut)
        vtrace = ops.vtrace_td_error_and_advantage(
            v_tm1, v_t, *steps, np.ones([T, B]), 0.8, **self.cut
        )
        for got in (gae, vtrace.errors, vtrace.pg_advantage):
            self.assertAllClose(got, expected)

    def test_discounted_returns_take_the_last_value_alone(self):
        self.assertAllClose(
            ops.discounted_returns(self.r, self.discount, self.values[-1]),
            ops.discounted_returns(self.r, self.discount, self.values[1:]),
        )

    def test_the_length_may_be_unknown(self):
        def call(r, discount, v):
            return (
                ops.lambda_returns(r, discount, v, 0.8),
                ops.n_step_bootstrapped_returns(r, discount, v, 3),
                *ops.n_step_transitions(r, discount, 3),
            )

        signature = [tf.TensorSpec([None, None])] * 3
        traced = tf.function(call, input_signature=signature, jit_compile=True)
        for length in (1, T):
            inputs = self.r[:length], self.discount[:length], self.values[:length]
            self.assertAllClose(traced(*inputs), call(*inputs))
