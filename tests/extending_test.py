"""The small changes that docs/extending.md makes to agents do what it says."""

import contextlib

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import blocks, envs, networks
from sestet.testing.rollouts import collect
from sestet.utils import nests
from tests import pages
from tests.agents.support import arrays, update
from tests.training import fakes


def largest_step(before, module):
    pairs = zip(before, arrays(module.trainable_variables), strict=True)
    return max(np.abs(new - old).max() for old, new in pairs)


class ExtendingTest(fakes.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        with contextlib.chdir(cls.shared):
            cls.page = pages.run_page(pages.EXTENDING)
        cls.env = envs.load("Pendulum-v1", 16)

    def test_the_tables_list_every_block(self):
        page = (pages.ROOT / "docs" / "blocks.md").read_text()
        for name in blocks.__all__:
            self.assertRegex(page, rf"\n\|[^|]*`{name}\b")

    def test_the_auxiliary_loss_adds_its_gradient_to_the_predictor_and_encoder(self):
        rate, cost = 0.01, 0.5
        plain, agent = (
            self.page["PredictingPPO"](
                *self.page["specs"],
                prediction_cost=x,
                encoder=networks.MLP([4], tf.identity),
                optimizer=snt.optimizers.SGD(rate),
                max_gradient_norm=None,
                normalize_rewards=False,
                epochs=1,
            )
            for x in (0.0, cost)
        )
        batch = collect(agent, self.env, 2)[0]
        features = agent.trunk(nests.merge_time(batch.observation), {})[0].numpy()
        bias, weights = arrays(agent.predictor.trainable_variables)
        errors = (features @ weights + bias)[:, 0] - np.ravel(batch.reward)

        without, metrics = update(plain, batch), update(agent, batch)
        self.assertAllClose(metrics["reward_error"], np.mean(errors**2), rtol=1e-5)
        added = metrics["loss"] - without["loss"]
        self.assertAllClose(added, cost * np.mean(errors**2), rtol=1e-4)
        step = -rate * cost * 2 * errors.mean()
        self.assertAllClose(agent.predictor.trainable_variables[0], bias + step)
        biases = [x.encoder.trainable_variables[0] for x in (agent, plain)]
        self.assertAllClose(biases[0] - biases[1], step * weights[:, 0])

    def test_the_users_distribution_acts_and_is_learned_through(self):
        agent, loc, scale = self.page["laplacian"], 0.25, 0.1
        linear = agent.distribution.linear
        linear.w.assign(tf.zeros_like(linear.w))
        linear.b.assign([loc, np.log(scale)])
        observation = tf.zeros([20_000, 3])
        # The bounds are -2 and 2. A normal's mean distance is 0.8 of its deviation.
        self.assertAllClose(agent.act(observation[:1], {}, 0, True)[0], [[2 * loc]])
        distance = np.abs(agent.act(observation, {}, 0)[0] / 2 - loc)
        self.assertAllClose(distance.mean(), scale, rtol=0.03)
        self.assertAllClose(np.mean(distance > 2 * scale), np.exp(-2), atol=0.01)

        agent.epochs, before = 1, arrays(linear.trainable_variables)
        metrics = update(agent, collect(agent, self.env, 2)[0])
        self.assertAllClose(metrics["entropy"], 1 + np.log(2 * scale))
        self.assertAllClose([metrics["ratio"], metrics["kl"]], [1, 0])
        self.assertAllClose(largest_step(before, linear), 5e-4, rtol=0.01)

    def test_actor_and_critics_move_at_their_own_rates(self):
        agent = self.page["two_rates"]
        parts = agent.policy, agent.critics
        before = [arrays(x.trainable_variables) for x in parts]
        update(agent, collect(agent, self.env)[0])
        # Adam's first step is as long as its rate.
        steps = list(map(largest_step, before, parts))
        self.assertAllClose(steps, [1e-4, 1e-3], rtol=0.01, atol=0)
