"""Sestet's agents use nothing that a user's could not."""

import ast
import importlib
import inspect
import pathlib
import re

import tensorflow as tf

from sestet import agents

FOLDER = pathlib.Path(agents.__file__).parent
CONTRACT = {FOLDER / f"{x}.py" for x in ("__init__", "base", "checks", "network_agent")}


def is_public(name):
    """Whether each step after `sestet.package` is in its module's `__all__`."""
    _, package, *steps = name.split(".")
    value = importlib.import_module(f"sestet.{package}")
    for step in steps:
        if not inspect.ismodule(value):
            break
        if step not in getattr(value, "__all__", ()):
            return False
        value = getattr(value, step)
    return True


def privileges(source, has_a_folder=False):
    """What a file imports or reads, other than public names and its own."""
    nodes, names, bound, found = list(ast.walk(ast.parse(source))), set(), {}, set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level > has_a_folder:
            found.add(ast.unparse(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = ".".join(filter(None, [getattr(node, "module", ""), alias.name]))
                names.add(name)
                bound[alias.asname or alias.name] = name
    for node in (x for x in nodes if isinstance(x, ast.Attribute)):
        owner, text = ast.unparse(node.value), ast.unparse(node)
        first, _, rest = text.partition(".")
        names.add(f"{bound.get(first, first)}.{rest}".partition("(")[0])
        is_private = re.fullmatch(r"_(?!replace$|.*__$).*", node.attr)
        # On `self`, a private name must be the file's own, and not inherited.
        if is_private and not (owner == "self" and node.attr in defined(nodes)):
            found.add(text)
    return found | {x for x in names if x.startswith("sestet.") and not is_public(x)}


def defined(nodes):
    """The functions, variables and attributes that these nodes make."""
    stored = [x for x in nodes if isinstance(getattr(x, "ctx", None), ast.Store)]
    functions = {x.name for x in nodes if isinstance(x, ast.FunctionDef)}
    return functions | {ast.unparse(x).removeprefix("self.") for x in stored}


class PrivilegesTest(tf.test.TestCase):
    def test_no_agent_has_any(self):
        paths = set(FOLDER.rglob("*.py")) - CONTRACT
        self.assertIn(FOLDER / "hidio" / "agent.py", paths)
        for path in paths:
            self.assertEmpty(privileges(path.read_text(), path.parent != FOLDER), path)

    def test_each_kind_is_found(self):
        for source, expected in (
            ("from sestet.blocks import adam", "sestet.blocks.adam"),
            ("from sestet.blocks.target import Target", "sestet.blocks.target.Target"),
            ("import sestet.networks.calls as c", "sestet.networks.calls"),
            ("from sestet import networks as n; n.calls", "sestet.networks.calls"),
            ("from sestet.utils import nests; nests.Path", "sestet.utils.nests.Path"),
            ("from .base import Agent", "from .base import Agent"),
            ("self.trunk._core", "self.trunk._core"),
            ("self._own = self._version; self._own", "self._version"),
        ):
            self.assertEqual(privileges(source), {expected})
