"""Copies of an agent's policy that stay as they are while it learns."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.training.compiling.compilation import Mode, flat_function
from sestet.training.opponents.numpy_graph import NumpyGraph, Step, UntranslatableError
from sestet.training.policies.policy_specs import view_of
from sestet.utils import nests, seeds, settings, specs
from sestet.utils.distribute import devices
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.tracing import graphs
from sestet.utils.variables import checkpoint_names, modules, storage

_SEED = tf.TensorSpec([2], tf.int32)
_STEPS_PREPARED = 256

_traces: weakref.WeakKeyDictionary[Agent, dict[str, Any]] = weakref.WeakKeyDictionary()
_copies: weakref.WeakKeyDictionary[Agent, list[Any]] = weakref.WeakKeyDictionary()
_changes = 0


def copies_of(agent: Agent) -> dict[str, "FrozenPolicy"]:
    """The agent's live frozen copies, keyed by the order of their creation."""
    found = {str(i): copy() for i, copy in enumerate(_copies.get(agent, ()))}
    return {place: copy for place, copy in found.items() if copy is not None}


def note_change() -> None:
    """Makes every `Player` reload its weights."""
    global _changes
    _changes += 1


def _concrete(function: Callable[..., Any], *signature: Nest) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def _trace(agent: Agent, state_spec: Nest) -> dict[str, Any]:
    both = agent.policy_observation_spec, state_spec
    observation, state = specs.tensor_specs(both, None)
    done = tf.TensorSpec([None], tf.bool)
    return {
        "step": _concrete(lambda o, s: agent.serve(o, s, 0, True), observation, state),
        "sample": _concrete(
            lambda o, s, seed: agent.serve(o, s, seed, False), observation, state, _SEED
        ),
        "reset": _concrete(lambda s, ended: agent.reset_state(s, ended), state, done),
    }


class PolicyCopy(modules.HasReferences, tf.Module):
    """A policy with a copy of every variable used to act. Its owner checkpoints it."""

    __slots__ = ("_agent", "_sources")
    _CHECKPOINT_NAMES: ClassVar = {"_copies": ""}

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        if not isinstance(agent, Agent):
            raise SestetError(f"Expected an agents.Agent, got {agent!r}.")
        state_spec = specs.specs_of(agent.initial_policy_state(1))
        with devices.scope(devices.short_name(agent.steps.device)):
            if agent not in _traces:
                _traces[agent] = _trace(agent, state_spec)
            used = {
                id(v): v for x in _traces[agent].values() for v in graphs.variables(x)
            }
            known = {id(v): name for name, v in checkpoint_names.weights(agent).items()}
            sources = {
                known.get(key, f"other/{i}"): v
                for i, (key, v) in enumerate(used.items())
            }
            self._copies = {name: storage.copy_of(v) for name, v in sources.items()}
        self._agent, self._sources, self._state_spec = agent, sources, state_spec
        self.observation_spec = agent.policy_observation_spec
        self.action_spec = agent.action_spec

    def refresh(self) -> None:
        """Copies the agent's current weights and statistics."""
        present, sources = checkpoint_names.weights(self._agent), self._sources
        if any(present.get(name, x) is not x for name, x in sources.items()):
            raise SestetError(
                "The agent's networks have been rebuilt, as happens when an older run "
                "is restored. Restore the agent before you copy it."
            )
        for name, source in sources.items():
            self._copies[name].assign(source)
        note_change()

    def _call(self, concrete: Any, *inputs: Nest) -> list[tf.Tensor]:
        """Calls a traced function with the copies in place of the agent's variables."""
        sources = self._sources.items()
        own = {graphs.handle_id(v): self._copies[name] for name, v in sources}
        return graphs.call_on(own, concrete, tf.nest.flatten(inputs))

    def _rows(self, name: str, *inputs: Nest) -> Any:
        concrete = _traces[self._agent][name]
        size = tf.nest.flatten(inputs)[0].shape[0]
        outputs = [
            tf.ensure_shape(x, [size, *like.shape[1:]])
            for x, like in zip(
                self._call(concrete, *inputs), concrete.outputs, strict=True
            )
        ]
        return tf.nest.pack_sequence_as(concrete.structured_outputs, outputs)

    def _checked(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        state_spec, observation = self._state_spec, view_of(self)(observation)
        return (
            specs.conform(observation, self.observation_spec, 1, "observation"),
            specs.conform(state, state_spec, 1, "state") if state_spec else state_spec,
        )

    def initial_state(self, batch_size: Any) -> Nest:
        state = specs.zeros(self._state_spec, batch_size)
        return self.reset_state(state, tf.ones([batch_size], tf.bool))

    def reset_state(self, state: Nest, done: tf.Tensor) -> Nest:
        """`state`, reset to the initial state wherever `done` [B] is true."""
        return self._rows("reset", state, tf.cast(done, tf.bool))

    def step(self, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
        """The greedy action [B] and the next state."""
        return self._rows("step", *self._checked(observation, state))

    def sample(self, observation: Nest, state: Nest, seed: Seed) -> tuple[Nest, Nest]:
        """A sampled action [B] and the next state."""
        inputs = self._checked(observation, state)
        return self._rows("sample", *inputs, seeds.make_seed(seed))

    def act(self, observation: Nest, seed: Seed = None) -> Nest:
        """For a stateless policy: the greedy action [B], or with a `seed` a sample."""
        if tf.nest.flatten(self._state_spec):
            raise SestetError("This policy has a state. Use step or sample.")
        if seed is None:
            return self.step(observation, {})[0]
        return self.sample(observation, {}, seed)[0]


class FrozenPolicy(PolicyCopy):
    """A snapshot of an agent's policy, with its own copy of all that acting reads.

    It acts as an export does, in any graph, so an in-graph environment can call it. The
    agent's trainer checkpoints it.

    Attributes:
        observation_spec: The agent's spec, without any `privileged` that only critics
            see. Observations may have that key or not.
        action_spec: The agent's action spec.
    """

    __slots__ = ("_hosts",)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._hosts: dict[bool, Callable[[np.ndarray], Step]] = {}
        self._seeds = itertools.count()
        _copies.setdefault(agent, []).append(weakref.ref(self))

    def player(self, sample: bool = False, seed: int | None = None) -> "Player":
        """A function from one observation to one action, for Python environments.

        The function runs in NumPy if its ops have counterparts there, and follows
        `refresh`. It keeps the policy state; call its `reset` at each new episode. With
        no `seed`, successive players get the seeds 0, 1 and so on.
        """
        settings.require(settings.Flag, sample=sample)
        settings.require(settings.Whole | None, seed=seed)
        seed = next(self._seeds) if seed is None else seed
        if sample not in self._hosts:
            self._hosts[sample] = self._on_the_host(sample)
        return Player(self, self._hosts[sample], seed)

    def _on_the_host(self, sample: bool) -> Callable[[np.ndarray], Step]:
        """Maps a seed to a single-observation `Step`, for `_STEPS_PREPARED` calls."""
        agent = self._agent
        spec = specs.tensor_specs((self.observation_spec, self._state_spec), 1)
        leaves = tf.nest.flatten(spec)

        def serve(seed: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            observation, state = tf.nest.pack_sequence_as(spec, inputs)
            return tf.nest.flatten(agent.serve(observation, state, seed, not sample))

        try:
            graph = NumpyGraph(serve, leaves)
        except UntranslatableError:
            step = functools.partial(self._call, _concrete(serve, _SEED, *leaves))
            call = flat_function(step, [_SEED, *leaves], Mode.GRAPH, calls_python=True)
            return functools.partial(_in_tensorflow, call)
        steps = np.arange(_STEPS_PREPARED)
        concrete = _concrete(
            lambda seed: graph.prepare(seeds.fold_seed(seed, steps)), _SEED
        )
        prepare = flat_function(
            lambda seed: self._call(concrete, seed), [_SEED], Mode.XLA
        )
        return lambda seed: graph.stepper(prepare(seed))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Gymnasium copies the arguments of an environment.

    def __reduce__(self) -> NoReturn:
        raise SestetError("a FrozenPolicy plays only in the process of its agent")


def _in_tensorflow(call: Callable[..., Sequence[tf.Tensor]], seed: np.ndarray) -> Step:
    own = iter(seeds.fold_seed(seed, np.arange(_STEPS_PREPARED)).numpy())
    return lambda x: [y.numpy() for y in call(next(own), *x)]


class Player:
    """A frozen policy in one episode at a time; see `FrozenPolicy.player`."""

    def __init__(
        self, policy: FrozenPolicy, stepper: Callable[[np.ndarray], Step], seed: int
    ) -> None:
        self._policy, self._stepper = policy, stepper
        self._view = view_of(policy)
        self._random = np.random.default_rng(seed)
        self._leaves = [
            (path, spec.dtype.as_numpy_dtype, tuple(spec.shape))
            for path, spec in nests.flatten_with_paths(policy.observation_spec)
        ]
        self._actions = len(tf.nest.flatten(policy.action_spec))
        self._is_nested = tf.nest.is_nested(policy.action_spec)
        self._left, self._changes = 0, -1
        self._state: Sequence[np.ndarray] | None = None

    def reset(self) -> None:
        """Begins an episode."""
        self._state = None

    def _prepare(self) -> None:
        if self._changes != _changes:
            first = tf.nest.flatten(self._policy.initial_state(1))
            self._first = [leaf.numpy() for leaf in first]
        self._step = self._stepper(self._random.integers(2**31, size=2, dtype=np.int32))
        self._left, self._changes = _STEPS_PREPARED, _changes

    def __call__(self, observation: Nest) -> Nest:
        if not self._left or self._changes != _changes:
            self._prepare()
        inputs, observation = [], self._view(observation)
        for path, dtype, shape in self._leaves:
            inputs.append(np.asarray(nests.at_path(observation, path), dtype)[None])
            if inputs[-1].shape[1:] != shape:
                raise SestetError(
                    f"{nests.path_name('observation', path)}: expected a single "
                    f"observation, of shape {shape}; got {inputs[-1].shape[1:]}."
                )
        self._left -= 1
        outputs = self._step([*inputs, *(self._state or self._first)])
        self._state = outputs[self._actions :]
        if not self._is_nested:
            return outputs[0][0]
        actions = [leaf[0] for leaf in outputs[: self._actions]]
        return tf.nest.pack_sequence_as(self._policy.action_spec, actions)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Player":
        return Player(self._policy, self._stepper, int(self._random.integers(2**63)))
