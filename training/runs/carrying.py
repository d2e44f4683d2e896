"""Transferring weights to an agent whose table has other labels, actions or scales.

Each label keeps its weights. A new label starts with the weights of the "unseen" label,
and a new action with the mean of the other actions'. So the agent first acts as before.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.agents.network_agent import NetworkAgent
from sestet.data.logged import schema_changes
from sestet.data.logged.schema import Schema
from sestet.training.runs.variable_files import MismatchError
from sestet.utils import masks
from sestet.utils.schema_change import SchemaChange
from sestet.utils.specs import Spec
from sestet.utils.variables import checkpoint_names, modules

Arrays = dict[str, np.ndarray]

_PREPROCESSOR = "trunk/encoder/preprocessor"
_DIFFER = "its labels or scales differ, and the changes"
_ADVICE = (
    "To keep the run's labels and scales, read the table for that run with "
    "Table.grow=False"
)
_BIASES = {"w": "b", "kernel": "bias"}


def carried(
    agent: Agent,
    weights: Mapping[str, tf.Variable],
    stored: Arrays,
    old: Schema,
    new: Schema,
    actions: bool = True,
) -> Arrays:
    """Converts the `stored` weights of a run from the schema `old` to `new`.

    Args:
        agent: The new agent. Its method `carry_over`, if it has one, goes first.
        weights: Those of its variables that are wanted, by their names in `stored`.
        stored: The run's weights.
        old: The run's schema.
        new: The agent's schema.
        actions: Whether the weights that belong to the actions are wanted.
    """
    change = schema_changes.between(old, new, actions)
    if hook := getattr(agent, "carry_over", None):
        stored = dict(hook(stored, change)) if actions else stored
    elif not isinstance(agent, NetworkAgent):
        raise MismatchError(f"{_DIFFER} need a method carry_over. {_ADVICE}")
    networks = [x for x in modules.parts(agent) if isinstance(x, snt.Module)]
    owned = set(map(id, modules.variables_in([networks, modules.keras_layers(agent)])))
    weights = {name: x for name, x in weights.items() if id(x) in owned}
    if isinstance(agent, NetworkAgent) and weights:
        _Mover(agent, weights, stored, old, new, change).move()
    return stored


def _sources(places: np.ndarray, size: int) -> np.ndarray:
    """For each new index, the old index that moved there, or -1."""
    sources = np.full(size, -1)
    sources[places[places >= 0]] = np.flatnonzero(places >= 0)
    return sources


def _taken(values: np.ndarray, sources: np.ndarray, default: Any) -> np.ndarray:
    """Gathers `values` along the first axis, with `default` where the source is -1."""
    default = np.broadcast_to(default, (1, *values.shape[1:]))
    return np.concatenate([values, default])[sources]


class _Block(NamedTuple):
    """The encoder's features of one leaf: how many there were, and how they change.

    Attributes:
        old_size: How many there were.
        sources: For each new feature the old one, or -1 if it starts with no weight.
        mixing: If not None, the matrix [new, old] to use in place of `sources`.
    """

    old_size: int
    sources: np.ndarray
    mixing: np.ndarray | None = None

    @property
    def moves(self) -> bool:
        is_same = np.array_equal(self.sources, np.arange(self.old_size))
        return self.mixing is not None or not is_same

    def without_copies(self) -> "_Block":
        is_copy = (self.sources == 0) & (np.arange(len(self.sources)) > 0)
        return self._replace(sources=np.where(is_copy, -1, self.sources))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        if self.mixing is not None:
            return self.mixing @ rows
        return _taken(rows, self.sources, 0)


class _Mover:
    """Converts the weights in `stored`, in place.

    A layer reads the encoder if its first axis changes with the encoder's width. It
    has an output for each action if its last axis changes with their number.
    """

    def __init__(
        self,
        agent: NetworkAgent,
        weights: Mapping[str, tf.Variable],
        stored: Arrays,
        old: Schema,
        new: Schema,
        change: SchemaChange,
    ) -> None:
        self._agent, self._weights, self._stored = agent, weights, stored
        self._old, self._new, self._change = old, new, change
        self._layers = {
            name: x
            for name, x in weights.items()
            if name in stored and x.shape.rank and not name.startswith(_PREPROCESSOR)
        }
        self._choices = len(new.action.labels or ())
        self._actions = None
        if change.actions is not None:
            sources = _sources(change.actions, self._choices)
            if _Block(len(change.actions), sources).moves:
                self._actions = sources
        self._numbers = schema_changes.number_places(old, new)
        self._to_embed: dict[int, tuple[str, np.ndarray]] = {}
        self._blocks = self._encoder_blocks()

    def _encoder_blocks(self) -> list[_Block]:
        """One block per leaf, in the order in which the encoder concatenates them."""
        blocks = []
        for x in self._new.features:
            if x.name.lower() == masks.MASK_KEY:
                blocks.append(_Block(x.shape[0], np.arange(x.shape[0])))
        spelled = {x.name.lower(): x.name for x in self._old.features}
        for key, places in sorted(self._change.labels.items()):
            size = int(self._agent.observation_spec["labels"][key].maximum) + 1
            sources = np.maximum(_sources(places, size), 0)
            name = f"{_PREPROCESSOR}/observation/labels/{{}}/table".format
            table = self._stored.pop(name(spelled[key.lower()]), None)
            if table is None:
                if name(key) in self._weights:
                    self._to_embed[len(blocks)] = name(key), sources
                    sources = np.arange(self._weights[name(key)].shape[1])
                blocks.append(_Block(len(places), sources))
            elif name(key) in self._weights:
                self._stored[name(key)] = table[sources]
                blocks.append(_Block(table.shape[1], np.arange(table.shape[1])))
            else:
                blocks.append(_Block(table.shape[1], sources, table[sources]))
        width = self._change.numbers.shape[1]
        return [*blocks, _Block(len(self._numbers), _sources(self._numbers, width))]

    def move(self) -> None:
        is_normalized = self._move_normalizer()
        same_scales = np.isin(self._change.numbers, (0, 1)).all()
        folds = not (
            is_normalized or (same_scales and not self._change.numbers[-1].any())
        )
        inputs = folds or bool(self._to_embed) or any(x.moves for x in self._blocks)
        if not self._layers or not (inputs or self._actions is not None):
            return
        if inputs and self._agent.encoder is not None:
            raise MismatchError(
                f"{_DIFFER} cannot be traced through an encoder of your own. {_ADVICE}"
            )
        old_width = sum(x.old_size for x in self._blocks)
        width = sum(len(x.sources) for x in self._blocks)
        others = {name: self._stored[name].shape for name in self._layers}
        other_choices = len(self._old.action.labels or ())
        if (inputs and old_width == width) or (
            self._actions is not None and other_choices == self._choices
        ):
            others, other_choices = self._wider_shapes(), self._choices + 1
        readers = []
        for name, variable in self._layers.items():
            shape, other = variable.shape, others[name]
            is_bias = shape.rank == 1 and self._kernel_of(name) in self._layers
            if shape[0] != other[0] and not is_bias:
                readers.append(name)
            if shape[-1] != other[-1] and (shape.rank > 1 or is_bias):
                self._move_outputs(name, other[-1], other_choices)
        if any(self._layers[x].shape.rank == 1 for x in readers):
            # After normalisation, even an input of 0 has an effect, so new labels must
            # start with zero weights.
            self._blocks[:-1] = [x.without_copies() for x in self._blocks[:-1]]
        offsets = {x: self._offset(x, width) for x in readers}
        self._embed(offsets)
        for name, offset in offsets.items():
            self._move_inputs(name, offset, folds)

    def _kernel_of(self, bias: str) -> str | None:
        layer, _, last = bias.rpartition("/")
        return next((f"{layer}/{w}" for w, b in _BIASES.items() if b == last), None)

    def _wider_shapes(self) -> dict[str, tuple[int, ...]]:
        """The layers' shapes with one more numeric feature and one more action."""
        agent = self._agent
        settings = [getattr(agent, x.name) for x in dataclasses.fields(agent)]
        if any(map(modules.is_network, settings)):
            raise MismatchError(
                f"{_DIFFER} cannot be traced through networks of your own. {_ADVICE}"
            )
        width = self._change.numbers.shape[1] + 1
        seen = {**agent.observation_spec, "numbers": Spec([width], tf.float32)}
        done = agent.action_spec
        if self._actions is not None:
            done = Spec(done.shape, done.dtype, 0, self._choices, True)
        wider = dataclasses.replace(agent, observation_spec=seen, action_spec=done)
        names = {id(x): name for name, x in checkpoint_names.weights(agent).items()}
        found = checkpoint_names.weights(wider)
        return {k: tuple(found[names[id(x)]].shape) for k, x in self._layers.items()}

    def _move_normalizer(self) -> bool:
        """Converts the running statistics to the new units. False if there are none."""
        mean, variance = (
            f"{_PREPROCESSOR}/normalizer/{x}" for x in ("mean", "variance")
        )
        if mean not in self._stored or mean not in self._weights:
            return False
        matrix, sources = self._change.numbers, self._blocks[-1].sources
        self._stored[mean] = np.append(self._stored[mean], 1) @ matrix
        self._stored[variance] = _taken(self._stored[variance], sources, 0) * (
            matrix[sources, np.arange(len(sources))] ** 2
        )
        return True

    def _offset(self, name: str, width: int) -> int:
        """Where the encoder's features start among a layer's inputs."""
        follows_a_core = self._agent.recurrent and not name.startswith("trunk/")
        return self._agent.trunk.size - width if follows_a_core else 0

    def _embed(self, offsets: Mapping[str, int]) -> None:
        """For a column too large for one-hot codes, fits an embedding by SVD."""
        for index, (name, sources) in self._to_embed.items():
            block, start = (
                self._blocks[index],
                sum(x.old_size for x in self._blocks[:index]),
            )
            parts = [
                self._stored[x][offset + start :][: block.old_size]
                for x, offset in offsets.items()
            ]
            rows = np.concatenate([x.reshape(len(x), -1) for x in parts], 1)
            size = len(block.sources)
            basis = np.linalg.svd(rows, full_matrices=False)[0][:, :size]
            basis = np.pad(basis, [(0, 0), (0, size - basis.shape[1])])
            gain = np.std(self._weights[name]) * math.sqrt(len(basis))
            self._stored[name] = gain * basis[sources]
            self._blocks[index] = block._replace(mixing=basis.T / gain)

    def _move_inputs(self, name: str, offset: int, folds: bool) -> None:
        sizes = np.cumsum([offset, *(x.old_size for x in self._blocks)])
        head, *parts, tail = np.split(self._stored[name], sizes)
        if self._stored[name].ndim == 1:  # A statistic or a gain for each input.
            middle = np.mean(self._stored[name])
            parts = [
                _taken(x, np.where(b.mixing is None, b.sources, -1), middle)
                for b, x in zip(self._blocks, parts, strict=True)
            ]
        else:
            parts = [b.apply(x) for b, x in zip(self._blocks, parts, strict=True)]
            parts[-1] = self._folded(name, parts[-1]) if folds else parts[-1]
        if self._actions is not None and self._agent.recurrent and len(tail):
            # These inputs are the previous action.
            sources = self._per_entry(self._actions)
            tail = _taken(tail, np.append(sources, len(tail) - 1), 0)
        self._stored[name] = np.concatenate([head, *parts, tail])

    def _folded(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Rescales the numeric inputs' weights, and folds the shift into the bias."""
        layer, _, last = name.rpartition("/")
        if (bias := f"{layer}/{_BIASES.get(last)}") not in self._stored:
            raise MismatchError(f"its scales differ, and {name} has no bias")
        matrix, sources = self._change.numbers, self._blocks[-1].sources
        gains = np.where(sources < 0, 1, matrix[sources, np.arange(len(sources))])
        rows = rows / gains[:, None]
        self._stored[bias] = self._stored[bias] - matrix[-1] @ rows
        return rows

    def _per_entry(self, sources: np.ndarray) -> np.ndarray:
        """`sources` for the one-hot codes of the action's entries, side by side."""
        starts = np.arange(math.prod(self._new.action.shape)) * len(
            self._old.action.labels or ()
        )
        return np.where(sources < 0, -1, starts[:, None] + sources).ravel()

    def _layouts(self, other_choices: int) -> Sequence[tuple[np.ndarray, int]]:
        """The possible layouts of actions along an axis.

        Each is its sources, and its number of outputs if there were `other_choices`
        actions.
        """
        assert self._actions is not None
        entries, before = (
            math.prod(self._new.action.shape),
            len(self._old.action.labels or ()),
        )
        layouts = [(self._per_entry(self._actions), entries * other_choices)]
        # An output for each combination of entries.
        if entries > 1 and self._choices**entries <= 2**16:
            grid = np.stack(np.meshgrid(*[self._actions] * entries, indexing="ij"))
            flat = np.ravel_multi_index(np.maximum(grid, 0), [before] * entries)
            combined = np.where((grid < 0).any(0), -1, flat).ravel()
            layouts.append((combined, other_choices**entries))
        return layouts

    def _move_outputs(self, name: str, other_size: int, other_choices: int) -> None:
        """Moves each action's outputs, allowing for atoms and a dueling head."""
        size, values = self._layers[name].shape[-1], self._stored[name].T
        for sources, count in (
            self._layouts(other_choices) if self._actions is not None else ()
        ):
            for dueling in (0, 1):
                atoms, rest = divmod(size, len(sources) + dueling)
                if not rest and other_size == atoms * (count + dueling):
                    groups = values.reshape(-1, atoms, *values.shape[1:])
                    moved = _taken(groups[dueling:], sources, groups[dueling:].mean(0))
                    moved = np.concatenate([groups[:dueling], moved])
                    self._stored[name] = moved.reshape(-1, *values.shape[1:]).T
                    return
