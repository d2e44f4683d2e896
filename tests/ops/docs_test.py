"""The ops page names every op, and its examples give the numbers that it shows."""

import ast
import re
from pathlib import Path

import tensorflow as tf

from sestet import ops

PAGE = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")


class DocsTest(tf.test.TestCase):
    def test_every_public_name_is_there(self):
        missing = [name for name in ops.__all__ if not re.search(f"`{name}[(`]", PAGE)]
        self.assertEmpty(missing)

    def test_examples_give_the_numbers_in_their_comments(self):
        source = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
        lines, names, checked = source.splitlines(), {}, 0
        for statement in ast.parse(source).body:
            exec(ast.unparse(statement), names)
            shown = re.search(r"# (\[[\d., ]+\])$", lines[statement.end_lineno - 1])
            if shown:
                value = eval(ast.unparse(statement.value), names)
                self.assertAllClose(value, ast.literal_eval(shown[1]))
                checked += 1
        self.assertEqual(checked, 3)
