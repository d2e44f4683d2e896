"""The losses and targets of quantile critics."""

import numpy as np
import tensorflow as tf

from sestet import agents, blocks, ops, utils
from tests.agents import support
from tests.agents.support import Constant, batch_for, make, update

COLD = agents.EntropySettings(initial_temperature=1e-5, learning_rate=0)


def set_quantiles(agent, own, target=None):
    """Gives each critic constant outputs, and its target the same or others."""
    for values, renew in ((own if target is None else target, True), (own, False)):
        biases = [v for v in agent.critics.trainable_variables if v.shape.rank == 1]
        for bias, row in zip(biases, values, strict=True):
            bias.assign(np.ravel(row))
        if renew:
            agent.target = blocks.Target(trunk=agent.trunk, critics=agent.critics)


def loss_of(quantiles, targets):
    levels = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
    errors = np.subtract.outer(targets, quantiles)
    return np.mean(errors * (levels - (errors < 0)))


class OpsTest(support.AgentsCase):
    def test_the_loss_is_the_pinball_loss_summed_over_quantiles(self):
        loss = ops.quantile_regression_loss([0.0, 3.0], [0.25, 0.75], [1.0, 2.0])
        self.assertAllClose(loss, 0.25 * 1.5 + 0.25 * 1.5)

    def test_truncation_drops_the_highest_of_the_pool_not_of_each_critic(self):
        pool = [[[3.0, 1.0, 2.0]], [[9.0, 7.0, 8.0]]]
        self.assertAllEqual(ops.truncated_quantiles(pool, 1), [[1, 2, 3, 7]])
        with self.assertRaisesRegex(utils.SestetError, "dropped"):
            ops.truncated_quantiles(pool, 3)


class QRDQNTest(support.AgentsCase):
    def test_the_target_is_of_the_allowed_action_with_the_best_mean(self):
        spec = {"action_mask": utils.Spec([3], tf.bool)}
        own = [[0.0, 9.0], [5.0, 6.0], [20.0, 20.0]]
        target = [[10.0, 12.0], [1.0, 3.0], [30.0, 30.0]]
        for double, after in ((True, [1, 3]), (False, [10, 12])):
            agent = make(
                agents.QRDQN,
                observation_spec=spec,
                critic=Constant(),
                **{"num_quantiles": 2, "huber_param": 0.0, "discount": 0.5},
                **{"dueling": False, "double": double, "n_step": 1},
            )
            set_quantiles(agent, [own], [target])
            seen, no = {"action_mask": [[[True, True, False]]]}, [[False]]
            self.assertEqual(
                agent.act({"action_mask": seen["action_mask"][0]}, {}, 0, True)[0], 1
            )
            batch = utils.Transition(seen, [[0]], [[1.0]], no, no, seen)
            batch = utils.Transition(
                *(tf.constant(x) if isinstance(x, list) else x for x in batch)
            )
            loss = agent.update(batch, {}, 0).metrics["loss"]
            self.assertAllClose(loss, loss_of(own[0], 1 + 0.5 * np.array(after)))


class TQCTest(support.AgentsCase):
    def make(self, **settings):
        settings |= {"critic": Constant(), "huber_param": 0.0, "entropy": COLD}
        return make(agents.TQC, support.LEVELS, discount=0.5, **settings)

    def test_the_target_is_truncated_and_the_value_is_not(self):
        agent = self.make(num_quantiles=3, dropped_quantiles=1)
        quantiles = np.array([[1.0, 2.0, 3.0], [7.0, 8.0, 9.0]])
        set_quantiles(agent, quantiles)
        self.assertAllClose(agent.value(tf.zeros([1, 2]), {}), [5])
        loss = update(agent, batch_for(agent, reward=1))["critic_loss"]
        targets = 1 + 0.5 * np.array([1, 2, 3, 7])
        self.assertAllClose(
            loss, sum(loss_of(x, targets) for x in quantiles), atol=1e-3
        )

    def test_dropping_all_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "below num_quantiles, 2"):
            self.make(num_quantiles=2)
