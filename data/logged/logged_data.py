"""Logged data from any source, checked and ready to be learned from."""

import functools
import pathlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sestet.agents.base import ReplaySettings
from sestet.data.logged.fingerprints import Fingerprint
from sestet.data.logged.sampler import Sampler
from sestet.data.logged.store import Rows, RowStore
from sestet.data.logged.table import Table
from sestet.utils import masks, nests, privileged, seeds, settings, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.specs import Spec
from sestet.utils.terminal import printable
from sestet.utils.transition import Transition, transition_spec


class Specs(NamedTuple):
    observation: Nest
    action: Nest


class LoggedData:
    """Past decisions, as `training.load_data` gives them.

    Attributes:
        name: What they were read from.
        observation_spec: A nest of `utils.Spec`s, to build an agent with.
        action_spec: A nest of `utils.Spec`s, to build an agent with.
        signal_names: The signals that its rows have.
        rows: How many decisions there are.
        episodes: How many episodes there are.
        description: How each column or leaf was interpreted.
    """

    def __init__(self, contents: "Contents") -> None:
        self.contents, self.name = contents, contents.name
        self.observation_spec, self.action_spec = contents.specs
        self.signal_names = contents.store.signal_names
        self.rows, self.episodes = contents.store.rows, contents.store.episodes
        size = f"{self.name}: {self.rows:,} rows"
        if self.episodes < self.rows:
            size += f" in {self.episodes:,} episodes"
        self.description = printable("\n  ".join([size, *contents.notes]))

    def sample(self, batch_size: int, seed: seeds.Seed, length: int = 1) -> Transition:
        """Windows [length, batch_size] of consecutive transitions, drawn uniformly.

        A window may span episodes, whose ends it shows. It works eagerly, in a graph
        and under XLA. The first call loads all rows into memory.
        """
        settings.require(settings.Rows, batch_size=batch_size, length=length)
        return self._sampler.windows(self._sampler.starts(seed, batch_size), length)

    @functools.cached_property
    def _sampler(self) -> Sampler:
        store, specs = self.contents.store, self.contents.specs
        with tf.init_scope():
            return Sampler(store, specs, self.signal_names, ReplaySettings())


class Contents(NamedTuple):
    """All that is known of logged data.

    Attributes:
        name: As in `LoggedData`.
        specs: The observation and action specs.
        store: The rows.
        notes: The lines of the description.
        marks: Checksums, of all the rows and of each file, to recognise the same data
            later.
        foreign_action: The error message for the first action that is not in the spec.
        no_rewards: The error message, if it is a table with no reward column.
        fingerprint: For a table, the `Fingerprint` of its rows.
        table: The settings that a table was read with.
        imputed: How many rows got the training mean for a missing number, by column.
    """

    name: str
    specs: Specs
    store: RowStore
    notes: Sequence[str]
    marks: Sequence[str]
    foreign_action: str | None
    no_rewards: str | None = None
    fingerprint: Fingerprint | None = None
    table: Table | None = None
    imputed: Mapping[str, int] = {}


def mark_of(path: pathlib.Path) -> str:
    """Identifies a file under any name: its size, and a checksum of its first MiB."""
    with path.open("rb") as file:
        return f"{path.stat().st_size} bytes, from {zlib.crc32(file.read(2**20)):08x}"


def conformed(rows: Rows, wanted: Specs, name: str) -> Rows:
    """Rows in the dtypes of the specs; an error if their shapes differ.

    An observation's `privileged` is dropped if the specs lack it.
    """
    if privileged.is_in(rows.steps.observation) > privileged.is_in(wanted.observation):
        seen = {
            key: privileged.without(getattr(rows.steps, key))
            for key in ("observation", "next_observation")
        }
        rows = rows._replace(steps=rows.steps._replace(**seen))
    spec = transition_spec(*wanted, (), rows.steps.signals)
    steps = specs.conform(rows.steps, spec, 1, name)
    return rows._replace(steps=tf.nest.map_structure(np.asarray, steps))


def without_privileged(data: LoggedData) -> LoggedData:
    """A copy of `data` without the observation key `privileged`."""
    contents, store = data.contents, RowStore()
    wanted = Specs(privileged.without(data.observation_spec), data.action_spec)
    for start, stop in contents.store.ranges():
        store.append(conformed(contents.store.read(start, stop), wanted, data.name))
    store.is_one_step = contents.store.is_one_step
    return LoggedData(contents._replace(specs=wanted, store=store))


def gather(
    name: str,
    chunks: Iterable[Rows],
    known: Specs | None,
    notes: Sequence[str] = (),
    marks: Sequence[str] = (),
    foreign_action: str | None = None,
    **more: Any,
) -> LoggedData:
    """Checks and stores all rows. Specs that are not `known` follow from the values.

    `more` are further fields of `Contents`.
    """
    store = RowStore()
    extremes: Nest = None
    for rows in chunks:
        if fault := _first(_faults(rows, known), name, store.rows):
            raise SestetError(fault)
        if known:
            faults = _action_faults(rows, known)
            foreign_action = foreign_action or _first(faults, name, store.rows)
        else:
            extremes = _widen(extremes, rows)
        store.append(rows)
    if not store.rows:
        raise SestetError(f"{name} has no rows.")
    if not known:
        known = _specs_from(extremes)
        notes = [
            f"{nests.path_name(root, path)}: {spec}"
            for root, nest in known._asdict().items()
            for path, spec in nests.flatten_with_paths(nest)
        ]
    marks = [f"{store.rows} rows, checksum {store.checksum:08x}", *marks]
    return LoggedData(
        Contents(name, known, store, notes, marks, foreign_action, **more)
    )


def _first(faults: dict[str, np.ndarray], name: str, before: int) -> str | None:
    for complaint, found in faults.items():
        if found.any():
            row = before + np.argwhere(found)[0, 0] + 1
            return f"{name}, row {row}: {complaint}."
    return None


def _outside(spec: Spec, values: np.ndarray) -> np.ndarray:
    return ~((values >= spec.minimum) & (values <= spec.maximum))


def _faults(rows: Rows, known: Specs | None) -> dict[str, np.ndarray]:
    faults, steps = {}, rows.steps
    for path, leaf in nests.flatten_with_paths(steps):
        if leaf is not None and leaf.dtype.kind == "f":
            where = "/".join(map(str, path))
            faults[f"{where} is NaN or infinite"] = ~np.isfinite(leaf)
    limit = 1.0
    if any(x.dtype.kind == "f" for x in tf.nest.flatten(steps.action)):
        limit = np.inf  # A density may be above 1.
    outside = (rows.propensity <= 0) | (rows.propensity > limit)
    faults[f"the propensity is outside (0, {limit:g}]"] = outside
    if known:
        spec, seen = map(masks.without_mask, (known.observation, steps.observation))
        for (path, own), leaf in zip(
            nests.flatten_with_paths(spec), tf.nest.flatten(seen), strict=True
        ):
            if own.categorical:
                where = nests.path_name("observation", path)
                faults[f"{where} is outside {own}"] = _outside(own, leaf)
    return faults


def _action_faults(rows: Rows, known: Specs) -> dict[str, np.ndarray]:
    faults, actions = {}, tf.nest.flatten(rows.steps.action)
    for (path, spec), leaf in zip(
        nests.flatten_with_paths(known.action), actions, strict=True
    ):
        where, outside = nests.path_name("action", path), _outside(spec, leaf)
        faults[f"{where} is outside {spec}"] = outside
        allowed = masks.allowed_values(rows.steps.observation, path, spec)
        if allowed is not None and not outside.any():
            index = (leaf.astype(np.int64) - spec.minimum).reshape(len(leaf), -1, 1)
            taken = np.take_along_axis(allowed.numpy(), index, 2)
            faults[f"{where} is one that {masks.MASK_KEY} forbids"] = ~taken
    return faults


def _widen(extremes: Nest, rows: Rows) -> Specs:
    """For each leaf, its lowest and highest values so far, stacked."""

    def widest(*parts: np.ndarray) -> np.ndarray:
        lows, highs = zip(*((x.min(0), x.max(0)) for x in parts), strict=True)
        return np.stack([np.min(lows, 0), np.max(highs, 0)])

    steps = rows.steps
    parts = [
        Specs(x, steps.action) for x in (steps.observation, steps.next_observation)
    ]
    return tf.nest.map_structure(widest, *parts, *[extremes] * (extremes is not None))


def _specs_from(extremes: Specs) -> Specs:
    """Infers specs. Integers are labels, except for arrays in an observation."""

    def labels(both: np.ndarray) -> Spec:
        return Spec(both.shape[1:], both.dtype, np.minimum(both[0], 0), both[1], True)

    def seen(both: np.ndarray) -> Spec:
        is_label = both.dtype.kind in "iu" and both.ndim == 1
        return labels(both) if is_label else Spec(both.shape[1:], both.dtype)

    def done(both: np.ndarray) -> Spec:
        is_label = both.dtype.kind in "iu"
        return labels(both) if is_label else Spec(both.shape[1:], both.dtype, *both)

    return Specs(
        tf.nest.map_structure(seen, extremes.observation),
        tf.nest.map_structure(done, extremes.action),
    )
