"""A test case whose checks become tests only in the subclasses that they apply to."""

from typing import Any

import numpy as np
import tensorflow as tf

from sestet.utils import nests
from sestet.utils.distribute import devices
from sestet.utils.nests import Nest


class Suite(tf.test.TestCase):
    """Runs each base method `check_x` as `test_x`, where `_applies` says so.

    That way no runner collects a base class, and a check that does not apply is absent
    instead of skipped. A subclass drops a check with `check_x = None`.
    """

    # TensorFlow's deprecated helper, which runners take for a test.
    test_session = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        ours = [base for base in cls.__mro__ if base.__module__.startswith(__package__)]
        for name in {n for base in ours for n in vars(base) if n.startswith("check_")}:
            check = name.removeprefix("check_")
            if f"test_{check}" in vars(cls):
                continue
            inherited = getattr(cls, f"test_{check}", None)
            if inherited is None or inherited.__name__ == name:
                method = getattr(cls, name) if cls._applies(check) else None
                setattr(cls, f"test_{check}", method)

    def setUp(self) -> None:
        super().setUp()
        # Compile the checks on the same device as the agent.
        self.enterContext(devices.scope(devices.requested() or devices.default(False)))

    @classmethod
    def _applies(cls, check: str) -> bool:
        return False

    def _assert_same(
        self, expected: Nest, got: Nest, name: str, tolerance: float = 1e-5
    ) -> None:
        """Fails with the path of the first leaf whose dtype, shape or values differ."""
        nests.assert_same_structure(expected, got, name)
        for (path, wanted), came in zip(
            nests.flatten_with_paths(expected), tf.nest.flatten(got), strict=True
        ):
            wanted, came = np.asarray(wanted), np.asarray(came)
            where = nests.path_name(name, path)
            self.assertEqual(
                (wanted.dtype, wanted.shape), (came.dtype, came.shape), where
            )
            slack = tolerance if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(
                came, wanted, slack, slack, equal_nan=False, err_msg=where
            )
