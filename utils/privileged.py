"""The part of an observation that only critics see, and their memory of it.

Both are under the key `privileged`: at the top of a dict observation, and in a policy
state.
"""

from collections.abc import Iterable, Mapping

from sestet.utils.nests import Nest

__all__ = ["KEY", "is_in", "without"]

KEY = "privileged"

# The key for an observation that was not a dict until `privileged` was added.
OWN_KEY = "own_observation"


def is_in(observation: Nest) -> bool:
    """Whether an observation, or its spec, has the key `privileged`."""
    return isinstance(observation, Mapping) and KEY in observation


def without(observation: Nest) -> Nest:
    """An observation, or its spec, as a policy sees it."""
    if not is_in(observation):
        return observation
    rest = {key: part for key, part in observation.items() if key != KEY}
    return rest[OWN_KEY] if rest.keys() == {OWN_KEY} else rest


def joined(observation: Nest, hidden: Nest) -> Nest:
    """An observation or spec with `hidden` as `privileged`; `without` undoes it."""
    own = observation if isinstance(observation, Mapping) else {OWN_KEY: observation}
    return {**own, KEY: hidden}


def leaves_among(names: Iterable[str]) -> list[str]:
    """Which of the leaf names, such as `observation/arm/0`, are under `privileged`."""
    return [x for x in names if x.split("/")[:2] == ["observation", KEY]]


def has_memory(state: Nest) -> bool:
    """Whether a policy state, or that of an agent inside it, has a critic's memory."""
    if not isinstance(state, Mapping):
        return False
    return KEY in state or any(map(has_memory, state.values()))


def without_memory(state: Nest) -> Nest:
    """A policy state, or its spec, without the memory of any critic."""
    if not has_memory(state):
        return state
    return {key: without_memory(part) for key, part in state.items() if key != KEY}
