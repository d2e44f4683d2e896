import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import utils
from sestet.utils import specs

SPEC = {
    "arm": (utils.Spec([3]), utils.Spec([], "int64", 0, 4, True)),
    "x": utils.Spec([]),
}


class SpecsTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.parameters(
        (spaces.Box(np.float32([-0.1, 2]), np.float32([0.1, np.inf])),),
        (spaces.Box(0, 1, (), np.float64),),
        (spaces.Box(0, 255, (2, 3), np.uint8),),
        (spaces.Discrete(3, start=-1),),
        (spaces.MultiDiscrete([[4, 2], [3, 5]], start=[[0, 1], [-2, 0]]),),
        (spaces.MultiBinary(3),),
        (
            spaces.Dict(
                a=spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary((2, 2))])
            ),
        ),
    )
    def test_spaces_survive_a_round_trip(self, space):
        self.assertEqual(utils.space_from_spec(utils.spec_from_space(space)), space)

    def test_bounds_are_inclusive(self):
        spec = utils.spec_from_space(spaces.Discrete(3, start=-1))
        self.assertEqual(spec, utils.Spec([], "int64", -1, 1, categorical=True))

    def test_a_space_without_a_shape_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "no fixed shape"):
            utils.spec_from_space(spaces.OneOf([spaces.Discrete(2)]))

    @parameterized.parameters(((),), ((5,),), ((2, 5),))
    def test_outer_rank(self, outer):
        self.assertEqual(
            utils.get_outer_rank(specs.zeros(SPEC, *outer), SPEC), len(outer)
        )

    @parameterized.parameters(
        (
            {"arm": (np.zeros((2, 4)), np.zeros(2))},
            r"tensors/arm/0: .*\(3,\).*\(2, 4\)",
        ),
        ({"x": np.zeros((2, 1))}, r"tensors/x: .*\(2,\).*\(2, 1\)"),
        ({"arm": (np.zeros((2, 3)),)}, "tensors/arm/1 is missing"),
        ({"y": np.zeros(2)}, "tensors/y is not expected"),
    )
    def test_a_mismatch_names_the_leaf(self, change, message):
        with self.assertRaisesRegex(utils.SestetError, message):
            utils.get_outer_rank(specs.zeros(SPEC, 2) | change, SPEC)

    def test_conform_casts_numbers_but_does_not_round_them(self):
        got = specs.conform({"arm": [[[1, 2, 3]], [4]], "x": np.ones(1)}, SPEC, 1, "o")
        self.assertAllEqual(got["arm"][0], [[1.0, 2.0, 3.0]])
        self.assertEqual(got["x"].dtype, tf.float32)
        with self.assertRaisesRegex(utils.SestetError, "o/arm/1: expected dtype int64"):
            specs.conform(
                got | {"arm": (got["arm"][0], tf.constant([0.5]))}, SPEC, 1, "o"
            )


class TransitionTest(tf.test.TestCase):
    def test_truncation_cuts_the_trace_but_keeps_the_bootstrap(self):
        terminated, truncated = [False, True, False, True], [False, False, True, True]
        batch = utils.Transition((), (), (), terminated, truncated, ())
        self.assertAllClose(batch.bootstrap_discount(0.9), [0.9, 0, 0.9, 0])
        self.assertAllEqual(batch.continues, [True, False, False, False])
