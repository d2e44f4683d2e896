"""An agent's view of a Python environment: entries chosen, padded, or from `info`."""

import contextlib
import dataclasses
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from sestet.envs.host.arrays import Layout, Leaf
from sestet.utils import spaces as conversion
from sestet.utils.errors import SestetError, suggest
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.settings import count
from sestet.utils.signals import checked_names
from sestet.utils.spaces import ITEM_MASK_KEY, ITEMS_KEY
from sestet.utils.specs import Spec

_ORIGINAL_KEY = "observation"
# Agents look for these only at the top of an observation.
_RESERVED_KEYS = (
    *(MASK_KEY, "action_features", "privileged"),
    *("achieved_goal", "desired_goal"),
)
_KNOWN_SPACES = (
    *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
    *(spaces.Dict, spaces.Tuple, spaces.Sequence, spaces.Text),
    *(spaces.Graph, spaces.OneOf),
)

Convert = Callable[[Any], Nest]


class SpaceError(SestetError):
    """An environment's spaces are missing, or of a kind that no agent supports."""


@contextlib.contextmanager
def refusing_space(where: str) -> Iterator[None]:
    """Turns a failure to convert a space into a `SpaceError`."""
    try:
        yield
    except SestetError as error:
        raise SpaceError(f"{where}: {error}") from None


@dataclasses.dataclass(frozen=True)
class Reading:
    """The arguments of `load` that say how observations and `info` are read.

    With `nest_privileged`, `info_keys` moves an observation's `privileged` under
    "observation" with its ordinary keys, where the policy sees it.
    """

    observation_keys: tuple[str, ...] = ()
    info_keys: tuple[str, ...] = ()
    log_keys: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    max_sequence_length: int = conversion.SEQUENCE_LENGTH
    nest_privileged: bool = False
    # Not an argument: whether `info_keys` was given, and is empty.
    ignores_info: bool = dataclasses.field(default=False, compare=False)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Checks a user's arguments and builds from them. None means the default."""
        checked: dict[str, Any] = {}
        for name, value in settings.items():
            if value is None:
                continue
            if name == "max_sequence_length":
                checked[name] = count(value, name)
                continue
            if name == "nest_privileged":
                checked[name] = bool(value)
                continue
            keys = [value] if isinstance(value, str) else value
            if not isinstance(keys, list | tuple) or not all(
                isinstance(key, str) for key in keys
            ):
                raise SestetError(f"{name} must be a list of strings; got {value!r}.")
            checked[name] = tuple(dict.fromkeys(keys))
        if _ORIGINAL_KEY in checked.get("info_keys", ()):
            raise SestetError(
                f"info_keys cannot hold {_ORIGINAL_KEY!r}, the key of the original."
            )
        names = checked["signals"] = checked_names(checked.get("signals", ()))
        logged = checked.get("log_keys", ())
        checked["log_keys"] = tuple(key for key in logged if key not in names)
        return cls(**checked, ignores_info=checked.get("info_keys") == ())


def same_space(first: Any, other: Any) -> bool:
    """Whether two spaces are equal, ignoring entries that would be left out."""
    if isinstance(first, spaces.Dict) and isinstance(other, spaces.Dict):
        return first.keys() == other.keys() and all(
            not isinstance(child, _KNOWN_SPACES) or same_space(child, other[key])
            for key, child in first.items()
        )
    return first == other


def chosen_entries(name: str, entries: Any, keys: Sequence[str]) -> dict[Any, Any]:
    """The part of a dict of spaces or specs that `observation_keys` names."""
    if not isinstance(entries, Mapping):
        raise SestetError(
            f"{name}: observation_keys needs an observation that is a dict."
        )
    known = [str(key) for key in entries]
    for key in keys:
        if key not in known:
            raise SestetError(
                f"{name}: the observation has no entry {key!r}.{suggest(key, known)} "
                f"It has: {', '.join(known)}."
            )
    return {key: entry for key, entry in entries.items() if str(key) in keys}


class Observer:
    """Makes what the agent sees from one environment's observation and `info`.

    Attributes:
        spec: The spec of the result.
        changes: False if the result is always the observation itself.
        left_out: The entries that were dropped because their space is unknown.
    """

    def __init__(
        self,
        name: str,
        space: spaces.Space,
        reading: Reading,
        first_info: Callable[[], Mapping[str, Any]],
    ) -> None:
        self.left_out: list[str] = []
        keys = reading.observation_keys
        kept = spaces.Dict(chosen_entries(name, space, keys)) if keys else space
        kept = self._readable(kept, "observation", keys)
        with refusing_space(f"{name}: observation_space"):
            self.spec = conversion.spec_from_space(kept, reading.max_sequence_length)
        self._convert = _converter(space, self.spec, "observation")
        self._from_info: dict[str, Layout] = {}
        self._lifted: list[str] = []
        if reading.info_keys:
            with refusing_space(name):
                self._add_info(reading, first_info())
        self.changes = bool(self._convert or self._from_info)

    def _readable(self, space: Any, path: str, wanted: Sequence[str] = ()) -> Any:
        """`space` without entries of unknown classes, unless that would empty it."""
        if not isinstance(space, spaces.Dict):
            return space
        kept = {
            key: child
            for key, child in space.items()
            if isinstance(child, _KNOWN_SPACES) or str(key) in wanted
        }
        if not kept:
            return space
        self.left_out += [
            f"{path}/{key} (a {type(child).__name__})"
            for key, child in space.items()
            if key not in kept
        ]
        return spaces.Dict(
            [(key, self._readable(x, f"{path}/{key}")) for key, x in kept.items()]
        )

    def _add_info(self, reading: Reading, info: Mapping[str, Any]) -> None:
        keys = reading.info_keys
        nested = {*keys, "privileged"} if reading.nest_privileged else keys
        if isinstance(self.spec, dict):
            self._lifted = [
                key for key in _RESERVED_KEYS if key in self.spec and key not in nested
            ]
        self.spec = self._nested(self.spec)
        for key in keys:
            if key not in info:
                known = list(map(str, info))
                raise SestetError(
                    f"info_keys names {key!r}, which the info of reset does not have."
                    f"{suggest(key, known)}"
                    + (f" It has: {', '.join(known)}." if known else "")
                )
            self.spec[key] = _spec_of(info[key], f"info/{key}")
            self._from_info[key] = Layout(f"info/{key}", self.spec[key], 1)

    def _nested(self, value: Nest) -> dict[str, Nest]:
        """Moves `value` under "observation", except for its reserved keys."""
        if not self._lifted:
            return {_ORIGINAL_KEY: value}
        rest = dict(value)
        top = {key: rest.pop(key) for key in self._lifted}
        return top | ({_ORIGINAL_KEY: rest} if rest else {})

    def is_from_info(self, leaf: Leaf) -> bool:
        """Whether a leaf of the result holds an entry of `info`."""
        return any(
            f"{leaf.name}/".startswith(f"observation/{key}/") for key in self._from_info
        )

    def __call__(
        self, value: Nest, info: Mapping[str, Any], terminated: bool = False
    ) -> Nest:
        if self._convert:
            value = self._convert(value)
        if not self._from_info:
            return value
        result = self._nested(value)
        for key, layout in self._from_info.items():
            leaves = [np.zeros(x.batch_shape, x.dtype) for x in layout.leaves]
            if key in info:
                layout.write(leaves, 0, info[key])
            elif not terminated:  # The observation after a termination is never used.
                raise SestetError(
                    f"info_keys names {key!r}, which this info does not have. Give it "
                    "at every reset and step."
                )
            result[key] = layout.pack([leaf[0, ...] for leaf in leaves])
        return result


def _spec_of(value: Any, name: str) -> Nest:
    """The specs of an entry of `info`, from one value of it."""
    if isinstance(value, Mapping):
        return {str(key): _spec_of(x, f"{name}/{key}") for key, x in value.items()}
    if isinstance(value, tuple) and any(np.ndim(part) for part in value):
        return tuple(_spec_of(x, f"{name}/{index}") for index, x in enumerate(value))
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise SestetError(f"{name}: expected numbers, got {reprlib.repr(value)}.")
    if array.dtype.kind == "b":
        return Spec(array.shape, tf.bool)
    is_array = isinstance(value, np.ndarray) and value.ndim
    # Scalars become floats: an entry that is the integer 0 now may be 0.5 later.
    return Spec(array.shape, array.dtype if is_array else tf.float64)


def _converter(space: Any, spec: Nest, name: str) -> Convert | None:
    """A function from `space`'s values to `spec`'s form; None if they are the same."""
    if isinstance(space, spaces.Sequence | spaces.Text):
        return _Padder(space, spec, name)
    if isinstance(space, spaces.Dict):
        parts = {
            key: _converter(child, spec[str(key)], f"{name}/{key}")
            for key, child in space.items()
            if str(key) in spec
        }
        if parts.keys() == space.keys() == spec.keys() and not any(parts.values()):
            return None
        return lambda value: {
            str(key): _part(value, key, convert, name) for key, convert in parts.items()
        }
    if isinstance(space, spaces.Tuple):
        each = [_converter(x, spec[i], f"{name}/{i}") for i, x in enumerate(space)]
        if any(each):
            return lambda value: tuple(
                _part(value, index, convert, name) for index, convert in enumerate(each)
            )
    return None


def _part(value: Any, key: Any, convert: Convert | None, name: str) -> Nest:
    try:
        part = value[key]
    except (IndexError, KeyError, TypeError):
        raise SestetError(
            f"{name}: expected an entry {key!r}, got {reprlib.repr(value)}."
        ) from None
    return convert(part) if convert else part


class _Padder:
    """Pads a `Sequence` or `Text` value to fixed-length items and a mask."""

    def __init__(self, space: Any, spec: Nest, name: str) -> None:
        self._space, self._name = space, name
        (self._length,) = spec[ITEM_MASK_KEY].shape
        item = tf.nest.map_structure(
            lambda x: Spec(
                x.shape[1:], x.dtype, x.minimum[0], x.maximum[0], x.categorical
            ),
            spec[ITEMS_KEY],
        )
        self._layout = Layout(f"{name}/{ITEMS_KEY}", item, self._length)
        self._padding = [
            x.minimum
            if x.categorical
            else np.zeros_like(x.minimum).clip(x.minimum, x.maximum)
            for x in tf.nest.flatten(spec[ITEMS_KEY])
        ]
        if isinstance(space, spaces.Text):
            self._codes = {c: i for i, c in enumerate(sorted(space.character_set))}
        else:
            self._convert = _converter(space.feature_space, item, f"{name}/{ITEMS_KEY}")

    def __call__(self, value: Any) -> Nest:
        is_text = isinstance(self._space, spaces.Text)
        items = self._characters(value) if is_text else self._items(value)
        if len(items) > self._length:
            remedy = "its max_length" if is_text else "envs.load.max_sequence_length"
            raise SestetError(
                f"{self._name}: expected at most {self._length} items, got "
                f"{len(items)}. Raise {remedy}."
            )
        leaves = [padding.copy() for padding in self._padding]
        if is_text:
            leaves[0][: len(items)] = items
        else:
            for index, item in enumerate(items):
                part = self._convert(item) if self._convert else item
                self._layout.write(leaves, index, part)
        mask = np.arange(self._length) < len(items)
        return {ITEMS_KEY: self._layout.pack(leaves), ITEM_MASK_KEY: mask}

    def _characters(self, value: Any) -> list[int]:
        if not isinstance(value, str):
            raise SestetError(
                f"{self._name}: expected a string, got {reprlib.repr(value)}."
            )
        try:
            return [self._codes[character] for character in value]
        except KeyError as error:
            raise SestetError(
                f"{self._name}: {error} is not in the charset of its Text space."
            ) from None

    def _items(self, value: Any) -> list[Any]:
        try:
            if self._space.stack:
                return list(iterate(self._space.stacked_feature_space, value))
            return list(value)
        except (IndexError, KeyError, TypeError, ValueError):
            raise SestetError(
                f"{self._name}: expected a sequence, got {reprlib.repr(value)}."
            ) from None
