"""The gin bindings that belong to a run, as opposed to the program around it.

They are the bindings of:

- Sestet's own configurables, as far as they were used.
- The classes and functions that the agent, its networks and the environments are made
  of, and any that `Trainer.configurables` lists.
- Configurables that an environment is the first to call.
- The configurables and macros that any of these bindings refer to.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from sestet.envs.base import Environment
from sestet.envs.loading import lookup
from sestet.training.configuration import bindings
from sestet.training.configuration.bindings import Binding, Held
from sestet.utils import configurables
from sestet.utils.variables import modules


def _makers(part: Any) -> Iterator[Any]:
    """The classes and functions behind an object."""
    if isinstance(part, EnvSpec):
        # EnvPool supports some ids whose Gymnasium version cannot be imported.
        with contextlib.suppress(ImportError, gymnasium.error.Error):
            part = lookup.with_entry_point(part).entry_point
    if isinstance(part, functools.partial):
        for inner in (part.func, *part.args, *part.keywords.values()):
            yield from _makers(inner)
    elif inspect.isroutine(part):
        yield part
    else:
        yield from (part if isinstance(part, type) else type(part)).__mro__


def _owners(parts: Iterable[Any]) -> set[tuple[str, str]]:
    found = list(parts)
    for env in [x for x in found if isinstance(x, Environment)]:
        found += [*env.made_of(), *configurables.called_for(env.name)]
        found += filter(modules.is_network, vars(env).values())
    makers = (x for part in modules.parts(found) for x in _makers(part))
    return set(map(bindings.identity, makers))


def _with_referred(kept: list[Binding], every: list[Binding], held: Held) -> None:
    """Extends `kept` with the bindings of everything it refers to, recursively."""
    for binding in kept:  # The list grows during the loop.
        for reference in bindings.references(binding.value):
            owner = None if reference.is_macro else held.owner(reference.name)
            kept += [
                x
                for x in every
                if x.owner == owner and (owner or x.name == reference.name)
                if x not in kept
            ]


class RunBindings:
    """The bindings of a run that is made of `parts`, with the defaults it used."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self._parts = list(parts)
        taken = Held(operative=True)
        self._kept = [x for x in taken.bindings if x.is_ours]
        self._imports = taken.imports
        self.update()

    def update(self) -> None:
        """Adds the bindings of configurables first called since the last update."""
        self._held, owners = Held(), _owners(self._parts)
        # A current binding wins over the value that an earlier call used.
        found = (*Held(operative=True).bindings, *self._held.bindings, *self._kept)
        every = list({(x.scope, x.owner, x.setting): x for x in found}.values())
        self._kept += [
            x
            for x in every
            if x.owner in owners and not x.is_ours and x not in self._kept
        ]
        _with_referred(self._kept, every, self._held)
        used = {
            module for module, _ in owners | {x.owner for x in self._kept if x.owner}
        }
        unused = {x.owner[0] for x in every if x.owner and not x.is_ours} - used
        self._imports = [
            x
            for x in dict.fromkeys([*self._imports, *self._held.imports])
            if bindings.statements(x)[0].module not in unused
        ]

    def text(self) -> str:
        """The bindings as the text of a gin file."""
        groups = itertools.groupby(self._kept, lambda x: x.owner and (x.scope, x.owner))
        blocks = [self._imports, *([x.text for x in group] for _, group in groups)]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def compare(self, saved: str, agent_class: type) -> tuple[dict[str, Any], ...]:
        """The values in a `saved` gin file, and the current values, by name.

        This covers networks and the user's own configurables. The agent's settings are
        recorded separately, and those of callbacks are allowed to change.
        """
        old, own = bindings.resolved(saved), bindings.resolved(self.text())
        texts = [x.text for x in (*self._held.bindings, *self._kept)]
        new = bindings.resolved("\n".join(texts))
        callbacks = [x for x in self._kept if x.name.endswith("Trainer.callbacks")]
        _with_referred(callbacks, self._kept, self._held)
        exempt = {bindings.identity(agent_class), *(x.owner for x in callbacks)}
        known = {bindings.short(x.name): x.configurable for x in self._kept}
        called = {x.rpartition(".")[2] for x in configurables.called()}
        before, now = {}, {}
        for name in dict.fromkeys([*old, *own]):
            selector, _, setting = name.rpartition("/")[2].rpartition(".")
            target = known.get(name) or self._held.configurable(selector)
            module, _ = owner = bindings.identity(target)
            is_ours = module.startswith("sestet.") and "networks" not in module
            # If it was called and gin has no value, the caller passed the argument.
            is_passed = selector in called and _in_scope(new, name, ...) is ...
            if not (target is None or is_ours or owner in exempt or is_passed):
                default = bindings.plain(_default(target, setting))
                before[name] = _in_scope(old, name, default)
                now[name] = _in_scope(new, name, default)
        return before, now


def _default(target: Any, setting: str) -> Any:
    parameters = dict(inspect.signature(target).parameters)
    # Sonnet and Keras hide the parameters behind *args and **kwargs.
    if inspect.isclass(target):
        parameters |= inspect.signature(target.__init__).parameters
    return getattr(parameters.get(setting), "default", None)


def _in_scope(values: dict[str, Any], name: str, default: Any) -> Any:
    """The value bound to `name` in its scope, or else the nearest enclosing scope."""
    *scopes, setting = name.split("/")
    names = ("/".join([*scopes[:n], setting]) for n in range(len(scopes), -1, -1))
    return next((values[x] for x in names if x in values), default)
