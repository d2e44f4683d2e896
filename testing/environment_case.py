"""The conformance suite for environments."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from sestet import envs, networks, utils
from sestet.testing.suite import Suite
from sestet.utils import nests
from sestet.utils.nests import Nest

_NUM_ENVS = 7  # A size that few leaves have, so that a mixed-up axis shows.
_STEPS = 20


class EnvironmentTestCase(Suite):
    """Tests an environment, whether in-graph or in Python.

    A subclass sets `env`. To test values too, it sets `expected_return` or
    `expected_length`, and writes `policy` unless they hold for any actions.

    Attributes:
        env: An id, a `GraphEnvironment` subclass or a factory, as for `envs.load`.
        options: Keyword arguments for `envs.load`.
        expected_return: The mean undiscounted return of an episode under `policy`.
        expected_length: The mean number of steps in such an episode.
        tolerance: How far either mean may be off.
        episodes: How many episodes each of seven environments plays for the means.
        max_steps: An episode longer than this is a fault.
    """

    env: ClassVar[Any] = None
    options: ClassVar[Mapping[str, Any]] = {}
    expected_return: ClassVar[float | None] = None
    expected_length: ClassVar[float | None] = None
    tolerance: ClassVar[float] = 1e-4
    episodes: ClassVar[int] = 2
    max_steps: ClassVar[int] = 10_000

    def policy(self, observation: Nest, seed: tf.Tensor) -> Nest:
        """The actions for a batch of observations; by default, random allowed ones."""
        return self._random(observation, seed)

    @classmethod
    def _applies(cls, check: str) -> bool:
        if check == "known_values":
            known = (cls.expected_return, cls.expected_length) != (None, None)
            return cls.env is not None and known
        return cls.env is not None

    def _load(self) -> envs.Environment:
        env = envs.load(type(self).env, _NUM_ENVS, **self.options)
        self.addCleanup(env.close)
        head = networks.DistributionHead(env.action_spec, "squashed_normal")

        def random(observation: Nest, seed: tf.Tensor) -> Nest:
            policy = head(tf.zeros([_NUM_ENVS, 1]), observation)
            return head.to_action(head.sample(policy, seed))

        self._random = tf.function(random, autograph=False)
        return env

    def _trace(
        self,
        env: envs.Environment,
        choose: Callable[[int, Nest, tf.Tensor], Nest],
        step: Callable[..., Any] | None = None,
    ) -> dict[str, Nest]:
        """The actions and results [T, B] of the first steps from a fixed seed."""
        state, observation = env.reset(0)
        rows = []
        for t, seed in enumerate(utils.split_seed(1, _STEPS)):
            act_seed, env_seed = utils.split_seed(seed)
            action = choose(t, observation, act_seed)
            state, result = (step or env.step)(state, action, env_seed)
            rows.append({"action": action, **result._asdict()})
            observation = result.observation
        return tf.nest.map_structure(lambda *leaves: np.stack(leaves), *rows)

    def check_no_faults(self) -> None:
        """`envs.check` finds nothing wrong with spaces, numbers, masks or seeding."""
        faults = envs.check(type(self).env, max_steps=self.max_steps, **self.options)
        self.assertFalse(faults, "\n".join(["", *faults]))

    def check_eager_equals_compiled(self) -> None:
        """Steps give the same results in a graph (with XLA, if in-graph) as eagerly."""
        env = self._load()
        expected = self._trace(env, lambda _, *inputs: self._random(*inputs))
        step = tf.function(
            env.step, jit_compile=env.backend == "graph", autograph=False
        )
        got = self._trace(env, lambda t, *_: nests.index(expected["action"], t), step)
        self._assert_same(expected, got, "steps", tolerance=1e-3)

    def check_rows_are_independent(self) -> None:
        """What one environment of a batch does changes nothing in the others."""
        env = self._load()
        first_row = tf.range(_NUM_ENVS) < 1

        def deviate(_: int, observation: Nest, seed: tf.Tensor) -> Nest:
            other = self._random(observation, utils.fold_seed(seed, 1))
            return nests.select(first_row, other, self._random(observation, seed))

        expected = self._trace(env, lambda _, *inputs: self._random(*inputs))
        both = nests.index((expected, self._trace(env, deviate)), np.s_[:, 1:])
        self._assert_same(both[0], both[1], "steps")

    def check_known_values(self) -> None:
        """Episodes under `policy` have the expected mean return and length."""
        env = self._load()
        step = env.step
        if env.backend == "graph":
            step = tf.function(step, autograph=False)
        split = tf.function(lambda seed: utils.split_seed(seed, 3), autograph=False)
        seed, (state, observation) = tf.constant([0, 1]), env.reset(0)
        left, total, steps = np.full(_NUM_ENVS, self.episodes), 0.0, 0
        for _ in range(self.episodes * self.max_steps):
            seed, act_seed, env_seed = split(seed)
            state, result = step(state, self.policy(observation, act_seed), env_seed)
            observation, counted = result.observation, left > 0
            total += float(result.reward.numpy()[counted].sum())
            steps += int(counted.sum())
            left -= counted & (result.terminated | result.truncated).numpy()
            if not left.any():
                break
        self.assertFalse(left.any(), f"Episodes last over {self.max_steps} steps.")
        for name, expected, got in (
            ("return", self.expected_return, total),
            ("length", self.expected_length, steps),
        ):
            if expected is not None:
                mean = got / (self.episodes * _NUM_ENVS)
                self.assertNear(mean, expected, self.tolerance, f"the mean {name}")
