"""Gymnasium wrappers to and from text, so that a run can record them."""

import ast
import contextlib
import functools
import sys
from typing import Any

import gin
import gymnasium

from sestet.envs.host.layers import Wrapper
from sestet.envs.loading import lookup
from sestet.utils.errors import SestetError, suggest

_FORM = '"Name" of gymnasium.wrappers, "module:Name" or "module:Name(setting=1)"'


def resolve(given: Any) -> tuple[list[Wrapper], list[Any]]:
    """The `wrappers` of `load` as functions, and each as text where it has one."""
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
    # From the text, so that evaluation is sure to get the wrapper that trained.
    return [_from_text(x) if isinstance(x, str) else x for x in texts], texts


def _from_text(text: str) -> Wrapper:
    path, bracket, rest = text.partition("(")
    module_name, _, attribute = path.strip().rpartition(":" if ":" in path else ".")
    module = lookup.import_module(module_name, text) if module_name else None
    module = module or gymnasium.wrappers
    try:
        found = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = suggest(attribute, dir(module)) or f" Write {_FORM}."
        raise SestetError(f"Unknown wrapper {path!r}.{hint}") from None
    if not callable(found):
        raise SestetError(f"The wrapper {path!r} is no class or function.")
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
    return lambda env: found(env, *args, **kwargs)


def _to_text(wrapper: Any) -> str | None:
    """How another process can name `wrapper` and its settings, if it can."""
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
    return f"{module}:{name}({settings})" if kwargs else f"{module}:{name}"


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (SyntaxError, ValueError):
        return False
