"""The Python blocks of the README and the docs, and the examples."""

import contextlib
import io
import pathlib
import re
import runpy
import sys
import unittest
import unittest.mock

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTENDING = ROOT / "docs" / "extending.md"


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def quotations(page):
    """The path and code of each block with a file's title. Those are not run."""
    pattern = r'^```python title="(.*?)"\n(.*?)^```'
    return re.findall(pattern, page.read_text(), re.S | re.M)


def run_page(page):
    """Runs a page's blocks as one script, then its test cases. Returns its names."""
    script = pathlib.Path(f"{page.stem}_page.py")
    script.write_text("\n".join(python_blocks(page)))
    names = runpy.run_path(str(script), run_name=script.stem)
    for case in names.values():
        is_case = isinstance(case, type) and issubclass(case, unittest.TestCase)
        if is_case and case.__module__ == script.stem:
            result = unittest.TestResult()
            unittest.defaultTestLoader.loadTestsFromTestCase(case).run(result)
            faults = [trace for _, trace in result.errors + result.failures]
            assert not faults, "\n".join(faults)
            assert result.testsRun, f"{case.__name__} has no tests."
    return names


def run_example(name, arguments):
    """Runs an example as a script, and returns what it prints."""
    path, output = str(ROOT / "examples" / f"{name}.py"), io.StringIO()
    with (
        unittest.mock.patch.object(sys, "argv", [path, *arguments]),
        contextlib.redirect_stdout(output),
    ):
        runpy.run_path(path, run_name="__main__")
    return output.getvalue()
