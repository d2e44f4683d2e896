"""The part of gin's configuration that a run uses, apart from its host program's."""

import contextlib
import contextvars
import functools
import inspect
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from gymnasium.envs.registration import EnvSpec

from sestet.envs.base import Environment
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.layers import layers_of
from sestet.envs.loading import lookup
from sestet.training.configuration import bindings
from sestet.training.configuration.bindings import Binding, Held
from sestet.utils.variables import modules

# These call no configurable of a user's by name.
_LIBRARIES = {
    *sys.stdlib_module_names,
    *("gin", "gymnasium", "jax", "keras", "numpy", "sestet", "sonnet"),
    *("tensorflow", "tensorflow_probability", "tf_keras"),
} - {"__main__"}

_used_before: contextvars.ContextVar[set[Any] | None] = contextvars.ContextVar(
    "sestet_used_before", default=None
)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Around the making of a whole run: all that is first called here is the run's."""
    token = _used_before.set({x.owner for x in Held(operative=True).bindings})
    try:
        yield
    finally:
        _used_before.reset(token)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _mentioned(function: types.FunctionType) -> list[Any]:
    """The globals that it names, with their attributes, and what it has closed over."""
    words = set(_names(function.__code__))
    found = [function.__globals__.get(x, sys.modules.get(x)) for x in words]
    for value in found:  # It grows.
        if isinstance(value, types.ModuleType) and not _is_library(value.__name__):
            inside = (vars(value).get(x) for x in words)
            found += [x for x in inside if not any(x is y for y in found)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It is still empty.
            found.append(cell.cell_contents)
    return [*found, *(function.__defaults__ or ())]


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _leads_to(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, EnvSpec):
        with contextlib.suppress(ImportError):
            return [lookup.with_entry_point(value).entry_point]
        return []
    if isinstance(value, types.MethodType | classmethod | staticmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type | types.FunctionType):
        if _is_library(value.__module__):
            return []
        if isinstance(value, type):
            return [*value.__mro__, *vars(value).values()]
        return _mentioned(inspect.unwrap(value, stop=_wraps_no_function))
    found = [type(value)]
    if isinstance(value, HostEnvironment):
        found += [x for member in value._driven() for x in layers_of(member)]
    if isinstance(value, Environment):
        found += [*value._makers, *filter(modules.is_network, vars(value).values())]
    return found + list(modules.attributes(value).values()) * modules.is_network(value)


def _wraps_no_function(wrapper: Any) -> bool:
    return not isinstance(wrapper.__wrapped__, types.FunctionType)


def _reachable(roots: Iterable[Any]) -> set[tuple[str, str]]:
    """The classes and functions that the code of some objects may call.

    gin does not tell who has called a configurable. Nor need it have been called yet,
    or in this process.
    """
    seen: dict[int, Any] = {}
    stack = list(roots)
    while stack:
        if id(value := stack.pop()) not in seen:
            seen[id(value)] = value
            stack += _leads_to(value)
    return {
        bindings.identity(x)
        for x in seen.values()
        if isinstance(x, type | types.FunctionType)
    }


def record(parts: Iterable[Any]) -> str:
    """As a gin file, the settings of a run that is made of these objects.

    That is Sestet's that were taken, and those of all that they or the objects lead to.
    """
    taken, held = Held(operative=True), Held()
    known = {(x.scope, x.owner, x.setting) for x in taken.bindings}
    rest = [x for x in held.bindings if (x.scope, x.owner, x.setting) not in known]
    every = [*taken.bindings, *rest]
    before, owners = _used_before.get(), set()
    if any(x.owner and not x.is_ours for x in every):
        owners = {x for x in _reachable(parts) if not x[0].startswith("sestet.")}
    if before is not None:
        owners |= {x.owner for x in taken.bindings if x.owner and x.owner not in before}
    kept = [x for x in taken.bindings if x.is_ours]
    kept += [x for x in every if x.owner in owners and x not in kept]
    for binding in kept:  # It grows.
        for reference in bindings.references(binding.value):
            owner = None if reference.is_macro else held.owner(reference.name)
            owners.add(owner or ("", ""))
            kept += [
                x
                for x in every
                if x.owner == owner and (owner or x.name == reference.name)
                if x not in kept
            ]
    unused = {x.owner[0] for x in every if x.owner and not x.is_ours}
    unused -= {module for module, _ in owners}
    imports = [
        x
        for x in dict.fromkeys([*taken.imports, *held.imports])
        if bindings.statements(x)[0].module not in unused
    ]
    return _as_text(imports, [x for x in every if x in kept])


def _as_text(imports: list[str], kept: list[Binding]) -> str:
    groups = itertools.groupby(kept, lambda x: x.owner and (x.scope, x.owner))
    blocks = [imports, *([x.text for x in group] for _, group in groups)]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
