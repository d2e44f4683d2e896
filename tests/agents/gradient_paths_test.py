"""Which weights each loss of an off-policy agent moves, and by how much."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, networks, utils
from sestet.utils import nests
from tests.agents import support
from tests.agents.support import (
    Constant,
    arrays,
    batch_for,
    each,
    make,
    set_biases,
    update,
)


def descent():
    """Settings under which a weight changes by exactly minus its gradient."""
    return {"optimizer": snt.optimizers.SGD(1.0), "max_gradient_norm": None}


def largest_change(before, variables):
    return max(
        np.abs(a - b).max() for a, b in zip(before, arrays(variables), strict=True)
    )


class Slopes(snt.Module):
    """A critic's hidden layer: the action times (3, -0.5)."""

    def __call__(self, inputs):
        return inputs[:, -2:] * [3.0, -0.5]


class GradientPathsTest(support.AgentsCase):
    @each(support.Q_ACTOR_CRITICS)
    def test_the_actor_loss_moves_neither_encoder_nor_critic(self, agent_class):
        changes = []
        for error in (0.0, 1.0):
            encoder, actor = networks.MLP([8]), networks.MLP([8])
            agent = make(
                agent_class,
                encoder=encoder,
                actor=actor,
                num_critics=1,
                n_step=1,
                **descent(),
            )
            batch = batch_for(agent, 1, 8, terminated=True)
            greedy = agent.act(batch.observation[0], {}, 0, greedy=True)[0]
            batch = batch._replace(
                action=nests.index(greedy, None),
                reward=support.values_of(agent, batch.observation) + error,
            )
            parts = [
                x.trainable_variables for x in (encoder, agent.critics, agent.policy)
            ]
            before = [arrays(part) for part in parts]
            update(agent, batch)
            changes.append(list(map(largest_change, before, parts)))
        self.assertAllLess(changes[0][:2], 1e-6)
        self.assertAllGreater(changes[1][:2], 1e-2)
        self.assertGreater(changes[0][2], 1e-3)
        self.assertNear(changes[0][2], changes[1][2], 1e-7)  # Nor the reverse.

    @each(support.OFF_POLICY)
    def test_targets_move_only_by_following(self, agent_class):
        agent = make(
            agent_class,
            encoder=networks.MLP([4]),
            target_rate=0.25,
            target_period=2,
            learning_rate=0.1,
        )
        sources, targets = agent.target._sources, agent.target._copies
        self.assertNotIn(True, [variable.trainable for variable in targets])
        batch, start = batch_for(agent), arrays(targets)
        update(agent, batch)
        self.assertAllClose(arrays(targets), start, rtol=0, atol=0)
        self.assertGreater(largest_change(start, sources), 0.05)
        update(agent, batch)
        expected = [
            0.75 * a + 0.25 * b for a, b in zip(start, arrays(sources), strict=True)
        ]
        self.assertAllClose(arrays(targets), expected)

    def test_dqn_sends_no_gradient_through_the_next_value(self):
        for double, bootstrap in ((True, 1.0), (False, 1.4)):
            agent = make(
                agents.DQN,
                critic=Constant(),
                dueling=False,
                double=double,
                discount=0.5,
                **descent(),
            )
            set_biases(agent, [1.0, 1.4, 0.0])
            (bias,) = [v for v in agent.trainable_variables if v.shape == [3]]
            bias.assign([3.0, 2.0, 0.0])  # The target network keeps the other values.
            update(agent, batch_for(agent, 1, 1, reward=0.1, action=np.int32([[2]])))
            self.assertAllClose(bias, [3.0, 2.0, 0.1 + 0.5 * bootstrap])

    @each([agents.SAC, agents.SARSA])
    def test_critics_learn_toward_the_lower_target_critic(self, agent_class):
        entropy = agents.EntropySettings(initial_temperature=1e-5)
        agent = make(
            agent_class,
            support.LEVELS,
            critic=Constant(),
            entropy=entropy,
            discount=0.5,
        )
        targets = agent.target.critics
        for critic, value in zip(targets._heads, (6.0, 2.0), strict=True):
            set_biases(critic, [value])
        errors = agent.update(batch_for(agent, 1, 2, reward=1), {}, 0).priorities
        self.assertAllClose(errors, [2.0, 2.0], atol=1e-4)

    def test_sarsa_follows_the_clipped_slope_of_the_lower_critic(self):
        for clipping, expected in ((None, [3.0, -0.5]), (1.0, [1.0, -0.5])):
            agent = make(
                agents.SARSA,
                actor=Constant(),
                critic=Slopes(),
                deterministic=True,
                dqda_clipping=clipping,
                **descent(),
            )
            for critic, slope, offset in zip(
                agent.critics._heads, (-1.0, 1.0), (9.0, 0.0), strict=True
            ):
                bias, weights = critic.trainable_variables
                weights.assign(tf.fill([2, 1], slope))
                bias.assign([offset])
            update(agent, batch_for(agent))
            greedy = agent.act(
                tf.zeros([1, 2]), agent.initial_state(1), 0, greedy=True
            )[0]
            self.assertAllClose(greedy[0], np.tanh(expected))

    def test_a_deterministic_mean_on_the_flat_of_the_tanh_is_drawn_back(self):
        space = utils.Spec((3,), tf.float32, [-1, -1, -np.inf], [1, 1, np.inf])
        agent = make(
            agents.SARSA,
            space,
            actor=Constant(),
            critic=Constant(),
            deterministic=True,
            **descent(),
        )
        set_biases(agent, [-12.5, 2.0, 12.5, 0.0, 0.0, 0.0])
        update(agent, batch_for(agent))
        (bias,) = [v for v in agent.trainable_variables if v.shape == [6]]
        self.assertAllClose(bias[:3], [-11.5, 2.0, 12.5])

    def test_mpo_draws_back_a_mean_that_is_outside_the_bounds(self):
        space = utils.Spec((3,), tf.float32, [-1, -1, -np.inf], [1, 1, np.inf])
        agent = make(
            agents.MPO, space, actor=Constant(), critic=Constant(), **descent()
        )
        set_biases(agent, [-1.25, 0.9, 12.5, 0.0, 0.0, 0.0])
        update(agent, batch_for(agent, 3, 1000))
        (bias,) = [v for v in agent.trainable_variables if v.shape == [6]]
        self.assertAllClose(bias[:3], [-0.75, 0.9, 12.5], atol=0.03)
