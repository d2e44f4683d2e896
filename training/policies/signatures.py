"""A policy's functions on flat, named tensors, as TensorFlow Serving calls them.

Serving batches requests along the first axis, and splits the results along it. So the
first axis of every input and output is the batch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from sestet.data.logged.schema import Schema
from sestet.training.policies import examples, inputs, scores
from sestet.utils import nests
from sestet.utils.errors import assert_none
from sestet.utils.nests import Nest

Outputs = dict[str, tf.Tensor]


def flat_names(root: str, nest: Nest) -> list[str]:
    """A distinct signature name for each leaf, such as `observation_arm_0`."""
    paths = nests.flatten_with_paths(nest)
    return inputs.signature_names(nests.path_name(root, path) for path, _ in paths)


def named(root: str, nest: Nest) -> dict[str, Any]:
    return dict(zip(flat_names(root, nest), tf.nest.flatten(nest), strict=True))


def traced(function: Callable[..., Any], *signature: Nest) -> Any:
    return tf.function(function, input_signature=signature, autograph=False)


def _as_vector(tensor: tf.Tensor) -> tf.Tensor:
    """Flattens an input that is declared as a vector, but may arrive as a scalar.

    TensorFlow's graph optimiser trusts the declaration, and would drop a plain reshape.
    """
    return tf.reshape(tensor, [-1, 1])[:, 0]


def _fresh_seed() -> tf.Tensor:
    """A seed from system entropy. `tf.random` would bake in the global seed."""
    return tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=2**31 - 1)


def _draw_by_seed(sample: Any, seen: Nest, seeds: tf.Tensor) -> Nest:
    """Calls `sample` once per distinct seed, on the inputs that have that seed."""
    distinct, groups, counts = tf.unique_with_counts(seeds)
    order, ends = tf.argsort(groups, stable=True), tf.cumsum(counts)
    results = sample.get_concrete_function().structured_outputs
    size = tf.size(seeds)

    def draw(i: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        rows = order[ends[i] - counts[i] : ends[i]]
        part = tf.nest.map_structure(lambda x: tf.gather(x, rows), seen)
        pairs = zip(arrays, tf.nest.flatten(sample(*part, distinct[i])), strict=True)
        return i + 1, [array.scatter(rows, x) for array, x in pairs]

    empty = [
        tf.TensorArray(x.dtype, size, element_shape=x.shape[1:])
        for x in tf.nest.flatten(results)
    ]
    _, arrays = tf.while_loop(lambda i, _: i < tf.size(distinct), draw, (0, empty))
    return tf.nest.pack_sequence_as(results, [x.stack() for x in arrays])


class Signatures:
    """The signatures of an export.

    Args:
        functions: The export's traced functions, by name.
        initial: The initial state, as a batch of one; () if greedy actions need none.
        has_propensities: Whether `functions` has a "log_prob" of the action.
        has_scores: Whether it has the "scores" of the actions.
        table: The schema, if the functions take a table's raw columns.
    """

    def __init__(
        self,
        functions: Mapping[str, Any],
        initial: Nest,
        has_propensities: bool,
        has_scores: bool,
        table: Schema | None,
    ) -> None:
        self._functions, self._table = functions, table
        self._has_propensities, self._has_scores = has_propensities, has_scores
        self._stateful = bool(tf.nest.flatten(initial))
        observation, state = functions["step"].input_signature
        self._taken = observation, state if self._stateful else ()
        of_observation = named("observation", observation)
        of_state = named("state", self._taken[1])
        self._specs = of_observation | of_state
        if table:
            columns = sorted(table.features, key=lambda x: x.name)
            self._features = [examples.of_column(x) for x in columns]
        else:
            self._features = [examples.of_spec(*x) for x in of_observation.items()]
        for name, row in named("state", initial).items():
            self._features.append(examples.of_spec(name, of_state[name], row[0]))

    def by_name(self) -> dict[str, Any]:
        """The signatures, in the form that `tf.saved_model.save` takes."""
        flat = [tf.TensorSpec(x.shape, x.dtype, k) for k, x in self._specs.items()]
        serialized = tf.TensorSpec([None], tf.string, "examples")
        # Traced once for all signatures, since a wide table makes these two graphs
        # large.
        unpack, parse = traced(self._unpack, *flat), traced(self._parse, serialized)
        found = {
            "serving_default": traced(lambda *x: self._serve(unpack(*x)), *flat),
            "serve_examples": traced(lambda x: self._serve(parse(x)), serialized),
            "sample_examples": traced(lambda x: self._sample(parse(x)), serialized),
        }
        if self._has_propensities:
            seed = tf.TensorSpec([None], tf.int32, "seed")
            found["sample"] = traced(
                lambda *x: self._sample(unpack(*x[:-1]), x[-1]), *flat, seed
            )
        if self._has_scores:
            found["scores"] = traced(lambda *x: self._score(unpack(*x)), *flat)
            found["score_examples"] = traced(
                lambda x: self._score(parse(x)), serialized
            )
        if self._stateful:
            batch_size = tf.TensorSpec([None], tf.int32, "batch_size")
            found["initial_state"] = traced(self._initial_state, batch_size)
        return found

    def _pack(self, leaves: Sequence[tf.Tensor]) -> tuple[Nest, Nest]:
        """Packs flat inputs into the observation and the state."""
        observation, state = tf.nest.pack_sequence_as(self._taken, leaves)
        if not self._stateful:
            state = self._functions["initial_state"](tf.shape(leaves[0])[0])
        return observation, state

    def _unpack(self, *leaves: tf.Tensor) -> tuple[Nest, Nest]:
        assert_none(inputs.shape_faults(dict(zip(self._specs, leaves, strict=True))))
        return self._pack(leaves)

    def _parse(self, serialized: tf.Tensor) -> tuple[Nest, Nest]:
        return self._pack(examples.parse(serialized, self._features))

    def _outputs(self, action: Nest, state: Nest) -> Outputs:
        after = named("next_state", state) if self._stateful else {}
        return named("action", action) | after

    def _serve(self, seen: tuple[Nest, Nest]) -> Outputs:
        return self._outputs(*self._functions["step"](*seen))

    def _sample(self, seen: tuple[Nest, Nest], seed: Any = None) -> Outputs:
        sample = self._functions["sample"]
        if seed is None:
            action, state = sample(*seen, _fresh_seed())
        else:
            seeds, rows = _as_vector(seed), tf.shape(tf.nest.flatten(seen)[0])[0]
            misfit = tf.not_equal(tf.size(seeds), 1) & tf.not_equal(
                tf.size(seeds), rows
            )
            assert_none(
                {"seed: expected one for each observation, or a single seed": misfit}
            )
            seeds = tf.gather(seeds, tf.range(rows) % tf.size(seeds))
            action, state = _draw_by_seed(sample, seen, seeds)
        outputs = self._outputs(action, state)
        if self._has_propensities:
            outputs["log_prob"] = self._functions["log_prob"](*seen, action)
        return outputs

    def _score(self, seen: tuple[Nest, Nest]) -> Outputs:
        found = self._functions["scores"](*seen)
        if not self._table:
            return {"scores": found}
        # Return the labels too: a Serving client cannot read the description, and a
        # later version may have more labels.
        labels = self._table.decode_action(scores.choices(self._table.specs()[1]))
        labels = tf.gather(labels[None], tf.zeros(tf.shape(found)[:1], tf.int32))
        return {"scores": found, "labels": labels}

    def _initial_state(self, batch_size: tf.Tensor) -> Outputs:
        """One state per entry of `batch_size`; or for a single number, that many."""
        sizes = _as_vector(batch_size)
        count = tf.size(sizes)
        rows = tf.where(count == 1, tf.maximum(tf.reduce_sum(sizes), 1), count)
        return named("state", self._functions["initial_state"](rows))
