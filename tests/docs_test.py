"""The code in the README, the docs and the examples runs, and their links resolve."""

import contextlib
import pathlib
import re
import shutil
import subprocess
import sys
import textwrap

import tensorflow as tf

from tests.pages import (
    EXTENDING,
    PAGES,
    ROOT,
    brief_training,
    python_blocks,
    quotations,
    run_example,
    run_page,
)
from tests.training import fakes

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
# extending_test.py runs that page. benchmarks/learning runs the others in full.
RUN_HERE = [page for page in PAGES if python_blocks(page) and page != EXTENDING]


class Case(fakes.QuickCase):
    def setUp(self):
        super().setUp()
        self.enterContext(contextlib.chdir(self.folder))
        # Optimising a graph takes longer than so few steps do.
        set_options = tf.config.optimizer.set_experimental_options
        set_options({"disable_meta_optimizer": True})
        self.addCleanup(set_options, {"disable_meta_optimizer": False})


def page_case(page):
    class PageTest(Case):
        def test_the_python_blocks_run_in_order(self):
            with brief_training("".join(python_blocks(page))):
                run_page(page, scores=False)

    return PageTest


def example_case(name):
    class ExampleTest(Case):
        def test_it_runs_and_prints_a_number(self):
            with brief_training((ROOT / "examples" / f"{name}.py").read_text()):
                output = run_example(name, EXAMPLES[name])
            self.assertRegex(output, r"\d")
            self.assertNotRegex(output, r"\bnan\b")

    return ExampleTest


# A class for each, so that pytest's processes can share them out.
globals().update({f"Page_{x.stem}": page_case(x) for x in RUN_HERE})
globals().update({f"Example_{x}": example_case(x) for x in EXAMPLES})


class DocsTest(Case):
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
            for scores in (True, False):
                with self.assertRaisesRegex(AssertionError, message):
                    run_page(page, scores)

    def test_a_score_is_always_read_but_asserted_only_after_full_training(self):
        page = pathlib.Path("scored.md")
        page.write_text("```python\nassert {'score': 1}['score'] > 2\n```\n")
        run_page(page, scores=False)
        self.assertRaises(AssertionError, run_page, page)
        page.write_text("```python\nassert {}['score'] > 2\n```\n")
        self.assertRaises(KeyError, run_page, page, scores=False)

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
