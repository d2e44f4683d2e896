"""The conformance suite for agents."""

import abc
import os
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from sestet import envs, training, utils
from sestet.agents import Agent
from sestet.testing import probes, rollouts
from sestet.testing.suite import Suite
from sestet.testing.walk import Walk
from sestet.training.loop.learning import idle_rollouts
from sestet.utils import nests, privileged
from sestet.utils.nests import Nest

_VALUE_PROBES = (
    "constant_reward",
    "reward_by_observation",
    "discounting",
    "time_limit",
)
_WEIGHT_TOLERANCE = 1e-3


class _Run(NamedTuple):
    """A compiled run on the probes, and its variables after the first updates."""

    agent: Any
    early: dict[str, np.ndarray]


class _Episode(NamedTuple):
    """A probe played greedily with each cue: the last action, and values [T, 2]."""

    choice: tf.Tensor | None
    level: tf.Tensor | None
    values: np.ndarray


class _PrivilegedProbes(probes.Probes):
    """Probes that show their cue to critics at every step."""

    def __init__(self, num_envs: int, actions: str) -> None:
        super().__init__(num_envs, actions)
        self.observation_spec |= {privileged.KEY: utils.Spec([1])}

    def observe(self, state: Nest) -> Nest:
        cue = tf.cast(state["cue"], tf.float32)[:, None]
        return super().observe(state) | {privileged.KEY: cue}


class AgentTestCase(Suite):
    """Trains an agent once on `Probes`, and tests what it learned and how it runs.

    A subclass writes `make_agent`, and may change these attributes.

    Attributes:
        actions: "discrete", "continuous" or "mixed": the kind that the agent gets.
        recurrent: Whether the agent remembers, and so must pass the recall probe.
        has_values: Whether `agent.value(observation, state)` estimates the discounted
            return [B]. If not, the probes of values are left out.
        steps: The environment steps to train for.
        num_envs: The batch size of the environments.
        discount: The discount factor that the agent is given.
        tolerance: A value may be off by this times (1 + its probe's highest value).
    """

    actions: ClassVar[str] = "discrete"
    recurrent: ClassVar[bool] = False
    has_values: ClassVar[bool] = True
    steps: ClassVar[int] = 50_000
    num_envs: ClassVar[int] = 16
    discount: ClassVar[float] = 0.9
    tolerance: ClassVar[float] = 0.05

    _run: ClassVar[_Run | None] = None
    # A hierarchical agent has values only every this many steps, when its top level
    # acts.
    _value_period: ClassVar[int] = 1

    @abc.abstractmethod
    def make_agent(
        self, observation_spec: Nest, action_spec: Nest, discount: float
    ) -> Agent:
        """A new agent, with the same initial weights at every call."""

    @classmethod
    def _applies(cls, check: str) -> bool:
        if getattr(cls.make_agent, "__isabstractmethod__", False):
            return False
        if check in _VALUE_PROBES:
            return cls.has_values
        if check == "delayed_reward":
            # Below 0.25, the delayed reward is worth less than the immediate one.
            return cls.discount >= 0.5
        return (
            cls.recurrent if check == "recall" else probes.applies(check, cls.actions)
        )

    @classmethod
    def tearDownClass(cls) -> None:
        cls._run = None
        super().tearDownClass()

    @property
    def agent(self) -> Any:
        """The agent that was trained on the probes, which all tests share."""
        return self._shared_run().agent

    def _probes(self, num_envs: int | None = None) -> probes.Probes:
        names = [name for name in probes.NAMES if getattr(self, f"test_{name}", None)]
        return probes.Probes(num_envs or self.num_envs, self.actions, names or None)

    def _new_agent(self, env: envs.Environment) -> Agent:
        return self.make_agent(env.observation_spec, env.action_spec, self.discount)

    def _begin(self, env: envs.Environment, **options: Any) -> training.Trainer:
        """A new agent's trainer, after its second round of learning."""
        agent = self._new_agent(env)
        request = agent.data_request
        idle = idle_rollouts(request, env.num_envs)
        trainer = training.Trainer(agent, env, eval_every=0, progress=False, **options)
        trainer.run((idle + 2) * request.rollout_length * env.num_envs)
        return trainer

    def _shared_run(self) -> _Run:
        run = vars(type(self)).get("_run")
        if run is None:
            trainer = self._begin(self._probes())
            run = _Run(trainer.agent, _snapshot(trainer.agent))
            trainer.run(self.steps)
            type(self)._run = run
        return run

    def _play(self, name: str, length: int = 1) -> _Episode:
        agent, env = self.agent, self._probes(2)
        task, state, values = probes.both_cues(name), agent.initial_state(2), []
        for _ in range(length):
            observation = env.observe(task)
            if self.has_values:
                values.append(agent.value(observation, state))
            action, state = agent.serve(observation, state, 0, greedy=True)
            task = env.transition(task, action, 0)[0]
        return _Episode(*probes.split_action(self.actions, action), np.array(values))

    def _assert_values(self, name: str, expected: Any) -> None:
        rows = slice(None, None, self._value_period)
        values = self._play(name, len(expected)).values[rows]
        slack = self.tolerance * (1 + np.max(expected))
        message = "rows are steps, and columns are cues"
        self.assertAllClose(values, np.array(expected)[rows], atol=slack, msg=message)

    def _assert_right_actions(self, name: str, length: int = 1) -> None:
        choice, level, _ = self._play(name, length)
        if choice is not None:
            self.assertAllEqual(choice, [1, 2])
        if level is not None:
            self.assertAllClose(level, [-0.5, 0.5], atol=0.15)

    def check_constant_reward(self) -> None:
        """The critic learns, and nothing is bootstrapped past a termination."""
        self._assert_values("constant_reward", [[1, 1]])

    def check_reward_by_observation(self) -> None:
        """The critic reads the observation that the reward belongs to."""
        self._assert_values("reward_by_observation", [[-1, 1]])

    def check_discounting(self) -> None:
        """A reward of 4 on the third step is discounted once for each step before."""
        expected = [[4 * self.discount**n] * 2 for n in (2, 1, 0)]
        self._assert_values("discounting", expected)

    def check_time_limit(self) -> None:
        """A truncated episode bootstraps from its own last observation."""
        self._assert_values("time_limit", [[0, 1 / (1 - self.discount)]])

    def check_best_action(self) -> None:
        """The greedy action is the one that pays most, given the cue."""
        self._assert_right_actions("best_action")

    def check_delayed_reward(self) -> None:
        """The best action is found if it pays late and others pay a little now."""
        self._assert_right_actions("delayed_reward")

    def check_mixed_actions(self) -> None:
        """The best action is found if a level pays only with the right choice."""
        self._assert_right_actions("mixed_actions")

    def check_recall(self) -> None:
        """The third action follows a cue that only the first observation showed."""
        self._assert_right_actions("recall", 3)

    def check_masks(self) -> None:
        """The best allowed choice is learned, and a forbidden one is never made."""
        self.assertAllEqual(self._play("masks").choice, [0, 0])
        # Forbid the very choice that the agent has learned to make.
        env = self._probes(256)
        observation = env.reset(0)[1]
        state = self.agent.initial_state(env.num_envs)
        favourite = self.agent.serve(observation, state, 0, greedy=True)[0]
        favourite = probes.split_action(self.actions, favourite)[0]
        allowed = tf.not_equal(favourite[:, None], tf.range(probes.CHOICES))
        observation |= probes.mask_entry(self.actions, allowed)
        for method in (self.agent.act, self.agent.serve):
            for greedy in (False, True):
                action = method(observation, state, 1, greedy)[0]
                choice = probes.split_action(self.actions, action)[0]
                self.assertEqual(np.sum(choice == favourite), 0, f"greedy={greedy}")

    def check_privileged(self) -> None:
        """The agent refuses `privileged`, or no action depends on it and values do."""
        env = _PrivilegedProbes(4, self.actions)
        try:
            agent: Any = self._new_agent(env)
        except utils.SestetError as error:
            self.assertIn(repr(privileged.KEY), str(error))
            return
        if not agent.has_privileged:  # It was told to show the key to its policy.
            return
        seen, secret = env.reset(0)[1], tf.constant([[3.0], [-2.0], [1.0], [5.0]])

        def play(method: Any, observation: Nest, state: Nest) -> tuple[Nest, Nest]:
            """Two steps, so that a leak through the policy state would show."""
            for seed in (1, 2):
                *acted, state = method(observation, state, seed, False)
            return (acted, privileged.without_memory(state)), state

        first, other = agent.initial_state(4), seen | {privileged.KEY: secret}
        expected, state = play(agent.act, seen, first)
        with tf.GradientTape() as tape:
            tape.watch(secret)
            got = play(agent.act, other, first)[0]
        self._assert_same(expected, got, "act", tolerance=0)
        floats = [x for x in tf.nest.flatten(got) if x.dtype.is_floating]
        if floats:
            self.assertIsNone(tape.gradient(floats, secret), "Actions have a gradient.")
        blind = privileged.without(seen), agent.initial_policy_state(4)
        served = (play(agent.serve, *x)[0] for x in (blind, (other, first)))
        self._assert_same(next(served), next(served), "serve", tolerance=0)
        if self.has_values:
            values = (np.asarray(agent.value(x, state)) for x in (seen, other))
            self.assertNotAllEqual(*values, "The critic ignores `privileged`.")

    def check_signals(self) -> None:
        """A signal that the agent has not asked for changes nothing that it learns."""
        env = self._probes(4)
        agent, twin = self._new_agent(env), self._new_agent(env)
        batch, state = rollouts.collect(agent, env)
        agent.update(batch._replace(signals={"heat": batch.reward + 7}), state, 0)
        twin.update(batch, state, 0)
        self._assert_same(_snapshot(twin), _snapshot(agent), "variables")

    def check_demonstrations(self) -> None:
        """Any loss that the agent offers for demonstrations changes its update."""
        env = self._probes(4)
        agent, twin = self._new_agent(env), self._new_agent(env)
        if (imitation := agent.expect_demonstrations()) is None:
            return
        twin.expect_demonstrations()
        data = rollouts.collect(agent, env)
        with imitation.of(lambda _: data):
            agent.update(*data, 0)
        twin.update(*data, 0)
        pairs = zip(agent.trainable_variables, twin.trainable_variables, strict=True)
        differ = any(np.any(a != b) for a, b in pairs)
        self.assertTrue(differ, f"The {imitation.name} joins no step of the update.")

    def check_eager_equals_compiled(self) -> None:
        """The first updates give the same variables op by op as under XLA."""
        eager = self._begin(self._probes(), eager=True).agent
        self._assert_learned_alike(self._shared_run().early, eager, self._probes())

    def check_host_equals_graph(self) -> None:
        """The first updates give the same variables through Gymnasium's API."""
        env = Walk(self.num_envs, self.actions)
        if self._new_agent(env).data_request.needs_simulator:
            self.skipTest("An agent that plans needs an environment in the graph.")
        expected = _snapshot(self._begin(env, eager=True).agent)
        with envs.load(lambda: envs.to_gymnasium(env), env.num_envs) as host:
            agent = self._begin(host, eager=True).agent
        self._assert_learned_alike(expected, agent, env)

    def _assert_learned_alike(
        self, expected: dict[str, np.ndarray], agent: Agent, env: envs.Environment
    ) -> None:
        untrained = self._new_agent(env).trainable_variables
        pairs = zip(untrained, agent.trainable_variables, strict=True)
        self.assertTrue(any(np.any(a != b) for a, b in pairs), "No weight has moved.")
        self._assert_same(expected, _snapshot(agent), "variables", _WEIGHT_TOLERANCE)

    def check_no_retracing(self) -> None:
        """`act` and `update` are traced once in a `tf.function` with AutoGraph."""
        env = self._probes(4)
        agent, twin = self._new_agent(env), self._new_agent(env)
        act, update = tf.function(agent.act), tf.function(agent.update)
        plans = agent.data_request.needs_simulator
        batch, first = rollouts.collect(agent, env, act=None if plans else act)
        later = act(nests.index(batch.observation, 0), first, tf.constant([0, 0]))[2]
        seed, other_seed = utils.split_seed(0)
        update(batch, first, seed)
        twin.update(batch, first, seed)
        self._assert_learned_alike(_snapshot(twin), agent, env)
        update(batch, later, other_seed)
        self.assertEqual(act.experimental_get_tracing_count(), 1, "traces of act")
        self.assertEqual(update.experimental_get_tracing_count(), 1, "traces of update")

    def check_checkpoint_round_trip(self) -> None:
        """A new agent, restored, acts and goes on learning as the saved one does."""
        env, path = self._probes(4), os.path.join(self.get_temp_dir(), "agent")
        saved, restored = self._new_agent(env), self._new_agent(env)
        data = rollouts.collect(saved, env)
        saved.update(*data, 0)
        tf.train.Checkpoint(agent=saved).write(path)
        tf.train.Checkpoint(agent=restored).read(path).assert_consumed()
        observation, state = nests.index(data[0].observation, 0), data[1]
        self._assert_same(
            saved.act(observation, state, 1), restored.act(observation, state, 1), "act"
        )
        for agent in (saved, restored):
            agent.update(*data, 1)
        self._assert_same(_snapshot(saved), _snapshot(restored), "variables")

    def check_export(self) -> None:
        """The loaded export gives the agent's actions and states, at any batch size."""
        agent, before = self.agent, _snapshot(self.agent)
        path = os.path.join(self.get_temp_dir(), "policy")
        training.export(agent, path, last=True)
        policy = tf.saved_model.load(path)
        for size in (1, 5, 64):
            state = agent.initial_state(size)
            self._assert_same(state, policy.initial_state(size), "initial_state")
            for seed in utils.split_seed(size):
                observation = self._probes(size).reset(seed)[1]
                expected = agent.serve(observation, state, seed, greedy=False)
                got = policy.sample(observation, state, seed)
                self._assert_same(expected, got, "sample")
                action, _, after = agent.act(observation, state, seed, greedy=True)
                got = policy.step(observation, state)
                self._assert_same((action, after), got, "step")
                state = expected[1]
        self._assert_same(before, _snapshot(agent), "variables", tolerance=0)


def _snapshot(agent: Agent) -> dict[str, np.ndarray]:
    return {f"{i:03} {v.name}": v.numpy() for i, v in enumerate(agent.variables)}
