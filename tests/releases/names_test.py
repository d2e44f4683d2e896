"""A program written against a release finds its names, parameters and flags."""

import ast
import re

import tensorflow as tf

from tests.processes import ROOT
from tests.public_api_test import public_api
from tests.releases.uses import RELEASES

CHANGED = (
    "blocks.LinearPosterior.thompson",
    "blocks.LinearPosterior.thompson_log_prob",
    "experiments.Estimates",
)
"""The deliberate breaks. Each needs an upgrade step in the changelog."""

# None means False, unless the run has demonstrations, which no earlier release took.
SAME_DEFAULT = "dueling=True, layer_norm=False", "dueling=True, layer_norm=None"


def by_name(lines):
    """Each line's name, and what follows: a signature, a command's words or nothing."""
    pattern = r"(sestet \S+|(?:gin )?(?:\w+(?:\(\))?\.)*\w+)(.*)"
    return dict(re.fullmatch(pattern, line).groups() for line in lines)


def parameters(signature):
    """The positional names in order, and every name's default as text, or None."""
    signature = re.sub(r"<[^>]*>", lambda match: repr(match[0]), signature)
    found = ast.parse(f"def f{signature}: pass").body[0].args
    required = [None] * (len(found.args) - len(found.defaults))
    values = [*required, *found.defaults, *found.kw_defaults]
    defaults = {
        parameter.arg: value and ast.unparse(value)
        for parameter, value in zip(found.args + found.kwonlyargs, values, strict=True)
    }
    for stars, parameter in (("*", found.vararg), ("**", found.kwarg)):
        if parameter:
            defaults[stars] = "nothing"
    return [parameter.arg for parameter in found.args], defaults


def takes_the_same_calls(old, new):
    if not (old and new):
        # An attribute stays one. A class without arguments may gain optional ones.
        return not old and None not in parameters(new or "()")[1].values()
    (old_order, old), (new_order, new) = parameters(old), parameters(new)
    return (
        new_order[: len(old_order)] == old_order
        and all(name in new and old[name] in (None, new[name]) for name in old)
        and all(new[name] is not None for name in new.keys() - old.keys())
    )


def takes_the_same_words(old, new):
    """Arguments may have become optional, and flags may have been added."""
    arguments = re.findall(r"[A-Z][^\s\]]*", old)
    now = re.findall(r"[A-Z][^\s\]]*", new)[: len(arguments)]
    return now == arguments and set(re.findall(r"--\w+", old)) <= set(new.split())


def breaks(released, present):
    """The names among the `released` lines that the `present` ones do not honour."""
    present = by_name(present)
    return [
        name
        for name, rest in by_name(released).items()
        if name not in present
        or not (
            takes_the_same_words if name.startswith("sestet ") else takes_the_same_calls
        )(rest, present[name])
    ]


class NamesTest(tf.test.TestCase):
    def test_every_name_parameter_default_and_flag_is_kept(self):
        present = public_api(everything=True)
        changelog = (ROOT / "CHANGELOG.md").read_text()
        for folder in RELEASES:
            text = (folder / "public_api.txt").read_text()
            released = text.replace(*SAME_DEFAULT).splitlines()
            self.assertContainsSubset(breaks(released, present), CHANGED, folder.name)
        for name in CHANGED:
            self.assertRegex(changelog, rf"`[\w.]*\b{name.rpartition('.')[2]}\b")

    def test_what_counts_as_a_break(self):
        function, command = "a.f(x, y=(1, 2), *, z=<factory>)", "sestet a B C --d --e"
        for old, new, is_break in (
            (function, "a.f(x=0, y=(1, 2), w=0, *, v=1, z=<factory>)", False),
            (function, "a.g(x, y=(1, 2), *, z=<factory>)", True),
            (function, "a.f(x, w=0, y=(1, 2), *, z=<factory>)", True),
            (function, "a.f(x, *, y=(1, 2), z=<factory>)", True),
            (function, "a.f(x, y=(1, 3), *, z=<factory>)", True),
            (function, "a.f(x, y=(1, 2))", True),
            (function, "a.f(x, y=(1, 2), *, v, z=<factory>)", True),
            (function, "a.f", True),
            ("a.f(**kwargs)", "a.f()", True),
            (command, "sestet a B [C] --d --f --e", False),
            (command, "sestet a B --d --e", True),
            (command, "sestet a B C --d --ee", True),
        ):
            self.assertEqual(bool(breaks([old], [new])), is_break, new)
