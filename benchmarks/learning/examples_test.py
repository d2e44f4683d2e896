"""The examples reach their scores, and so do the pages when they train in full."""

import contextlib

from absl.testing import parameterized

from tests import docs_test, pages
from tests.training import fakes

# Each example's arguments, and a bound that the last number it prints must exceed.
SCORES = {
    "connect_four": (["--steps", "200000"], 0.3),
    "gail": ([], -800),
    "keras_encoder": ([], 0.9),
    "logs_to_policy": ([], 0.53),
    "offline": ([], 100),
    "own_training_loop": ([], 200),
}


class ExamplesTest(fakes.TestCase, parameterized.TestCase):
    @parameterized.named_parameters((name, name, *x) for name, x in SCORES.items())
    def test_score(self, name, arguments, least):
        with contextlib.chdir(self.folder):
            output = pages.run_example(name, arguments)
        self.assertGreater(float(output.split()[-1]), least)

    @parameterized.named_parameters((page.stem, page) for page in docs_test.RUN_HERE)
    def test_page(self, page):
        with contextlib.chdir(self.folder):
            pages.run_page(page)
