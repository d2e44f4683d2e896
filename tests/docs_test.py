"""The code in the README, the docs and the examples runs, and their links resolve."""

import contextlib
import io
import pathlib
import re
import runpy
import sys
import tempfile
import unittest.mock

import gin
import tensorflow as tf
from absl.testing import parameterized

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Each example's arguments, and the least that the last number it prints may be.
EXAMPLES = {
    "offline": ([], 100),
    "own_environment": ([], None),
    "own_training_loop": ([], 200),
    "skills": (["--steps", "2000"], None),
}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


class DocsTest(parameterized.TestCase, tf.test.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(
            contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        )
        gin.clear_config()
        self.addCleanup(gin.clear_config)

    @parameterized.named_parameters(
        (page.stem, page) for page in PAGES if python_blocks(page)
    )
    def test_the_python_blocks_run_in_order(self, page):
        script = pathlib.Path(f"{page.stem}_page.py")
        script.write_text("\n".join(python_blocks(page)))
        self.assertIn("__file__", runpy.run_path(str(script), run_name=script.stem))

    def test_links_lead_to_files(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
                self.assertTrue(
                    (page.parent / target).exists(), f"{page.name}: {target}"
                )

    def test_the_readme_lists_every_page(self):
        for page in PAGES[1:]:
            self.assertIn(f"(docs/{page.name})", PAGES[0].read_text())

    def test_every_example_is_run(self):
        self.assertCountEqual(
            [x.stem for x in (ROOT / "examples").glob("*.py")], EXAMPLES
        )

    @parameterized.named_parameters(
        (name, name, *rest) for name, rest in EXAMPLES.items()
    )
    def test_example(self, name, arguments, least):
        path, output = str(ROOT / "examples" / f"{name}.py"), io.StringIO()
        with (
            unittest.mock.patch.object(sys, "argv", [path, *arguments]),
            contextlib.redirect_stdout(output),
        ):
            runpy.run_path(path, run_name="__main__")
        self.assertNotEmpty(output.getvalue())
        if least is not None:
            self.assertGreater(float(output.getvalue().split()[-1]), least)
