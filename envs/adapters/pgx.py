"""The games of pgx, which are written in JAX, as in-graph environments."""

import dataclasses
import sys
from typing import Any

import numpy as np
import tensorflow as tf

from sestet.envs.adapters import gymnax
from sestet.envs.adapters.jax_lowering import lowered, spare_gpu_memory
from sestet.envs.game import Game, board_text
from sestet.envs.graph import GraphEnvironment
from sestet.utils import seeds
from sestet.utils.errors import SestetError, import_extra, suggest
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.specs import Spec

# pgx does not declare these properties. Any other game is assumed to have chance and
# hidden information.
_STONES = ("connect_four", "go_9x9", "go_19x19", "hex", "othello", "tic_tac_toe")
_OPEN_AND_CERTAIN = (*_STONES, "animal_shogi", "chess", "gardner_chess", "shogi")
_OPEN = (*_OPEN_AND_CERTAIN, "2048", "backgammon")


def is_pgx(source: Any) -> bool:
    """Whether `source` is a `pgx.Env`; imports nothing."""
    module = sys.modules.get("pgx")
    return module is not None and isinstance(source, module.Env)


def adapt(env: Any, num_envs: int, max_episode_steps: int | None = None) -> Any:
    """Adapts a `pgx.Env`: as a `Game`, or with one player as a plain environment."""
    made = PgxGame if env.num_players > 1 else PgxTask
    return made(env, num_envs, max_episode_steps)


@dataclasses.dataclass(frozen=True)
class Named(gymnax.Named):
    """A factory for a pgx game, by id."""

    def __call__(  # type: ignore[override]
        self, num_envs: int, max_episode_steps: int | None = None
    ) -> Any:
        return adapt(sys.modules["pgx"].make(self.key), num_envs, max_episode_steps)


def factory(key: str) -> Named:
    """The factory for "pgx:key"."""
    spare_gpu_memory()
    known = import_extra("pgx", f"pgx:{key}", "pgx").available_envs()
    if key not in known:
        raise SestetError(
            f"pgx has no game {key!r}.{suggest(key, known)} It has {', '.join(known)}."
        )
    return Named(key)


class _Rules:
    """A `pgx.Env` as TensorFlow functions of a batch.

    pgx picks the starting player at random. Seats are counted from that player, so that
    the first seat always moves first. A state keeps pgx's own leaves under "pgx".
    """

    def __init__(self, env: Any) -> None:
        self._env, self._jax = env, sys.modules["jax"]
        shapes = self._jax.eval_shape(env.init, np.zeros(2, np.uint32))
        self._types, self._tree = self._jax.tree.flatten(shapes)
        self.observation = Spec(shapes.observation.shape, shapes.observation.dtype)
        (self.moves,) = shapes.legal_action_mask.shape
        self._has_chance = env.id not in _OPEN_AND_CERTAIN
        self._start, self._step = lowered(self._one_start), lowered(self._one_step)

    def _flat(self, state: Any, first: Any) -> Nest:
        jnp, leaves = self._jax.numpy, self._jax.tree.leaves(state)
        leaves = map(jnp.asarray, leaves, (x.dtype for x in self._types))
        seat = (state.current_player - first) % self._env.num_players
        return {
            "pgx": tuple(leaves),
            "first": jnp.int32(first),
            "player": jnp.int32(seat),
            "observation": state.observation.astype(self.observation.dtype.name),
            MASK_KEY: state.legal_action_mask,
        }

    def _one_start(self, seed: Any) -> Nest:
        state = self._env.init(seed.astype(np.uint32))
        return self._flat(state, state.current_player)

    def _one_step(self, flat: Nest, action: Any, *seed: Any) -> Nest:
        keys, first = [x.astype(np.uint32) for x in seed], flat["first"]
        state = self._env.step(self._tree.unflatten(flat["pgx"]), action, *keys)
        rewards = self._jax.numpy.roll(state.rewards, -first)
        return self._flat(state, first), rewards, state.terminated | state.truncated

    def initial(self, seed: Seed, count: int) -> Nest:
        return self._start(seeds.fold_seed(seed, tf.range(count)))

    def transition(self, state: Nest, action: tf.Tensor, seed: Seed) -> Any:
        inputs = [state, tf.cast(action, tf.int32)]
        if self._has_chance:
            inputs.append(seeds.fold_seed(seed, tf.range(tf.shape(action)[0])))
        return self._step(*inputs)


class PgxTask(GraphEnvironment):
    """A batch of a pgx game for one player, which `jax2tf` lowers into the graph."""

    signal_names = ()

    def __init__(
        self, env: Any, num_envs: int = 1, max_episode_steps: int | None = None
    ) -> None:
        self.name, self._id = f"pgx:{env.id}", env.id
        super().__init__(num_envs, max_episode_steps)
        self._rules, self.hides_information = _Rules(env), env.id not in _OPEN
        Game.set_specs(self, self._rules.observation, self._rules.moves)  # type: ignore[arg-type]

    def initial(self, seed: Seed) -> Nest:
        return self._rules.initial(seed, self.num_envs)

    def observe(self, state: Nest) -> Nest:
        return {key: state[key] for key in ("observation", MASK_KEY)}

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        state, rewards, ended = self._rules.transition(state, action, seed)
        return state, rewards[:, 0], ended

    def render(self, state: Nest) -> np.ndarray:
        raise SestetError(f"{self.name} is a JAX environment, which cannot be drawn.")


class PgxGame(PgxTask, Game):
    """A batch of a pgx game for several players."""

    def __init__(
        self, env: Any, num_envs: int = 1, max_episode_steps: int | None = None
    ) -> None:
        super().__init__(env, num_envs, max_episode_steps)
        if self.max_episode_steps is not None:
            raise SestetError(
                f"{self.name} ends by its own rules, and takes no max_episode_steps."
            )
        if env.num_players != len(self.players):
            self.players = tuple(f"player_{i}" for i in range(env.num_players))

    def to_move(self, state: Nest) -> tf.Tensor:
        return state["player"]

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        return self._rules.transition(state, action, seed)

    def show(self, state: Nest) -> str | None:
        if self._id not in _STONES:
            return None
        own, other = np.moveaxis(state["observation"][0], -1, 0)[:2]
        marks = "XO" if int(state["player"][0]) == 0 else "OX"
        falls = self._id == "connect_four"
        free = "." if falls else np.arange(own.size).reshape(own.shape).astype(str)
        cells = np.where(own, marks[0], np.where(other, marks[1], free))
        return board_text(cells, list("0123456") if falls else None)
