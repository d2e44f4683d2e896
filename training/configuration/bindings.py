"""Inspecting gin's bindings, by parsing its config string with its own parser."""

import contextlib
import dataclasses
import pkgutil
import re
import tokenize
from collections.abc import Iterator, Mapping
from typing import Any

import gin
from gin import config_parser

_DEEPEST = 50


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name`, `@name()`, or `%name` if it is a macro."""

    name: str
    called: bool = True
    is_macro: bool = False

    def __repr__(self) -> str:
        return f"%{self.name}" if self.is_macro else f"@{self.name}{'()' * self.called}"


class _Inert(config_parser.ParserDelegate):
    """Makes the parser record references without resolving them."""

    def configurable_reference(self, name: str, evaluate: bool) -> Reference:
        return Reference(name, evaluate)

    def macro(self, name: str) -> Reference:
        return Reference(name, is_macro=True)


def references(value: Any, depth: int = 0) -> Iterator[Reference]:
    """Yields every reference in a parsed value, at any depth."""
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, dict | list | tuple):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from references(part, depth + 1)


def statements(text: str) -> list[Any]:
    """Parses a gin text into statements, without applying them.

    Raises:
        RecursionError: A value is nested too deeply for gin to print or copy it.
    """
    found = list(config_parser.ConfigParser(text, _Inert()))
    for statement in found:
        list(references(getattr(statement, "value", None)))
    return found


def values(text: str) -> dict[str, Any]:
    """The values that a gin text binds, by the name left of each equals sign."""
    return {
        "/".join(filter(None, x[:2])) + f".{x.arg_name}" * bool(x.arg_name): x.value
        for x in statements(text)
        if isinstance(x, config_parser.BindingStatement)
    }


def short(name: str) -> str:
    """A binding's name without the module prefix that gin adds to disambiguate."""
    return re.sub(r"(?:\w+\.)+(?=\w+\.\w+$)", "", name)


def plain(value: Any, macros: Mapping[str, Any] | None = None) -> Any:
    """A parsed value in JSON's types, with its macros expanded."""
    macros = macros or {}
    if isinstance(value, Reference):
        if value.is_macro and value.name in macros:
            others = {name: x for name, x in macros.items() if name != value.name}
            return plain(macros[value.name], others)
        return re.sub(r"(\w+\.)+", "", repr(value))
    if isinstance(value, dict):
        return {str(key): plain(part, macros) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part, macros) for part in value]
    is_json = isinstance(value, str | int | float | None) and value == value
    return value if is_json else repr(value)


def resolved(text: str) -> dict[str, Any]:
    """The settings in a file that gin wrote, as `plain` values by `short` name.

    Statements that cannot be parsed are skipped.
    """
    found: dict[str, Any] = {}
    for statement in re.split(r"\n(?=\S)", text):
        with contextlib.suppress(SyntaxError, RecursionError, tokenize.TokenError):
            found |= values(statement)
    return {short(name): plain(x, found) for name, x in found.items() if "." in name}


def qualified(text: str) -> str:
    """Protects a setting's name, or a gin text of Sestet's, from name clashes.

    Where gin knows several configurables by one short name, that name is replaced by
    the full name of Sestet's.
    """

    def whole(match: re.Match[str]) -> str:
        try:
            gin.get_configurable(match[2])
        except KeyError as error:
            if ours := re.search(r"'(sestet\.[\w.]+|envs\.load)'", str(error)):
                return match[1] + ours[1]
        except ValueError:
            pass
        return match[0]

    return re.sub(
        r"((?:^|@)(?:\w+/)*)([A-Z]\w*|load)(?=\.\w+(?: =|$)|[^\w./]|$)",
        whole,
        text,
        flags=re.M,
    )


def identity(configurable: Any) -> tuple[str, str]:
    """The module and the name of a class or function, which gin's wrappers keep."""
    module = getattr(configurable, "__module__", None) or ""
    return module, getattr(configurable, "__qualname__", "")


@dataclasses.dataclass(frozen=True)
class Binding:
    """One value that gin holds.

    Attributes:
        scope: Its scope, or the whole name of a macro.
        owner: The module and the name of its configurable; None for a macro.
        setting: The parameter's name.
        value: The value, with gin's references as `Reference`s.
        name: The text left of the equals sign, as gin writes it.
        text: The whole statement, as gin writes it.
        configurable: The class or function itself, if it can be found.
    """

    scope: str
    owner: tuple[str, str] | None
    setting: str
    value: Any
    name: str = dataclasses.field(compare=False)
    text: str = dataclasses.field(compare=False)
    configurable: Any = dataclasses.field(compare=False)

    @property
    def is_ours(self) -> bool:
        return self.owner is not None and self.owner[0].startswith("sestet.")


class Held:
    """All of gin's bindings; or if `operative`, the values and defaults it has used.

    Attributes:
        imports: The import statements, as text.
        bindings: The bindings whose values gin can write as text.
    """

    def __init__(self, operative: bool = False) -> None:
        self.imports: list[str] = []
        self.bindings: list[Binding] = []
        self._modules: dict[str, str] = {}
        whole = gin.operative_config_str() if operative else gin.config_str()
        # Parse each statement alone, since a macro that was bound in Python may hold an
        # object that does not parse.
        for text in map(str.strip, re.split(r"\n(?=\S)", whole)):
            with contextlib.suppress(SyntaxError, RecursionError, tokenize.TokenError):
                for statement in statements(text):
                    self._add(statement, text)

    def _add(self, statement: Any, text: str) -> None:
        if isinstance(statement, config_parser.ImportStatement):
            self.imports.append(text)
            plain = not (statement.is_from or statement.alias)
            bound = statement.bound_name()
            self._modules[bound] = bound if plain else statement.module
            return
        scope, selector, setting, value, _ = statement
        name = text.partition(" = ")[0]
        scope, owner = (scope, self.owner(selector)) if setting else (name, None)
        target = self.configurable(selector) if setting else None
        self.bindings.append(Binding(scope, owner, setting, value, name, text, target))

    def configurable(self, selector: str) -> Any:
        """The class or function for a selector, scoped or not; None if unknown."""
        selector = selector.rpartition("/")[2]
        first, _, rest = selector.partition(".")
        try:
            if "dynamic_registration" in self._modules and first in self._modules:
                return pkgutil.resolve_name(f"{self._modules[first]}.{rest}")
            return gin.get_configurable(selector)
        except (AttributeError, ImportError, KeyError, ValueError):
            return None

    def owner(self, selector: str) -> tuple[str, str]:
        """The `identity` of the configurable that `selector` names."""
        found = self.configurable(selector)
        return ("", selector.rpartition("/")[2]) if found is None else identity(found)
