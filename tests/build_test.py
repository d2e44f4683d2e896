"""BUILD and the package's metadata agree with the imports."""

import ast
import pathlib
import re
import runpy
import sys
import tomllib
import unittest.mock

import tensorflow as tf

ROOT = pathlib.Path(__file__).parent.parent
MAY_IMPORT = {
    "utils": set(),
    "ops": {"utils"},
    "networks": {"ops", "utils"},
    "envs": {"utils"},
    "blocks": {"networks", "ops", "utils"},
    "agents": {"blocks", "networks", "ops", "utils"},
    "data": {"agents", "blocks", "ops", "utils"},
}
MAY_IMPORT["training"] = set(MAY_IMPORT)
MAY_IMPORT["experiments"] = set(MAY_IMPORT)
MAY_IMPORT["testing"] = MAY_IMPORT["cli"] = set(MAY_IMPORT)
TABLES = {"duckdb", "pyarrow"}
DISTRIBUTIONS = {"absl": "absl_py", "gin": "gin_config", "sonnet": "dm_sonnet"}


def rules():
    """BUILD's rules by name, each as a dict of its arguments' syntax trees."""
    calls = [
        x.value
        for x in ast.parse((ROOT / "BUILD").read_text()).body
        if isinstance(x, ast.Expr)
    ]
    found = [
        {k.arg: k.value for k in c.keywords} for c in calls if isinstance(c, ast.Call)
    ]
    return {rule["name"].value: rule for rule in found if "name" in rule}


def imported_modules(folder, top_level_only=False):
    for path in (ROOT / folder).rglob("*.py"):
        tree = ast.parse(path.read_text())
        for node in tree.body if top_level_only else ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(folder):
    modules = [name.split(".") for name in imported_modules(folder)]
    return {parts[1] for parts in modules if parts[0] == "sestet"} - {folder}


def required_packages(folder):
    """The packages that a folder imports outside functions; the others are optional."""
    names = {
        name.split(".")[0] for name in imported_modules(folder, top_level_only=True)
    }
    names -= {*sys.stdlib_module_names, "sestet"}
    return {DISTRIBUTIONS.get(name, name) for name in names}


class BuildTest(tf.test.TestCase):
    def test_every_source_folder_is_listed(self):
        folders = {path.parent.name for path in ROOT.glob("*/py.typed")}
        self.assertEqual(folders, set(MAY_IMPORT))

    def test_every_subfolder_is_installed(self):
        with unittest.mock.patch("setuptools.setup") as setup:
            runpy.run_path(str(ROOT / "setup.py"))
        expected = {
            ".".join(["sestet", *path.parent.relative_to(ROOT).parts])
            for folder in MAY_IMPORT
            for path in (ROOT / folder).rglob("*.py")
        }
        self.assertCountEqual(setup.call_args.kwargs["packages"], expected)

    def test_imports_go_downward_only(self):
        for folder, allowed in MAY_IMPORT.items():
            self.assertEmpty(own_imports(folder) - allowed, folder)

    def test_the_deps_of_each_library_are_what_it_may_and_does_import(self):
        for folder, allowed in MAY_IMPORT.items():
            expected = {f":{name}" for name in allowed}
            expected |= {f"@pypi//{name}" for name in required_packages(folder)}
            self.assertEqual(
                set(ast.literal_eval(rules()[folder]["deps"])), expected, folder
            )

    def test_required_packages_are_declared(self):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        declared = {
            re.match(r"[\w-]+", x)[0].replace("-", "_") for x in project["dependencies"]
        }
        for folder in MAY_IMPORT:
            self.assertEmpty(required_packages(folder) - declared - TABLES, folder)

    def test_only_the_reader_of_tables_needs_their_extra(self):
        for folder in MAY_IMPORT:
            for path in (ROOT / folder).rglob("*.py"):
                found = re.search(
                    r"^(import|from) (duckdb|pyarrow|sestet\.data\.tables)",
                    path.read_text(),
                    re.M,
                )
                self.assertTrue(path.parent.name == "tables" or not found, path)

    def test_no_private_module_of_a_dependency_is_imported(self):
        private = r"tensorflow(_probability)?\.python|sonnet\.src|(?!sestet)\w+.*\._"
        for folder in MAY_IMPORT:
            self.assertEmpty(
                [x for x in imported_modules(folder) if re.match(private, x)]
            )
