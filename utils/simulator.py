"""An environment's rules as pure functions, for an agent to plan with."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import tensorflow as tf

from sestet.utils import nests, seeds, specs
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.tracing import graphs


class Rules(NamedTuple):
    """An environment's functions, for a batch of exactly `num_envs` states.

    `transition` returns the next state, the rewards [B, players] and the done flags.
    """

    initial: Callable[[Seed], Nest]
    observe: Callable[[Nest], Nest]
    transition: Callable[[Nest, Nest, Seed], tuple[Nest, tf.Tensor, tf.Tensor]]
    redraw: Callable[[Nest, Seed], Nest] | None = None
    to_move: Callable[[Nest], tf.Tensor] | None = None


def refuse(name: str, reason: str) -> NoReturn:
    raise SestetError(f"{name} cannot be searched, since {reason}")


class Simulator:
    """The rules of a task for one player, or of a zero-sum game for two.

    `env.simulator()` makes it. A state is what the environment's `initial` and
    `transition` return, here with any batch size B. If the environments have different
    parameters, state i uses those of environment i modulo `num_envs`. There is no time
    limit and no reset.

    Attributes:
        name: The environment's name.
        rules: The environment's functions, for a batch of exactly `num_envs` states.
        state_spec: `tf.TensorSpec`s of a state, without the batch axis.
        action_spec: The environment's action spec.
        stochastic: Whether a step may depend on random draws.
        symmetries: The environment's method of that name, or None.
        FIXED_SEED: For a search that is given no seed. Episodes begin from seeds such
            as 0, and a search from the same seed could repeat their draws.
    """

    FIXED_SEED = 0x5E57E7_5EA2C4

    def __init__(self, env: Any, rules: Rules) -> None:
        self.name, self.rules, self._rows = env.name, rules, env.num_envs
        self.action_spec = env.action_spec
        self.symmetries = getattr(env, "symmetries", None)
        state = tf.function(lambda: rules.initial(seeds.make_seed(0)), autograph=False)
        self.state_spec = specs.specs_of(
            state.get_concrete_function().structured_outputs
        )
        # This trace is only inspected. Keeping it would freeze parameters that may
        # still change.
        traced = tf.function(rules.transition, autograph=False).get_concrete_function(
            *specs.tensor_specs((self.state_spec, self.action_spec), self._rows),
            tf.TensorSpec([2], tf.int32),
        )
        if graphs.written(traced.graph, graphs.variables(traced)):
            refuse(
                self.name,
                "its transition changes a tf.Variable, as each simulated step would "
                "too. Keep all that changes in the state, and draw from the seed.",
            )
        seed = traced.inputs[len(tf.nest.flatten((self.state_spec, self.action_spec)))]
        uses_seed = graphs.depends(traced.outputs, [seed])
        self.stochastic = uses_seed or graphs.draws_from_global_state(traced.graph)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Simulator":
        return self

    def _any_rows(self, function: Callable[..., Nest], rows: Nest, seed: Seed) -> Nest:
        """`function(rows, seed)` for any batch size, in groups of `num_envs`."""
        size = nests.shape_of(tf.nest.flatten(rows)[0])[0]
        if isinstance(size, int) and size == self._rows:
            return function(rows, seeds.make_seed(seed))
        count = -(-size // self._rows)
        picks = tf.reshape(tf.range(count * self._rows) % size, [count, self._rows])
        picks = tf.ensure_shape(picks, [None, self._rows])
        groups = tf.nest.map_structure(lambda x: tf.gather(x, picks), rows)
        parts = groups, seeds.fold_seed(seed, tf.range(count))
        if tf.executing_eagerly():
            each = [function(*nests.index(parts, i)) for i in range(count)]
            return tf.nest.map_structure(lambda *x: tf.concat(x, 0)[:size], *each)
        traced = tf.function(function, autograph=False).get_concrete_function(
            *specs.specs_of(parts)
        )
        results = tf.map_fn(
            tf.autograph.experimental.do_not_convert(lambda x: traced(*x)),
            parts,
            fn_output_signature=specs.specs_of(traced.structured_outputs, 0),
        )
        return nests.index(nests.merge_time(results), slice(size))

    def checked(self, state: Nest) -> Nest:
        """`state` as tensors of the right dtypes, or an error that names the leaf."""
        return specs.conform(state, self.state_spec, 1, "state")

    def initial(self, batch_size: Any, seed: Seed) -> Nest:
        """The first states of new episodes."""
        rows = tf.zeros([batch_size])
        return self._any_rows(lambda x, seed: self.rules.initial(seed), rows, seed)

    def observe(self, state: Nest) -> Nest:
        """What the player to move sees."""
        return self._any_rows(lambda x, seed: self.rules.observe(x), state, 0)

    def redraw(self, state: Nest, seed: Seed) -> Nest:
        """`state`, with any future random draws that it holds resampled."""
        redraw = self.rules.redraw
        return self._any_rows(redraw, state, seed) if redraw else state

    def to_move(self, state: Nest) -> tf.Tensor:
        """[B] int32: whose turn it is, 0 or 1."""
        to_move = self.rules.to_move
        if to_move is None:
            return tf.zeros(nests.shape_of(tf.nest.flatten(state)[0])[:1], tf.int32)
        return self._any_rows(lambda x, seed: to_move(x), state, 0)

    def step(
        self, state: Nest, action: Nest, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        """The next state, the mover's reward [B], and a discount [B].

        The discount is 1 where the same player moves next, -1 where the turn passes,
        and 0 where the episode has ended, as `ops.gumbel_search` takes it.
        """

        def step(rows: Nest, seed: Seed) -> tuple[Nest, tf.Tensor, tf.Tensor]:
            after, rewards, ended = self.rules.transition(rows[0], rows[1], seed)
            mover, goes_on = self.to_move(rows[0]), tf.cast(~ended, tf.float32)
            reward = tf.where(tf.equal(mover, 0), rewards[:, 0], rewards[:, -1])
            stays = tf.equal(self.to_move(after), mover)
            return after, reward, tf.where(stays | ended, goes_on, -1.0)

        return self._any_rows(step, (state, action), seed)
