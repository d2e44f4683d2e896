"""The losses of BC, IQL and CQL, on networks whose outputs are known."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, utils
from tests.agents import support
from tests.agents.support import Constant, batch_for, make, set_biases, update

LEVEL = utils.Spec((1,), tf.float32, -1, 1)
CHANCES, VALUES = np.float32([0.5, 0.3, 0.2]), np.float32([5, 1, 0])
LOGGED = np.int32([0, 1, 2, 2])
PLAIN = {"critic": Constant(), "discount": 0.5, "normalize_rewards": False}


def logs(agent):
    return batch_for(agent, 1, 4, action=LOGGED[None], reward=1)


def bias_of(module, size):
    (bias,) = [v for v in module.trainable_variables if v.shape == [size]]
    return bias


class BCTest(support.AgentsCase):
    def test_the_policy_moves_toward_the_logged_shares(self):
        sgd = snt.optimizers.SGD(1.0)
        agent = make(agents.BC, support.CHOICE, actor=Constant(), optimizer=sgd)
        set_biases(agent, np.log(CHANCES))
        loss = update(agent, logs(agent))["loss"]
        self.assertAllClose(loss, -np.log(CHANCES)[LOGGED].mean())
        step = np.bincount(LOGGED) / 4 - CHANCES
        self.assertAllClose(bias_of(agent, 3), np.log(CHANCES) + step)

    def test_a_squashed_policy_moves_toward_actions_on_its_bounds(self):
        agent = make(
            agents.BC,
            support.LEVELS,
            actor=Constant(),
            distribution="squashed_normal",
            learning_rate=0.1,
        )
        update(agent, batch_for(agent, 1, 1, action=np.float32([[[1, -1]]])))
        greedy = agent.serve(tf.zeros([1, 2]), {}, 0)[0]
        self.assertAllClose(greedy, np.tanh([[0.1, -0.1]]), atol=1e-4)


class IQLTest(support.AgentsCase):
    def test_it_values_an_expectile_and_clones_by_advantage(self):
        agent = make(
            agents.IQL,
            support.CHOICE,
            actor=Constant(),
            inverse_temperature=2,
            optimizer=snt.optimizers.SGD(1.0),
            **PLAIN,
        )
        set_biases(agent, VALUES)
        set_biases(agent.policy, np.log(CHANCES))
        set_biases(agent.baseline, [0.5])
        metrics, errors = agent.update(logs(agent), {}, 0)

        self.assertAllClose(errors, np.abs(1 + 0.5 * 0.5 - VALUES[LOGGED]))
        advantages = VALUES[LOGGED] - 0.5
        sides = np.where(advantages > 0, 0.7, 0.3)
        self.assertAllClose(metrics["value_loss"], np.mean(sides * advantages**2))
        step = 2 * np.mean(sides * advantages)
        self.assertAllClose(agent.value(tf.zeros([1, 2]), {}), [0.5 + step])
        weights = np.minimum(np.exp(2 * advantages), 100)
        cloning = -np.mean(weights * np.log(CHANCES)[LOGGED])
        self.assertAllClose(metrics["actor_loss"], cloning, rtol=1e-5)
        effective = weights.sum() ** 2 / np.square(weights).sum()
        self.assertAllClose(metrics["effective_sample_fraction"], effective / 4)

    def test_equal_weights_are_a_whole_sample_however_small_they_are(self):
        agent = make(agents.IQL, support.CHOICE, actor=Constant(), **PLAIN)
        set_biases(agent.baseline, [1000.0])
        metrics = update(agent, batch_for(agent, 1, 4, action=0 * LOGGED[None]))
        self.assertAllClose(metrics["effective_sample_fraction"], 1)

    def test_the_weights_do_not_depend_on_the_units_of_the_rewards(self):
        found = []
        for unit in (1e-3, 1e3):
            agent = make(agents.IQL, support.CHOICE, learning_rate=0.1, target_rate=1)
            rewards = unit * VALUES[LOGGED][None]
            batch = batch_for(agent, 1, 4, action=LOGGED[None], reward=rewards)
            update(agent, batch)
            found.append(update(agent, batch)["effective_sample_fraction"])
        self.assertLess(found[0], 0.99)
        self.assertAllClose(*found, rtol=1e-4)


class CQLTest(support.AgentsCase):
    def test_it_lowers_the_values_that_the_logs_do_not_support(self):
        found = []
        for weight in (0.0, 0.25):
            agent = make(
                agents.CQL,
                support.CHOICE,
                conservative_weight=weight,
                optimizer=snt.optimizers.SGD(1.0),
                **PLAIN,
            )
            set_biases(agent, [VALUES.mean(), *VALUES])  # The critics are duelling.
            metrics, errors = agent.update(logs(agent), {}, 0)
            found.append(agent.action_values(tf.zeros([1, 2]), {})[0])

        self.assertAllClose(errors, np.abs(1 + 0.5 * 5 - VALUES[LOGGED]))
        total = np.exp(VALUES).sum()
        penalty = np.log(total) - VALUES[LOGGED].mean()
        self.assertAllClose(metrics["conservative_loss"], 2 * penalty)  # Two critics.
        pull = np.bincount(LOGGED) / 4 - np.exp(VALUES) / total
        self.assertAllClose(found[1] - found[0], 0.25 * pull, atol=1e-5)

    def test_its_continuous_penalty_integrates_over_the_actions(self):
        class Slope(snt.Module):
            def __call__(self, inputs):
                return inputs[:, -1:]

        settings = PLAIN | {"critic": Slope(), "num_critics": 1, "num_samples": 100}
        agent = make(agents.CQL, LEVEL, actor=Constant(), **settings)
        (kernel,) = [v for v in agent.critics.trainable_variables if v.shape.rank == 2]
        kernel.assign([[2.0]])  # Q = 2a, and the integral of exp(Q) is sinh(2).
        batch = batch_for(agent, 1, 100, action=np.full([1, 100, 1], -0.5, np.float32))
        penalty = update(agent, batch)["conservative_loss"]
        self.assertNear(penalty, np.log(np.sinh(2)) + 1, 0.05)
