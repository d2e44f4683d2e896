"""Rows from a `tf.data.Dataset`, and from Minari."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from sestet.data.logged import logged_data, store
from sestet.data.logged.logged_data import LoggedData, Specs
from sestet.data.logged.store import Rows
from sestet.utils import nests, signals
from sestet.utils.errors import SestetError, import_extra
from sestet.utils.nests import Nest
from sestet.utils.spaces import ITEM_MASK_KEY, ITEMS_KEY, spec_from_space
from sestet.utils.transition import Transition

_FIELDS = Transition._fields[:6]
_ROWS_AT_ONCE = 4096


def from_dataset(dataset: tf.data.Dataset, known: Specs | None) -> LoggedData:
    """Reads a dataset. A transition is truncated unless the next one continues it."""
    element = dataset.element_spec
    is_dict = isinstance(element, Mapping) and set(_FIELDS) <= element.keys()
    if not (is_dict or isinstance(element, Transition)):
        raise SestetError(
            "The dataset must yield utils.Transition, or dicts with the keys "
            f"{', '.join(_FIELDS)}; got {element}."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise SestetError("The dataset never ends. Leave out its repeat().")

    def needed(row: Any) -> tuple[Transition, tf.Tensor]:
        extras = row if is_dict else row.extras
        known = isinstance(extras, Mapping) and "propensity" in extras
        steps = Transition(*(row[x] if is_dict else getattr(row, x) for x in _FIELDS))
        found = row.get("signals", {}) if is_dict else row.signals
        steps = steps._replace(signals=dict(found))
        return steps, tf.cast(extras["propensity"] if known else np.nan, tf.float64)

    dataset = dataset.map(tf.autograph.experimental.do_not_convert(needed))
    for path, spec in nests.flatten_with_paths(dataset.element_spec[0]):
        if spec.dtype == tf.string:
            raise SestetError(
                f"{nests.path_name('dataset', path)} is a string. Map it to integers, "
                "or give the data as a table."
            )

    def chunks() -> Iterator[Rows]:
        for steps, propensity in dataset.batch(_ROWS_AT_ONCE).as_numpy_iterator():
            own = tf.nest.map_structure(
                lambda x: tf.TensorSpec(x.shape[1:], x.dtype),
                Specs(steps.observation, steps.action),
            )
            rows = Rows(steps, propensity, np.ones(len(propensity), bool))
            yield logged_data.conformed(rows, known or own, "dataset")

    def marked() -> Iterator[Rows]:
        for rows, after, is_last in store.with_successors(chunks()):
            steps = rows.steps
            breaks = np.full(len(steps.reward), is_last)
            for reached, seen in zip(
                tf.nest.flatten(steps.next_observation),
                tf.nest.flatten(after.steps.observation),
                strict=True,
            ):
                breaks |= np.any(reached != seen, tuple(range(1, seen.ndim)))
            yield rows._replace(
                steps=steps._replace(truncated=steps.truncated | breaks)
            )

    return logged_data.gather("The dataset", marked(), known)


def is_minari_folder(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "data", "metadata.json"))


def _arrays(space: Any, values: Any, spec: Nest) -> Nest:
    """An episode's observations in the form of `spec`, with text as padded codes."""
    if isinstance(space, gymnasium.spaces.Dict) and isinstance(spec, Mapping):
        keys = (key for key in space if str(key) in spec)
        return {str(k): _arrays(space[k], values[k], spec[str(k)]) for k in keys}
    if isinstance(space, gymnasium.spaces.Tuple) and isinstance(spec, tuple):
        return tuple(map(_arrays, space, values, spec))
    if not isinstance(space, gymnasium.spaces.Text):
        return values
    codes = {x: i for i, x in enumerate(sorted(space.character_set))}
    items = np.zeros([len(values), space.max_length], np.int32)
    for row, text in zip(items, values, strict=True):
        if len(text) > len(row) or not codes.keys() >= set(text):
            raise SestetError(
                f"The observation {text!r:.80} is outside {space!s:.200}."
            )
        row[: len(text)] = [codes[x] for x in text]
    mask = np.arange(space.max_length) < np.array(list(map(len, values)))[:, None]
    return {ITEMS_KEY: items, ITEM_MASK_KEY: mask}


def _by_path(infos: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of nested dicts, under names such as "motor/heat"."""
    found: dict[str, Any] = {}
    for key, value in infos.items():
        if isinstance(value, Mapping):
            found |= {f"{key}/{rest}": x for rest, x in _by_path(value).items()}
        else:
            found[key] = value
    return found


def from_minari(
    source: Any, known: Specs | None, signal_names: Sequence[str] = ()
) -> LoggedData:
    """Reads a `MinariDataset`, its folder, or the id of a dataset on this machine.

    Of `signal_names`, it takes those that the first episode has in its `infos`.
    """
    minari = import_extra("minari", "A Minari dataset", "minari")
    dataset = source
    try:
        if isinstance(source, str) and is_minari_folder(source):
            dataset = minari.MinariDataset(os.path.join(source, "data"))
        elif isinstance(source, str):
            dataset = minari.load_dataset(source)
    except FileNotFoundError:
        raise SestetError(
            f"There is no file {source}, and Minari has no such dataset on this "
            "machine. `minari download` fetches one."
        ) from None
    except (OSError, ValueError, KeyError, ImportError) as error:
        raise SestetError(f"Minari cannot read {source}: {error}") from error
    spaces = dataset.observation_space, dataset.action_space
    wanted = known or Specs(*map(spec_from_space, spaces))

    def episodes() -> Iterator[Rows]:
        names = None
        for episode in dataset.iterate_episodes():
            infos = _by_path(episode.infos or {})
            names = [x for x in signal_names if x in infos] if names is None else names
            found = signals.selected(infos, names, f"An episode of {dataset.id}")
            size, seen = (
                len(episode.rewards),
                _arrays(spaces[0], episode.observations, wanted.observation),
            )
            ended = np.asarray(episode.terminations, bool)
            steps = Transition(
                nests.index(seen, np.s_[:-1]),
                episode.actions,
                episode.rewards,
                ended,
                (episode.truncations | (np.arange(size) == size - 1)) & ~ended,
                nests.index(seen, np.s_[1:]),
                # The reset's info, if it is there, comes first.
                signals={name: np.asarray(x)[-size:] for name, x in found.items()},
            )
            rows = Rows(steps, np.full(size, np.nan), np.ones(size, bool))
            yield logged_data.conformed(rows, wanted, dataset.id)

    return logged_data.gather(dataset.id, episodes(), wanted)
