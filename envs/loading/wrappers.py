"""Converting wrappers to and from text, so that a run can record them."""

import ast
import contextlib
import functools
import sys
from typing import Any

import gin
import gymnasium

from sestet.envs import wrappers as ours
from sestet.envs.host.layers import Wrapper
from sestet.envs.loading import lookup
from sestet.envs.wrappers.base import GraphWrapper
from sestet.utils.errors import SestetError, suggest

_FORM = (
    '"Name" of sestet.envs or gymnasium.wrappers, "module:Name" or '
    '"module:Name(setting=1)"'
)


def resolve(given: Any) -> tuple[list[Wrapper], list[Wrapper], list[Any]]:
    """Splits `wrappers` into in-graph and Gymnasium ones; also returns their texts."""
    if given is None:
        given = []
    if isinstance(given, str) or callable(given):
        given = [given]
    if not isinstance(given, list | tuple) or not all(
        isinstance(wrapper, str) or callable(wrapper) for wrapper in given
    ):
        raise SestetError(
            f"wrappers must be a list of classes, functions or names ({_FORM}); got "
            f"{given!r}."
        )
    texts = [x if isinstance(x, str) else _to_text(x) or x for x in given]
    # Build from the text, so that evaluation is sure to get the same wrapper as
    # training. An in-graph wrapper is called as given, so that gin records the bindings
    # that it uses.
    found = [
        _from_text(text) if isinstance(text, str) and not _is_in_graph(x) else (x, x)
        for x, text in zip(given, texts, strict=True)
    ]
    in_graph = [_is_in_graph(maker) for maker, _ in found]
    count, made = sum(in_graph), [wrapper for _, wrapper in found]
    if not all(in_graph[:count]):
        raise SestetError(
            "In-graph wrappers must come first in wrappers, since Gymnasium's wrappers "
            f"turn the task into a Python environment; got {texts}."
        )
    return made[:count], made[count:], texts


def _is_in_graph(maker: Any) -> bool:
    maker = maker.func if isinstance(maker, functools.partial) else maker
    return isinstance(maker, type) and issubclass(maker, GraphWrapper)


def split(text: str) -> tuple[str, str]:
    """The module and the attribute that the text of a wrapper names."""
    path = text.partition("(")[0].strip()
    module, _, attribute = path.rpartition(":" if ":" in path else ".")
    home = ours if attribute in ours.__all__ else gymnasium.wrappers
    return module or home.__name__, attribute


def _from_text(text: str) -> tuple[Any, Wrapper]:
    """The class or function that `text` names, and a wrapper with its arguments."""
    path, bracket, rest = text.partition("(")
    module_name, attribute = split(text)
    module = lookup.import_module(module_name, text)
    try:
        found = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = suggest(attribute, dir(module) + ours.__all__) or f" Write {_FORM}."
        raise SestetError(f"Unknown wrapper {path!r}.{hint}") from None
    if not callable(found):
        raise SestetError(f"The wrapper {path!r} is not a class or a function.")
    try:
        call: Any = ast.parse(
            f"f{bracket}{rest}" if bracket else "f()", mode="eval"
        ).body
        args = [ast.literal_eval(node) for node in call.args]
        kwargs = {x.arg: ast.literal_eval(x.value) for x in call.keywords}
    except (AttributeError, SyntaxError, ValueError):
        raise SestetError(
            f"The arguments of the wrapper {text!r} must be Python literals."
        ) from None
    return found, lambda env: found(env, *args, **kwargs)


def _to_text(wrapper: Any) -> str | None:
    """The text by which another process can rebuild `wrapper`; None if it cannot."""
    kwargs: dict[str, Any] = {}
    if isinstance(wrapper, functools.partial) and not wrapper.args:
        wrapper, kwargs = wrapper.func, wrapper.keywords
    module = getattr(wrapper, "__module__", "__main__")
    name = getattr(wrapper, "__qualname__", "")
    try:
        found = functools.reduce(getattr, name.split("."), sys.modules[module])
    except (AttributeError, KeyError):
        return None
    is_same = found is wrapper
    with contextlib.suppress(ValueError):  # It is not configurable.
        if gin.get_configurable(found) is wrapper:
            is_same, kwargs = True, gin.get_bindings(found) | kwargs
    if (
        module == "__main__"
        or not is_same
        or not all(map(_is_literal, kwargs.values()))
    ):
        return None
    settings = ", ".join(f"{key}={value!r}" for key, value in sorted(kwargs.items()))
    # Sestet's wrappers go by their bare names, so that stored runs survive a module's
    # move.
    path = name if getattr(ours, name, None) is found else f"{module}:{name}"
    return f"{path}({settings})" if kwargs else path


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError):
        return False
