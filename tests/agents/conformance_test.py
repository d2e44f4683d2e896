"""Every agent learns alike eagerly, under XLA and after a checkpoint, and improves.

`benchmarks/learning/probes_test.py` trains each of them on the probes, which is slow.
The suite does so for DQN here, and for A2C in `on_policy_test.py`.
"""

import os

import numpy as np
import tensorflow as tf

from benchmarks.learning import probes_test
from sestet import agents
from sestet.testing import probes
from sestet.testing.rollouts import collect
from sestet.testing.walk import Walk
from sestet.utils import nests
from tests.agents import support

# A core doubles the time to compile. These cover each way to unroll one, and
# `own_networks_test.py` trains a core in every agent, eagerly.
RECURRENT = (agents.PPO, agents.PQN, agents.SAC)
# BC reads no reward. The others have tests of their own for what they learn.
NOT_BY_TRIAL = (agents.BC, agents.AlphaZero, agents.HIDIO, *support.BANDITS)


class ListTest(support.AgentsCase):
    def test_every_public_agent_is_trained_on_the_probes(self):
        listed = [case.agent_class for case in probes_test.Listed.__subclasses__()]
        self.assertCountEqual(support.ALL, listed)

    def test_each_has_one_short_line_of_base_classes(self):
        """At most `NetworkAgent`, a family's base, and the algorithm that it varies."""
        for agent in support.ALL:
            line = agent.__mro__[: agent.__mro__.index(agents.Agent)]
            self.assertLessEqual(len(line), 4, line)
            self.assertEqual({len(x.__bases__) for x in line}, {1}, line)


def kind_of_actions(agent_class):
    if agent_class in support.DISCRETE_ONLY:
        return "discrete"
    return "continuous" if agent_class in support.CONTINUOUS_ONLY else "mixed"


def new_agent(agent_class, env):
    """One with its default networks, whose every update trains all of them."""
    settings = support.known(
        agent_class,
        learning_rate=agents.LinearSchedule(1e-2, 2e-2, 100),
        rollout_length=3,
        burn_in=int(agent_class in RECURRENT),
        sequence_length=2,
        n_step=1 if agent_class is agents.SARSA else 2,
        actor_period=2,
        recurrent=agent_class in RECURRENT,
        conservative_weight=0.1,
        target_rate=0.2,
        num_simulations=2,
        rows_per_step=24,
    )
    if agent_class is agents.A2C:  # Noise that is held in the policy's state.
        settings["distribution"] = "state_dependent"
    return support.make(agent_class, env.action_spec, env.observation_spec, **settings)


def learn_and_act(agent, batch, state, seed):
    """Updates, then acts on each row's observation as on an episode's first."""
    agent.update(batch, state, seed)
    rows, width = batch.reward.shape
    fresh = agent.initial_state(rows * width)
    acted = agent.act(nests.merge_time(batch.observation), fresh, seed)
    return nests.split_time(acted, rows, width)


class ModesTest(support.AgentsCase):
    def assert_alike(self, expected, got):
        self.assertAllClose(*map(tf.nest.flatten, (expected, got)), 1e-3, 1e-3)

    @support.each(support.ALL)
    def test_eager_compiled_and_restored_agents_learn_alike(self, agent_class):
        """With masks and ends of episodes. The checks share one compiled function."""
        actions = kind_of_actions(agent_class)
        env = Walk(16, actions)
        eager, compiled, restored = (new_agent(agent_class, env) for _ in range(3))
        batch, state = collect(eager, env)
        # Rounding would decide between equal advantages, of which V-MPO keeps half.
        noise = np.random.normal(0, 0.1, batch.reward.shape)
        batch = batch._replace(reward=batch.reward + noise)
        xla = tf.function(
            lambda *x: learn_and_act(compiled, *x), jit_compile=True, autograph=False
        )

        def compare(agent, seed):
            inputs = batch, state, tf.constant([0, seed])
            expected, got = learn_and_act(agent, *inputs), xla(*inputs)
            self.assert_alike(*(support.arrays(x.variables) for x in (agent, compiled)))
            self.assert_alike(expected, got)

        before = support.arrays(eager.variables)
        compare(eager, 0)
        self.assertIn(True, support.moved(before, eager.variables))

        path = os.path.join(self.get_temp_dir(), "agent")
        tf.train.Checkpoint(agent=eager).write(path)
        tf.train.Checkpoint(agent=restored).read(path).assert_consumed()
        saved = support.arrays(eager.variables)
        self.assertNotIn(True, support.moved(saved, restored.variables))
        compare(restored, 1)

        if agent_class not in NOT_BY_TRIAL:
            self.assert_finds_the_best_action(compiled, xla, batch, state, actions)
        self.assertEqual(xla.experimental_get_tracing_count(), 1)

    def assert_finds_the_best_action(self, agent, step, batch, state, actions):
        """In episodes of one step that pay for the choice 1, and for a low level.

        The walk paid for the choice 2 and a high level, so the agent must change.
        """
        ended = tf.ones_like(batch.terminated)
        batch = batch._replace(terminated=ended, truncated=~ended)
        for i in range(100 * getattr(agent, "actor_period", 1)):
            rows = tf.nest.map_structure(
                lambda x: x.numpy().reshape(-1, *x.shape[2:]), batch.action
            )
            choice, level = probes.split_action(actions, rows)
            reward = (0 if choice is None else choice == 1) - (
                0 if level is None else level
            )
            reward = tf.constant(np.reshape(reward, ended.shape), tf.float32)
            acted = step(batch._replace(reward=reward), state, tf.constant([1, i]))
            batch = batch._replace(action=acted[0], extras=acted[1])
        greedy = agent.serve(nests.index(batch.observation, 0), state, 0)[0]
        choice, level = probes.split_action(actions, greedy)
        if choice is not None:
            self.assertAllEqual(choice, tf.ones_like(choice))
        if level is not None:
            self.assertAllLess(level, -0.3)


class RecurrentReplayTest(probes_test.DQNTest):
    """The probes, through a trainer, a replay buffer and a recurrent core."""

    # `ModesTest`, `copied_test.py` and the tests of exports make these checks.
    check_checkpoint_round_trip = check_no_retracing = check_export = None
