"""Values and gradients against those that `make_rlax_reference.py` recorded."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import ops
from tests import modes
from tests.agents.support import TestCase
from tests.ops.cases import CASES, REFERENCE


def compare(case, dtype):
    """Yields the name, our numbers and rlax's, for each output and gradient."""
    inputs = case.inputs_as(dtype)
    result = modes.eager(lambda: lambda x: case.call(ops, x), inputs)
    ours = {f"output {i}": x for i, x in enumerate(tf.nest.flatten(result.outputs))}
    for name, value in inputs.items():
        if value.dtype == dtype:
            ours[f"gradient of {name}"] = result.input_gradients[name]
    with np.load(REFERENCE) as reference:
        edges = np.cumsum([x.size for x in ours.values()])[:-1]
        theirs = np.split(reference[case.label], edges)
    for (name, x), expected in zip(ours.items(), theirs, strict=True):
        yield name, x, expected.reshape(x.shape)


class RlaxAgreementTest(TestCase):
    @parameterized.named_parameters((case.label, case) for case in CASES)
    def test_agrees(self, case):
        for dtype, rtol, atol in [(np.float32, 1e-5, 1e-6), (np.float64, 1e-7, 1e-9)]:
            for name, ours, expected in compare(case, dtype):
                np.testing.assert_allclose(
                    ours, expected, rtol, atol, equal_nan=False, err_msg=name
                )
