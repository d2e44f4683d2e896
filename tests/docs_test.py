"""The code in the README, the docs and the examples runs, and their links resolve."""

import contextlib
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from unittest import mock

import gin
import tensorflow as tf
from absl.testing import parameterized

from sestet import training
from tests.pages import (
    EXTENDING,
    PAGES,
    ROOT,
    python_blocks,
    quotations,
    run_example,
    run_page,
)

# Arguments for a short run. benchmarks/learning checks what the full runs score.
EXAMPLES = {
    "connect_four": ["--steps", "1"],
    "gail": ["--steps", "1"],
    "keras_encoder": ["--steps", "1"],
    "logs_to_policy": [],
    "offline": ["--updates", "10"],
    "own_environment": [],
    "own_training_loop": ["--iterations", "2"],
    "scheduling": ["--seconds", "0", "--problems", "4"],
    "skills": ["--steps", "1100"],
}
# These pages train for long and assert no score, so they get a tenth of their steps.
SHORTENED = ("README", "exploration")


class DocsTest(parameterized.TestCase, tf.test.TestCase):
    def setUp(self):
        super().setUp()
        self.enterContext(
            contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        )
        gin.clear_config()
        self.addCleanup(gin.clear_config)

    @parameterized.named_parameters(  # extending_test.py runs that page.
        (page.stem, page) for page in PAGES if python_blocks(page) and page != EXTENDING
    )
    def test_the_python_blocks_run_in_order(self, page):
        if page.stem in SHORTENED:
            run = training.Trainer.run
            self.enterContext(
                mock.patch.object(
                    training.Trainer, "run", lambda self, steps: run(self, steps // 10)
                )
            )
        run_page(page)

    def test_a_page_fails_with_any_of_its_blocks_or_test_cases(self):
        case = "class Case(unittest.TestCase):\n    "
        for block, message in (
            ("assert x == 2, 'Not two.'", "Not two"),
            (case + "def test(self): self.assertEqual(x, 2)", "1 != 2"),
            (case + "def test(self): y", "NameError"),
            (case + "pass", "Case has no tests"),
        ):
            page, blocks = pathlib.Path("faulty.md"), ("import unittest; x = 1", block)
            page.write_text("".join(f"```python\n{code}\n```\n" for code in blocks))
            with self.assertRaisesRegex(AssertionError, message):
                run_page(page)

    def test_no_python_block_is_fenced_so_that_it_would_not_run(self):
        for page in PAGES:
            fences = re.findall(r"(?:```|~~~) *py", page.read_text(), re.I)
            blocks = python_blocks(page) + quotations(page)
            self.assertLen(blocks, len(fences), page.name)

    def test_quoted_code_is_in_its_file(self):
        self.assertNotEmpty(quotations(EXTENDING))
        for page in PAGES:
            for path, code in quotations(page):
                text = (ROOT / path).read_text()
                indented = (textwrap.indent(code, " " * n) for n in (0, 4, 8))
                self.assertTrue(
                    any(f"\n{lines}" in text for lines in indented),
                    f"{page.name} quotes what {path} does not say:\n{code}",
                )

    def test_links_lead_to_files(self):
        for page in PAGES:
            prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
            for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
                self.assertTrue(
                    (page.parent / target).exists(), f"{page.name}: {target}"
                )

    def test_the_readme_lists_every_page(self):
        for page in PAGES[1:]:
            self.assertIn(f"(docs/{page.name})", PAGES[0].read_text())

    def test_the_site_does_not_build_with_a_broken_link(self):
        shutil.copytree(ROOT / "docs", "docs")
        shutil.copytree(ROOT / "agents", "agents", ignore=lambda *_: ["py.typed"])
        shutil.copy(ROOT / "mkdocs.yml", ".")
        links = "[a](runs.md#nowhere) [b](../agents/absent.py) [c](../agents/td3.py)"
        pathlib.Path("README.md").write_text("# Sestet")
        pathlib.Path("docs/tutorial.md").write_text(links)
        build = [sys.executable, "-m", "mkdocs", "build"]
        done = subprocess.run(build, capture_output=True, text=True)
        self.assertNotEqual(done.returncode, 0)
        faults = re.findall(
            r"WARNING.*'tutorial.md' contains a link '(.*?)'", done.stderr
        )
        self.assertCountEqual(faults, ["runs.md#nowhere", "source/agents/absent.py.md"])

    def test_every_example_is_run(self):
        self.assertCountEqual(
            [x.stem for x in (ROOT / "examples").glob("*.py")], EXAMPLES
        )

    @parameterized.named_parameters((name, name, x) for name, x in EXAMPLES.items())
    def test_example(self, name, arguments):
        output = run_example(name, arguments)
        self.assertRegex(output, r"\d")
        self.assertNotRegex(output, r"\bnan\b")
