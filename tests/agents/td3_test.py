"""TD3's target, its delay and its noise."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, blocks, utils
from tests.agents import support
from tests.agents.support import Constant, arrays, batch_for, make, moved, update

LEVEL = utils.Spec([1], tf.float32, 0, 10)


class ActionOnly(snt.Module):
    def __call__(self, inputs):
        return inputs[:, -1:]


def linear_critics(slopes, **settings):
    """Q_i = slopes[i] * action, for actions in [-1, 1]; the actor's action is 0."""
    agent = make(agents.TD3, LEVEL, actor=Constant(), critic=ActionOnly(), **settings)
    kernels = [v for v in agent.critics.trainable_variables if v.shape.rank == 2]
    for kernel, slope in zip(kernels, slopes, strict=True):
        kernel.assign([[slope]])
    agent.target = blocks.Target(
        trunk=agent.trunk,
        value_trunk=agent.value_trunk,
        policy=agent.policy,
        critics=agent.critics,
    )
    return agent


class TD3Test(support.AgentsCase):
    def test_the_target_is_the_lower_critic_under_clipped_noise(self):
        agent = linear_critics([1.0, -1.0], discount=0.5)
        action = np.full([1, 4000, 1], 5, np.float32)
        batch = batch_for(agent, 1, 4000, action=action, reward=3)
        # Both Q are 0, and the target is 3 - 0.5 * |noise|.
        sizes = 2 * (3 - agent.update(batch, {}, 0).priorities.numpy())
        self.assertNear(sizes.min(), 0, 1e-3)
        self.assertNear(np.median(sizes), 0.2 * 0.6745, 0.01)
        self.assertNear(sizes.max(), 0.5, 1e-5)

    def test_actor_and_targets_move_at_every_second_update(self):
        agent = make(agents.TD3, support.LEVELS)
        groups = {
            "critics": agent.critics.trainable_variables,
            "actor": [
                *agent.policy.trainable_variables,
                *agent.actor_learner.variables,
            ],
            "targets": agent.target.critics.variables,
        }
        for expected in (["critics"], list(groups)) * 2:
            before = {name: arrays(x) for name, x in groups.items()}
            update(agent, batch_for(agent))
            changed = [k for k, x in groups.items() if any(moved(before[k], x))]
            self.assertEqual(changed, expected)
        self.assertEqual(agent.actor_learner.count, 2)

    def test_the_actor_climbs_the_critic(self):
        agent = linear_critics([-1.0, -2.0], actor_period=1, learning_rate=0.1)
        update(agent, batch_for(agent))
        action = agent.act(tf.zeros([1, 2]), {}, 0, greedy=True)[0]
        self.assertAllClose(action, [[5 + 5 * np.tanh(-0.1)]], atol=1e-4)

    def test_cloning_is_weighed_against_the_value_over_its_size(self):
        sgd = snt.optimizers.SGD(0.1)
        agent = linear_critics(
            [1.0, 1.0], actor_period=1, optimizer=sgd, cloning_weight=0.4
        )
        support.set_biases(agent.critics, [2.0])
        # The logged action is 0.5 in [-1, 1], and the critics already have its value.
        action = np.full([1, 6, 1], 7.5, np.float32)
        update(agent, batch_for(agent, 1, action=action, reward=2.5, terminated=True))
        mean = 0.1 * (1 / 2 + 0.4 * 2 * 0.5)
        action = agent.act(tf.zeros([1, 2]), {}, 0, greedy=True)[0]
        self.assertAllClose(action, [[5 + 5 * np.tanh(mean)]], atol=1e-4)

    def test_exploration_is_uniform_at_first_and_then_near_the_actor(self):
        agent = linear_critics([1.0, 1.0])
        for steps, deviation in ((0, 10 / np.sqrt(12)), (1, 0.1 * 5)):
            agent.steps.assign(steps)
            actions = agent.act(tf.zeros([4000, 2]), {}, 0)[0]
            self.assertNear(np.mean(actions), 5, 0.15)
            self.assertAllClose(np.std(actions), deviation, rtol=0.05)
