"""The public names and signatures are those of public_api.txt.

It lists each name of a package's `__all__`. Of a class's members, it lists those that
users are shown, once, under the class that defines them.

After an addition, write the list again with `python -m tests.public_api_test`.
"""

import functools
import importlib
import inspect
import itertools
import pathlib
import re
import typing

import tensorflow as tf

from sestet.cli import usage
from sestet.ops.distributions import DiscreteDistribution
from sestet.training.experiment import Run
from tests.pages import PAGES, ROOT

LIST = pathlib.Path(__file__).with_name("public_api.txt")
PROPERTY = property | functools.cached_property
PACKAGES = (
    "agents",
    "blocks",
    "envs",
    "experiments",
    "networks",
    "ops",
    "testing",
    "training",
    "utils",
)


def signature(function):
    """The parameters and their defaults, without annotations or addresses."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        has_star = any(word.startswith("*") for word in words)
        if parameter.kind is parameter.KEYWORD_ONLY and not has_star:
            words.append("*")
        default = parameter.default
        bare = str(
            parameter.replace(annotation=parameter.empty, default=parameter.empty)
        )
        if default is not parameter.empty:
            bare += "=" + (
                default.__name__ if inspect.isfunction(default) else repr(default)
            )
        words.append(bare)
    return f"({', '.join(word for word in words if word not in ('self', 'cls'))})"


def unwrapped(method):
    """The method as written; Sonnet's wrapper keeps it only in a closure."""
    if method.__module__.startswith("sonnet."):
        return unwrapped(inspect.getclosurevars(method).nonlocals["f"])
    return method


def documented_attributes(cls):
    section = inspect.cleandoc(cls.__doc__ or "").partition("Attributes:")[2]
    return re.findall(r"^    (\w+): ", section, re.M)


@functools.cache
def shown():
    """The words in the docs' code, and the members that examples and algorithms use.

    The docs tell users to start from a copy of an algorithm's file.
    """
    docs = "\n".join(page.read_text() for page in PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", docs, re.S))
    files = {*ROOT.glob("examples/*.py"), *ROOT.glob("agents/**/*.py")}
    bases = "base", "checks", "network_agent", "replay_agent"
    files -= {ROOT / "agents" / f"{x}.py" for x in bases}
    used = re.findall(r"\.(\w+)", " ".join(path.read_text() for path in files))
    return {"__call__", *re.findall(r"\w+", code), *used}


def is_exported(cls):
    package = importlib.import_module(".".join(cls.__module__.split(".")[:2]))
    return getattr(package, cls.__name__, None) is cls


def describe(name, value, everything):
    if inspect.ismodule(value):
        for key in sorted(value.__all__):
            yield from describe(f"{name}.{key}", getattr(value, key), everything)
        return
    if value is typing.Any or typing.get_origin(value):  # A type, for annotations.
        yield name
        return
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("sestet.")]
    made_here = any({"__init__", "__new__"} & vars(base).keys() for base in ours)
    constructor = value if issubclass(value, tuple) else value.__init__
    yield name + (signature(constructor) if made_here else "")
    # Attributes count if they are documented, and are not the constructor's arguments.
    arguments = inspect.signature(constructor).parameters if made_here else ()
    if not everything:
        ours = [value, *itertools.takewhile(lambda x: not is_exported(x), ours[1:])]
    attributes = {key for base in ours for key in documented_attributes(base)}
    members = {key for base in ours for key in vars(base)}
    if not everything:
        attributes, members = attributes & shown(), members & shown()
    for key in sorted(attributes - set(arguments)):
        if not isinstance(inspect.getattr_static(value, key, None), PROPERTY):
            yield f"{name}.{key}"
    for key in sorted(key for key in members if key == "__call__" or key[0] != "_"):
        member = inspect.getattr_static(value, key)
        if isinstance(member, PROPERTY):
            yield f"{name}.{key}"
        elif inspect.isroutine(getattr(value, key)) and not key.startswith("test_"):
            yield f"{name}.{key}{signature(unwrapped(getattr(value, key)))}"


def public_api(everything=False):
    """With `everything`, also members that are inherited or that no doc shows."""
    lines = []
    for package in PACKAGES:
        module = importlib.import_module(f"sestet.{package}")
        for name in sorted(module.__all__):
            lines += describe(f"{package}.{name}", getattr(module, name), everything)
    lines += list(describe("ops.softmax()", DiscreteDistribution, everything))[1:]
    lines.append(f"gin Run{signature(Run)}")
    for name, command in usage.COMMANDS.items():
        flags = re.findall(r"^  (--\w+)", usage.describe(name), re.M)
        lines.append(" ".join(["sestet", name, command.arguments, *flags]))
    return lines


class PublicApiTest(tf.test.TestCase):
    def test_names_and_signatures_are_those_listed(self):
        listed = set(LIST.read_text().splitlines())
        self.assertEmpty(listed - set(public_api(everything=True)))
        # A member is listed when the list is next written, so a doc may show it sooner.
        is_member = re.compile(r"[\w.]+\.[A-Z]\w*\.").match
        self.assertEmpty({x for x in public_api() if not is_member(x)} - listed)


if __name__ == "__main__":
    LIST.write_text("\n".join(public_api()) + "\n")
