"""Reads the checkpoints of format 1 under the names of format 2. Frozen.

Format 1 is a `tf.train.Checkpoint`, keyed by the attributes of release 0.1.0. Adam's
moments were packed, and they, the targets and the replay were listed by position.
"""

import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.training.runs.migrations.steps import Stored, given

MARK = "_CHECKPOINTABLE_OBJECT_GRAPH"

_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_OF = "/of/"
_LARGEST_PACKED = 8192
_NEW_IN_NORMALIZERS = {"epsilon": 1e-8, "frozen": False}

# The old names of each part of a path, in the order to try them. Each word is also
# tried with leading underscores.
_RENAMED = {
    "heads/policy/torso": ("heads/actor", "heads/head"),
    "heads/policy/head": ("sampler",),
    "heads/return_scale": ("return_scale",),
    "policy/torso": ("actor/torso",),
    "policy/head": ("head",),
    "critics/0": ("critics/critics/0", "q"),
    "critics": ("critics/critics",),
    "temperature": ("temperatures/multipliers",),
    "region": ("region/multipliers",),
    "guesser": ("discriminator",),
    "parts": ("convolutions",),
    "priorities": ("tree/levels",),
    "target/updates": ("updates",),
    "collector/updates": ("updates",),
}
# These held copies of weights that were never read, or were never trained.
_NOT_ALL_KEPT = ("_collector", "_dual_adam", "_target", "_temperatures", "save_counter")
_NO_WEIGHTS = (*_NOT_ALL_KEPT, "_learner", "_updates", "optimizer", "steps")


class _Reader:
    def __init__(self, prefix: str, best: bool) -> None:
        self._file = tf.train.load_checkpoint(prefix)
        self._shapes = self._file.get_variable_to_shape_map()
        self.children = functools.cache(tf.train.CheckpointView(prefix).children)
        self.keys: dict[int, str] = {}
        for key in self._shapes:
            if key.endswith(_SUFFIX) and "/.OPTIMIZER_SLOT/" not in key:
                node = 0
                for word in key.removesuffix(_SUFFIX).split("/"):
                    word = re.sub(
                        r"\.[.S]", lambda m: "/" if m[0] == ".S" else ".", word
                    )
                    node = self.children(node)[word]
                self.keys[node] = key
        self.root, self.used = 0, set[int]()
        self._best = _best_weights(os.path.dirname(prefix)) if best else {}

    def find(self, path: str, node: int | None = None) -> int | None:
        """The node that corresponds to the current name `path`."""
        return next(
            self._candidates(self.root if node is None else node, path.split("/")), None
        )

    def _candidates(
        self, node: int, words: list[str], renaming: bool = True
    ) -> Iterator[int]:
        if not words or words == [""]:
            yield node
            return
        for name, olds in _RENAMED.items() if renaming else ():
            if words[: name.count("/") + 1] == name.split("/"):
                for old in olds:
                    for child in self._candidates(node, old.split("/"), False):
                        yield from self._candidates(child, words[name.count("/") + 1 :])
        for word in (words[0], f"_{words[0]}", f"__{words[0]}"):
            if word in self.children(node):
                yield from self._candidates(
                    self.children(node)[word], words[1:], renaming
                )

    def listed(self, path: str, node: int | None = None) -> list[int]:
        """The entries of a list, or of a dict whose keys are numbers."""
        found = self.find(path, node)
        entries = {} if found is None else self.children(found)
        return [entries[key] for key in sorted(entries, key=int)]

    def stored(self, node: int | None) -> Stored | None:
        if node is None or node not in self.keys:
            return None
        self.used.add(node)

        def load() -> np.ndarray:
            value = np.asarray(self._file.get_tensor(self.keys[node]))
            return self._best.get(_identity(value), value) if self._best else value

        return Stored(self._shapes[self.keys[node]], load)

    def weight(
        self, name: str, copies: Mapping[int, int] | None = None
    ) -> Stored | None:
        """A variable other than an optimiser slot, or its copy if `copies` has one."""

        def value(node: int | None) -> Stored | None:
            return self.stored((copies or {}).get(node, node))  # type: ignore[arg-type]

        holder, _, field = name.rpartition("/")
        joined = f"/{holder}".endswith("/preprocessor/normalizer")
        normalizers = self.listed(f"{holder}s") if joined else [self.find(holder)]
        if not normalizers or any(
            x is None or self.children(x).keys() != {"count", "mean", "variance"}
            for x in normalizers
        ):
            return value(self.find(name))
        if field in _NEW_IN_NORMALIZERS:
            return given(_NEW_IN_NORMALIZERS[field])
        stored = [value(self.find(field, x)).read() for x in normalizers]  # type: ignore[union-attr]
        parts = [np.asarray(x, np.float64) for x in stored]
        array: Any = parts[0]
        if joined:
            array = (
                np.max(parts)
                if field == "count"
                else np.concatenate([x.ravel() for x in parts])
            )
        return given(array)

    def slot(self, owner: str, weight: str, fresh: Any) -> Stored | None:
        """The slot that `owner`, such as "learner/mean", keeps for a weight."""
        holder, _, kind = owner.rpartition("/")
        if kind == "copy":
            pairs = zip(
                *(self.listed(f"{holder}/{x}") for x in ("sources", "copies")),
                strict=True,
            )
            return self.weight(weight, dict(pairs))
        node, learner = self.find(weight), re.match(r"(.*?\blearner)/", owner)
        if learner and self.find(learner[1]) is not None:
            trained, duals = (
                self.listed(f"{learner[1]}/{x}") for x in ("weights", "duals")
            )
            if node not in trained + duals:
                return given(fresh.numpy())
            if owner in (f"{learner[1]}/mean", f"{learner[1]}/square"):
                adam = "dual_adam" if node in duals else "optimizer"
                packed = self.listed(f"{learner[1]}/{adam}/{kind}s")
                return self._unpack(packed, duals if node in duals else trained, node)
            if found := self.stored(self.find(f"{owner}/{trained.index(node)}")):
                return found
        # Before Keras 2.11, TensorFlow itself kept an optimiser's slots by weight.
        start = self.keys.get(node, "").removesuffix(_SUFFIX) + "/.OPTIMIZER_SLOT/"  # type: ignore[arg-type]
        keys = [
            x
            for x in self._shapes
            if x.startswith(start) and x.endswith(f"/{kind}{_SUFFIX}")
        ]
        return given(self._file.get_tensor(keys[0])) if keys else None

    def _unpack(
        self, packed: list[int], weights: list[int], node: Any
    ) -> Stored | None:
        """Large weights had a tensor each; all small ones shared a last vector."""
        if not packed:
            return None
        sizes = {x: math.prod(self._shapes[self.keys[x]]) for x in weights}
        large = [x for x in weights if sizes[x] > _LARGEST_PACKED]
        if node in large:
            return self.stored(packed[large.index(node)])
        start = sum(sizes[x] for x in weights[: weights.index(node)] if x not in large)
        vector = self.stored(packed[-1]).read()  # type: ignore[union-attr]
        return given(
            vector[start : start + sizes[node]].reshape(self._shapes[self.keys[node]])
        )

    def unused(self, skipped: tuple[str, ...]) -> list[str]:
        """The paths of the variables that were not read."""
        paths, seen = [("", self.root)], {self.root}
        for path, node in paths:
            for word, child in self.children(node).items():
                if child not in seen and word not in skipped:
                    seen.add(child)
                    paths.append((f"{path}/{word.lstrip('_')}", child))
        return [
            path[1:]
            for path, node in paths
            if node in self.keys and node not in self.used
        ]


def _identity(value: np.ndarray) -> tuple[Any, ...]:
    return value.dtype, value.shape, value.tobytes()


def _best_weights(folder: str) -> dict[Any, np.ndarray]:
    """Maps the value of each of the last policy's weights to the best policy's.

    Format 1 stored the best weights only in the saved policy, where they have no names.
    """
    last, best = (
        tf.train.load_checkpoint(os.path.join(folder, name, "variables", "variables"))
        for name in ("policy", "best_policy")
    )
    return {
        _identity(np.asarray(last.get_tensor(key))): best.get_tensor(key)
        for key in last.get_variable_to_shape_map()
        if key.endswith(_SUFFIX)
    }


def read(
    prefix: str, wanted: Mapping[str, Any], whole: bool, best: bool = False
) -> dict[str, Stored]:
    """The values for the names in `wanted`, and the names of any that are left over.

    Args:
        prefix: The path prefix of the checkpoint's files.
        wanted: Variables by name, those of a replay and a collector in their order.
        whole: Whether all but weights are wanted too.
        best: Whether the weights that act are those of the best policy beside the file.
    """
    reader = _Reader(prefix, best)
    # The object that was saved is the root, or one of its children.
    reader.root = max(
        (0, *reader.children(0).values()),
        key=lambda root: sum(reader.find(name, root) in reader.keys for name in wanted),
    )
    found: dict[str, Stored | None] = {}
    places: dict[str, Iterator[int]] = {}
    for name, variable in wanted.items():
        by_place = re.match(r"(collector)/(?:seed$|steps$|carry/)|(.*?)\brows/", name)
        if by_place and (
            nodes := reader.listed(by_place[1] or f"{by_place[2]}columns")
        ):
            entries = places.setdefault(by_place[1] or by_place[2], iter(nodes))
            found[name] = reader.stored(next(entries, None))
        elif _OF in name:
            found[name] = reader.slot(*name.split(_OF, 1), variable)  # type: ignore[call-arg]
        elif re.search(r"\blearner/count$", name) and reader.find(name) is None:
            learner = name.removesuffix("/count")
            own = reader.find(f"{learner}/optimizer/means") is not None
            found[name] = reader.stored(
                reader.find(f"{learner}/{'optimizer' if own else 'dual_adam'}/count")
            )
        else:
            found[name] = reader.weight(name)
    built_in = reader.find("learner") is not None
    left = (
        reader.unused(_NOT_ALL_KEPT if whole else _NO_WEIGHTS)
        if whole or built_in
        else []
    )
    return {name: given(0) for name in left if name not in found} | {
        k: x for k, x in found.items() if x
    }
