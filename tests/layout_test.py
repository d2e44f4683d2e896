"""Folders stay small, imports go one way, and private attributes stay private."""

import ast
import collections
import graphlib
import pathlib
import re

import tensorflow as tf

ROOT = pathlib.Path(__file__).parent.parent
SOURCES = [
    path.relative_to(ROOT)
    for marker in ROOT.glob("*/py.typed")
    for path in marker.parent.rglob("*.py")
]


def imported_by(path):
    """The modules of Sestet that a file imports anywhere, each as its path's parts."""
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("sestet."):
            parts = node.module.split(".")[1:]
            for alias in node.names:
                module = ROOT.joinpath(*parts, alias.name + ".py")
                yield [*parts, alias.name] if module.exists() else parts


def reached_into(source):
    """The private attributes of their arguments that a file's functions touch."""
    for function in ast.parse(source).body:
        if isinstance(function, ast.FunctionDef):
            nodes = list(ast.walk(function))
            arguments = "|".join(x.arg for x in nodes if isinstance(x, ast.arg))
            # The members of a named tuple that begin with an underscore are public.
            private = rf"({arguments})\b.*\._(?!(replace|fields|asdict|_\w+__)$)\w+"
            texts = (ast.unparse(x) for x in nodes if isinstance(x, ast.Attribute))
            yield from (x for x in texts if arguments and re.fullmatch(private, x))


class LayoutTest(tf.test.TestCase):
    def test_no_folder_but_agents_has_more_than_20_files(self):
        counts = collections.Counter(str(path.parent) for path in SOURCES)
        self.assertEmpty({x for x, count in counts.items() if count > 20} - {"agents"})

    def test_modules_and_subfolders_import_each_other_in_no_cycle(self):
        imports = collections.defaultdict(set)
        for path in SOURCES:
            own = path.with_suffix("").parts
            for other in imported_by(path):
                # Two files are compared in the deepest folder that holds both.
                for depth, (a, b) in enumerate(zip(own, other, strict=False), 1):
                    if a != b:
                        imports["/".join(own[:depth])].add("/".join(other[:depth]))
                        break
        self.assertNotEmpty(imports["training/trainer"])
        graphlib.TopologicalSorter(imports).prepare()  # It raises on a cycle.

    def test_no_function_reaches_into_the_private_attributes_of_its_arguments(self):
        for path in SOURCES:
            self.assertEmpty(list(reached_into((ROOT / path).read_text())), path)

    def test_what_counts_as_reaching_in(self):
        source = "def f(a, b): a._x = b.c._y, a._replace(), a.__name__, other._z"
        self.assertCountEqual(reached_into(source), ["a._x", "b.c._y"])
