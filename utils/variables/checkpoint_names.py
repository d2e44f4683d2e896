"""The names under which variables are saved.

A name is a path of declared names, such as `policy/torso/layers/0/w`. A public
attribute declares its own name. A class gives a private attribute its name in a dict
`_CHECKPOINT_NAMES`, where "" adds nothing to the path and None marks a reference to
something that is named elsewhere. Other private attributes, such as Sonnet's and
Keras's, are named without their leading underscores.

An object that holds state for other objects' weights, such as an optimiser, has a
method `checkpoint_slots(name_of)`, which gives names that end in `OF` and the weight's
name.
"""

import dataclasses
import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import sonnet as snt
import tensorflow as tf

from sestet.utils.variables import modules, optimizers

OF = "/of/"

NameOf = Callable[[tf.Variable], str]

# These have state that TensorFlow saves, but no variables.
_OPAQUE = (
    tf.data.Iterator,
    tf.lookup.experimental.DenseHashTable,
    tf.lookup.experimental.MutableHashTable,
    tf.train.experimental.PythonState,
)


@dataclasses.dataclass(frozen=True)
class Slice:
    """A slice of a vector variable, which is read and assigned like a variable."""

    vector: tf.Variable
    start: int
    shape: tf.TensorShape

    @property
    def dtype(self) -> tf.DType:
        return self.vector.dtype

    def numpy(self) -> Any:
        stop = self.start + self.shape.num_elements()
        return self.vector.numpy()[self.start : stop].reshape(self.shape)

    def assign(self, value: Any) -> None:
        places = self.start + tf.range(self.shape.num_elements())
        self.vector.scatter_update(tf.IndexedSlices(tf.reshape(value, [-1]), places))


@dataclasses.dataclass(frozen=True)
class Rows:
    """A range of a large variable's first axis, read and assigned on its own.

    Attributes:
        whole: The variable.
        start: The first index of the range.
        stop: The index after its last.
        filled: How many entries at the start of `whole` have ever been written. Only
            those are saved, since all others are still 0.
    """

    whole: tf.Variable
    start: int
    stop: int
    filled: int

    @property
    def shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.stop - self.start, *self.whole.shape[1:]])

    @property
    def dtype(self) -> tf.DType:
        return self.whole.dtype

    @property
    def used(self) -> int:
        """How many entries of the range are filled."""
        return max(min(self.stop, self.filled) - self.start, 0)

    def numpy(self) -> Any:
        """The filled entries."""
        return tf.gather(self.whole, self.start + tf.range(self.used)).numpy()

    def assign(self, value: Any) -> None:
        """Sets the range's first entries, and zeroes any other filled entries."""
        stale = self.used - len(value)
        if stale > 0:
            zeros = tf.zeros([stale, *self.shape[1:]], self.dtype)
            value = tf.concat([value, zeros], 0)
        places = self.start + tf.range(len(value))
        self.whole.scatter_update(tf.IndexedSlices(tf.constant(value), places))


def filled_rows(variable: tf.Variable, filled: int) -> Rows:
    """A whole variable as `Rows`, of which the first `filled` entries are saved."""
    return Rows(variable, 0, variable.shape[0], filled)


def is_optimizer(value: Any) -> bool:
    """Whether `value` is an optimiser of Sonnet's or Keras's, or its class."""
    return isinstance(value, snt.Optimizer) or hasattr(value, "apply_gradients")


def _children(holder: Any) -> dict[str, Any]:
    if isinstance(holder, type):
        return {}
    found = modules.attributes(holder)
    # TensorFlow has no public base class of what it can checkpoint.
    if not found and hasattr(holder, "_trackable_children"):
        return tf.train.TrackableView.children(holder)
    return found


def _edges(holder: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each child with its name, and whether it may have a better name elsewhere."""
    declared: dict[str, str | None] = {}
    for base in reversed(type(holder).__mro__):
        declared |= vars(base).get("_CHECKPOINT_NAMES", {})
    is_dataclass = dataclasses.is_dataclass(holder)
    settings = {x.name for x in dataclasses.fields(holder)} if is_dataclass else ()
    children = _children(holder)
    for key, child in children.items():
        bare = key.lstrip("_") if key.lstrip("_") not in children else key
        name = declared.get(key, bare or key)
        yield (bare if name is None else name), child, name is None or key in settings


def _walk(root: Any, enter: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Each object once, under its most direct name; the first by alphabet in a tie."""
    order, seen = itertools.count(), {}
    heap: list[tuple[int, int, tuple[str, ...], int, Any]] = [(0, 0, (), -1, root)]
    while heap:
        detours, depth, path, _, holder = heapq.heappop(heap)
        if id(holder) in seen:
            continue
        seen[id(holder)] = holder  # Keep a reference, so that its id is not reused.
        yield "/".join(filter(None, path)), holder
        if modules.raw(holder) is None and enter(holder):
            for name, child, detour in _edges(holder):
                key = detours + detour, depth + 1, (*path, name), next(order)
                heapq.heappush(heap, (*key, child))


def _has_slots(holder: Any) -> bool:
    return hasattr(type(holder), "checkpoint_slots")


def _variables(found: list[tuple[str, Any]]) -> dict[int, tuple[str, tf.Variable]]:
    named: dict[int, tuple[str, tf.Variable]] = {}
    # Keras does not show TensorFlow every weight that a layer may have.
    hidden = [
        (f"{name}/weights/{i}", weight)
        for name, holder in found
        if modules.keras_of(holder)
        for i, weight in enumerate(holder.weights)
    ]
    for name, holder in found + hidden:
        variable = modules.raw(holder)
        if variable is not None:
            named.setdefault(id(variable), (name, variable))
    return named


def may_hold_variables(value: Any) -> bool:
    """Whether it is a variable or a network, or a short container that has one."""
    if isinstance(value, list | tuple | dict):
        parts = modules.attributes(value).values() if len(value) <= 1024 else ()
        return any(map(may_hold_variables, parts))
    return modules.raw(value) is not None or modules.is_network(value)


def weights(root: Any) -> dict[str, tf.Variable]:
    """The variables in `root` by name, except those of optimisers and targets."""
    found = _walk(root, lambda x: not (_has_slots(x) or is_optimizer(x)))
    return dict(_variables(list(found)).values())


def paths(root: Any) -> dict[int, str]:
    """The name of each module or variable that `weights` meets, by its `id`."""
    found = _walk(root, lambda x: not (_has_slots(x) or is_optimizer(x)))
    return {id(holder): name for name, holder in found}


def everything(root: Any) -> dict[str, tf.Variable | Slice | Rows]:
    """Everything that a checkpoint of `root` saves from variables, by name."""
    named = weights(root)
    names = {id(variable): name for name, variable in named.items()}
    for path, holder in _walk(root, lambda x: not (_has_slots(x) or is_optimizer(x))):
        slots = {}
        if _has_slots(holder):
            slots = holder.checkpoint_slots(lambda weight: names[id(weight)])
        elif is_optimizer(holder) and not isinstance(holder, type):
            slots = optimizer_variables(holder, list(named.values()), names)
        for name, slot in slots.items():
            if id(slot) not in names:
                name = names[id(slot)] = f"{path}/{name}".lstrip("/")
                named[name] = slot
    return named


def optimizer_variables(
    optimizer: Any, trained: list[tf.Variable], names: dict[int, str]
) -> dict[str, tf.Variable]:
    """The variables of an optimiser of Sonnet's or Keras's that `names` lacks.

    Its hyperparameters are left out, so that loading does not overwrite a setting.
    """
    known = {*names, *map(id, optimizers.hyperparameter_variables(optimizer))}
    found = sorted(  # Keras also lists them all by position; those names come last.
        _walk(optimizer, lambda _: True), key=lambda pair: "variables/" in pair[0]
    )
    for path, holder in list(found):
        if isinstance(holder, list) and "variables" not in path:
            found[:0] = [(f"{path}/{i}", entry) for i, entry in enumerate(holder)]
    named = dict(v for key, v in _variables(found).items() if key not in known)
    # The optimiser API from before Keras 2.11.
    for slot in getattr(optimizer, "get_slot_names", tuple)():
        for weight in filter(lambda x: id(x) in names, trained):
            try:
                variable = optimizer.get_slot(weight, slot)
            except KeyError:
                continue
            if variable is not None:
                named[f"{slot}{OF}{names[id(weight)]}"] = variable
    return named


def opaque(root: Any) -> dict[str, Any]:
    """The iterators, tables and `PythonState`s in `root`, by their attribute paths."""
    found, seen, stack = {}, {}, [("", root)]
    while stack:
        path, holder = stack.pop()
        if id(holder) in seen or modules.raw(holder) is not None:
            continue
        seen[id(holder)] = holder
        if isinstance(holder, _OPAQUE):
            found[path[1:]] = holder
        else:
            stack += [(f"{path}/{k}", x) for k, x in sorted(_children(holder).items())]
    return found


def objects(root: Any) -> list[Any]:
    """`root`, and all that a checkpoint of it would look at."""
    return [holder for _, holder in _walk(root, lambda _: True)]
