"""Reading, changing and validating gin's bindings."""

import contextlib
import inspect
import pathlib
import re
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gin

from sestet.training.configuration.bindings import (
    Binding,
    Held,
    Reference,
    qualified,
    references,
)
from sestet.utils.errors import SestetError


def bound(name: str) -> Any:
    """The value that gin has for a setting or a %macro, or None."""
    try:
        return gin.query_parameter(qualified(name))
    except ValueError:
        return None


def bind(name: str, value: Any) -> None:
    """`gin.bind_parameter`, for a setting of Sestet's."""
    gin.bind_parameter(qualified(name), value)


@contextlib.contextmanager
def for_now() -> Iterator[None]:
    """On exit, restores the bindings of Sestet's configurables.

    gin cannot remove a single binding, so the config is cleared and then rebuilt.
    """
    before, objects = Held(), _objects()
    with gin.unlock_config():
        try:
            yield
        finally:
            after = Held()
            kept = [x.text for x in after.bindings if not x.is_ours]
            kept += [x.text for x in before.bindings if x.is_ours]
            gin.clear_config()
            gin.parse_config([*after.imports, *kept])
            for name, value in objects.items():
                gin.bind_parameter(name, value)


def _objects() -> dict[str, Any]:
    """Values that were bound in Python, and that gin cannot write."""
    text, found = gin.config_str(), {}
    for name in re.findall(r"^([\w/]+) = ", text, re.M):
        found[f"%{name}"] = bound(f"%{name}")
    for name in re.findall(r"^# Parameters for (.+):$", text, re.M):
        # The name is known only through an import.
        with contextlib.suppress(ValueError):
            own = gin.get_bindings(name, resolve_references=False, inherit_scopes=False)
            found |= {f"{name}.{setting}": x for setting, x in own.items()}
    literal = {x.name for x in Held().bindings}
    return {name: x for name, x in found.items() if name.lstrip("%") not in literal}


def warn_if_unused(given: Sequence[Binding]) -> None:
    """Warns of `given` bindings of Sestet's configurables that nothing has used."""
    taken = Held(operative=True).bindings

    def is_taken(binding: Binding) -> bool:
        # A binding also applies in the scopes nested inside its own.
        return any(
            x.scope.startswith(binding.scope)
            and (x.owner, x.setting) == (binding.owner, binding.setting)
            and x.value == binding.value
            for x in taken
        )

    if unused := sorted(x.name for x in given if x.is_ours and not is_taken(x)):
        warnings.warn(f"This run does not use {', '.join(unused)}.", stacklevel=2)


def require_sense(agent_class: type, seed_before: int | None) -> None:
    """Rejects bindings that gin accepts, but that would be ignored or fail later.

    Args:
        agent_class: The agent to be trained.
        seed_before: What its seed was bound to before the user's own settings.
    """
    agent = agent_class.__name__
    if bound(f"{agent}.seed") != seed_before:
        raise SestetError(f"{agent}.seed would have no effect. Use --seed.")
    held = Held().bindings
    macros = {x.name: _macros_in(x.value) for x in held if x.owner is None}
    used = {name for x in held for name in _macros_in(x.value)}
    for name in sorted(used - macros.keys()):
        try:
            gin.query_parameter(name)  # A constant, which Python code has defined.
        except ValueError:
            raise SestetError(f"%{name} has no value. Add {name} = VALUE.") from None
    for name in macros:
        reached = list(macros[name])
        for other in reached:  # The list grows during the loop.
            reached += [x for x in macros.get(other, ()) if x not in reached]
        if name in reached:
            raise SestetError(
                f"%{name} is defined in terms of itself. Give it a value."
            )
    for x in held:
        if x.name not in used and x.name in inspect.signature(agent_class).parameters:
            raise SestetError(
                f"{x.text} sets nothing. Did you mean '{agent}.{x.name}'?"
            )
        if (
            isinstance(x.value, Reference)
            and not x.value.called
            and re.search(
                r"\b(LinearSchedule|\w+Settings|KLBounds|Hindsight|RND)$", x.value.name
            )
        ):
            raise SestetError(f"{x.text} needs its parentheses: @{x.value.name}().")


def _macros_in(value: Any) -> list[str]:
    return [x.name for x in references(value) if x.is_macro]


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Shortens the error of a configurable that is called with unsuitable bindings."""
    try:
        yield
    except (TypeError, ValueError) as error:
        first, _, rest = str(error).partition("\n")
        if isinstance(error, SestetError) or "In call to configurable" not in rest:
            raise
        # An error from outside gin may be a bug in the user's code, so say where.
        innermost = traceback.extract_tb(error.__traceback__)[-1]
        if pathlib.Path(innermost.filename).parent != pathlib.Path(gin.__file__).parent:
            first = f"{innermost.filename}, line {innermost.lineno}: {first}"
        raise SestetError(f"{first.rstrip('.')}. Check the gin settings.") from error
