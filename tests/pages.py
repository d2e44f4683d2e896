"""The Python blocks of the README and the docs, and the examples."""

import ast
import contextlib
import io
import pathlib
import re
import runpy
import sys
import unittest
from unittest import mock

from sestet import testing, training
from sestet.training.loop.learning import idle_rollouts
from tests.training import fakes

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTENDING = ROOT / "docs" / "extending.md"


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def quotations(page):
    """The path and code of each block with a file's title. Those are not run."""
    pattern = r'^```python title="(.*?)"\n(.*?)^```'
    return re.findall(pattern, page.read_text(), re.S | re.M)


@contextlib.contextmanager
def brief_training(code):
    """Each `Trainer.run` of a page or an example stops after its first updates.

    A run evaluates only if `code` mentions the result, and its checkpoints get
    SavedModels only if `code` names a folder in "runs/" twice. Every trainer is traced.
    XLA compiles it if it is the first to get an agent, an in-graph environment or a
    bonus of a class that the code has written.
    """
    build, run, compiled = training.Trainer.__post_init__, training.Trainer.run, set()
    reads_evaluations = re.search(r"eval_(?!every)|best", code)
    runs = re.findall(r'"runs/[\w-]+"', code)
    reads_policies = len(set(runs)) < len(runs)

    def build_quickly(trainer):
        kinds = {type(x) for x in (trainer.agent, trainer.env, trainer.bonus)}
        own = {x for x in kinds if re.fullmatch(r"__main__|\w+_page", x.__module__)}
        trainer.xla = bool(own - compiled)
        compiled.update(own)
        if trainer.eval_every is None:
            trainer.eval_every = 2**62 if reads_evaluations else 0
        build(trainer)

    def run_briefly(trainer, steps):
        if rows := getattr(trainer.env, "num_envs", None):  # Or it is logged data.
            request = trainer.agent.data_request
            rounds = 8 if trainer.env.roster else 2  # Players may take turns.
            length = (idle_rollouts(request, rows) + rounds) * request.rollout_length
            if '"episode_' in code:  # One must end within the last line of metrics.
                length = max(length, trainer.env.max_episode_steps or 0)
                trainer.log_every = steps
            steps = min(steps, trainer.step + length * rows)
        return run(trainer, steps)

    brief = {"__post_init__": build_quickly, "run": run_briefly}
    with (
        mock.patch.multiple(training.Trainer, **brief),
        contextlib.nullcontext() if reads_policies else fakes.without_policies(),
    ):
        yield


class _WithoutScores(ast.NodeTransformer):
    """Evaluates each `assert` that a number is above or below another, and goes on."""

    def visit_Assert(self, node):
        is_bound = any(isinstance(x, ast.Lt | ast.Gt) for x in ast.walk(node.test))
        return ast.Expr(node.test) if is_bound else node


def run_page(page, scores=True):
    """Runs a page's blocks as one script, then its test cases. Returns its names.

    Without `scores`, it asserts nothing that takes full training.
    """
    code = "\n".join(python_blocks(page))
    if not scores:
        code = ast.unparse(_WithoutScores().visit(ast.parse(code)))
    script = pathlib.Path(f"{page.stem}_page.py")
    script.write_text(code)
    names = runpy.run_path(str(script), run_name=script.stem)
    for case in names.values():
        is_case = isinstance(case, type) and issubclass(case, unittest.TestCase)
        if is_case and case.__module__ == script.stem:
            tests = unittest.defaultTestLoader.loadTestsFromTestCase(case)
            if not scores and issubclass(case, testing.AgentTestCase):
                # This one needs no trained agent, and runs all of the page's own code.
                tests = case("test_checkpoint_round_trip")
            result = unittest.TestResult()
            tests.run(result)
            faults = [trace for _, trace in result.errors + result.failures]
            assert not faults, "\n".join(faults)
            assert result.testsRun, f"{case.__name__} has no tests."
    return names


def run_example(name, arguments):
    """Runs an example as a script, and returns what it prints."""
    path, output = str(ROOT / "examples" / f"{name}.py"), io.StringIO()
    with (
        mock.patch.object(sys, "argv", [path, *arguments]),
        contextlib.redirect_stdout(output),
    ):
        runpy.run_path(path, run_name="__main__")
    return output.getvalue()
