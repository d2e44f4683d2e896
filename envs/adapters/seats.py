"""Seats: the fixed-shape slots that PettingZoo's players occupy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sestet.envs import roster
from sestet.envs.host.observations import Observer, Reading, SpaceError, same_space
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY

Spaces = tuple[Any, Any]
"""A player's observation space and action space."""

PAD_ADVICE = (
    "If the players' sizes vary, load it with pad_to=(largest observation size, "
    "largest number of actions)."
)


class Seat:
    """A place for one player at a time, and how that player's observations are read.

    Args:
        name: Its name, for messages.
        own: The spaces of the players who will take it.
        reading: As for any environment.
        info: An example of the player's `info`.
    """

    def __init__(
        self, name: str, own: Spaces, reading: Reading, info: Mapping[str, Any]
    ) -> None:
        self.spaces = seen, taken = own
        self._all_allowed, self._ignores_info = None, reading.ignores_info
        if MASK_KEY in reading.info_keys:
            if isinstance(taken, spaces.Discrete | spaces.MultiDiscrete):
                counts = taken.n if isinstance(taken, spaces.Discrete) else taken.nvec
                self._all_allowed = np.ones(np.sum(counts), np.int8)
            shown = isinstance(seen, spaces.Dict) and MASK_KEY in seen.spaces
            if shown or (self._all_allowed is None and MASK_KEY not in info):
                keys = tuple(x for x in reading.info_keys if x != MASK_KEY)
                reading = dataclasses.replace(reading, info_keys=keys)
        self._observer = Observer(name, seen, reading, lambda: self._masked(info))
        self.spec = self._observer.spec
        self.blank = roster.blank(self.spec)
        self._has_a_mask = isinstance(self.spec, dict) and MASK_KEY in self.spec

    def suits(self, own: Spaces) -> bool:
        """Whether a player with these spaces can take this seat."""
        return same_space(self.spaces[0], own[0]) and self.spaces[1] == own[1]

    def take(self, agent: Any, own: Spaces) -> None:
        """Seats a player who has joined, or raises an error if it does not fit."""
        seen, taken = self.spaces
        if own[0].shape != seen.shape or (own[1] is not taken and own[1] != taken):
            raise SestetError(
                f"the spaces of {agent!r} have changed from {self.spaces} to {own}, "
                f"and a policy needs fixed shapes. {PAD_ADVICE}"
            )

    def _masked(self, info: Mapping[str, Any]) -> Mapping[str, Any]:
        """`info` with a flat action mask, which allows everything if none is given."""
        if self._all_allowed is None:
            return info
        mask = info.get(MASK_KEY)
        if mask is None:
            return {**info, MASK_KEY: self._all_allowed}
        flat = np.concatenate(mask) if isinstance(mask, tuple) else np.ravel(mask)
        return {**info, MASK_KEY: (flat != 0).astype(np.int8)}

    def see(self, agent: Any, value: Any, info: Any, terminated: bool = False) -> Any:
        """The player's observation, in the form of `spec`."""
        if value is None and terminated:  # Nothing is bootstrapped from it.
            return self.blank
        if value is None:
            raise SestetError(f"{agent} has no observation, and has not terminated.")
        shown = {} if self._ignores_info else info or {}
        return self._read(agent, value, shown, terminated)

    def _read(self, agent: Any, value: Any, info: Any, terminated: bool) -> Any:
        if info.get(MASK_KEY) is not None and not self._has_a_mask:
            raise SestetError(
                f"{agent} has an {MASK_KEY} in its info, which no player had at the "
                f'first reset. Load the environment with info_keys=["{MASK_KEY}"].'
            )
        return self._observer(value, self._masked(info), terminated)


class PaddedSeat(Seat):
    """A seat for any player whose `Box` and `Discrete` are within `sizes`.

    The observation is flattened and zero-padded. A mask forbids the extra actions.
    """

    def __init__(
        self, name: str, sizes: Any, reading: Reading, info: Mapping[str, Any]
    ) -> None:
        self._sizes = numbers, actions = tuple(sizes)
        seen = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, (numbers,)),
            action_mask=spaces.Box(0, 1, (actions,), np.int8),
        )
        super().__init__(name, (seen, spaces.Discrete(actions)), reading, info)

    def suits(self, own: Spaces) -> bool:
        return True

    def take(self, agent: Any, own: Spaces) -> None:
        seen, taken = own
        keys = set(seen.spaces) if isinstance(seen, spaces.Dict) else None
        self._shows_a_mask = keys == {"observation", MASK_KEY}
        box = seen["observation"] if self._shows_a_mask else seen
        is_discrete = isinstance(taken, spaces.Discrete) and taken.start == 0
        if not (isinstance(box, spaces.Box) and is_discrete):
            raise SpaceError(
                "pad_to needs an observation that is a Box, with or without an "
                f"{MASK_KEY}, and Discrete actions from 0. {agent!r} has {own}."
            )
        self._own_sizes = int(np.prod(box.shape)), int(taken.n)
        if np.any(np.greater(self._own_sizes, self._sizes)):
            raise SpaceError(
                "{!r} has {} numbers in its observation and {} actions, which is more "
                "than pad_to={}. Increase pad_to.".format(
                    agent, *self._own_sizes, self._sizes
                )
            )

    def _read(self, agent: Any, value: Any, info: Any, terminated: bool) -> Any:
        mask = info.get(MASK_KEY)
        if self._shows_a_mask:
            value, mask = value["observation"], value[MASK_KEY]
        allowed = np.ones(self._own_sizes[1]) if mask is None else np.not_equal(mask, 0)
        parts = {"observation": (value, np.float32), MASK_KEY: (allowed, np.int8)}
        padded = {}
        for (key, (part, dtype)), own, size in zip(
            parts.items(), self._own_sizes, self._sizes, strict=True
        ):
            if np.size(part) != own:
                raise SestetError(
                    f"{agent}: {key}: expected {own} numbers, got {np.size(part)}."
                )
            padded[key] = np.zeros(size, dtype)
            padded[key][:own] = np.ravel(part)
        return self._observer(padded, info, terminated)
