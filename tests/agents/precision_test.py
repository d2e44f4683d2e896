"""Keras's mixed precision, and its scaling of losses."""

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents
from tests.agents import keras_support, support
from tests.agents.keras_support import each_package, weights
from tests.agents.own_parts_test import q_value, value_learner
from tests.agents.support import arrays, batch_for, make, update

KERAS, TF_KERAS = keras_support.PACKAGES.values()


class MixedPrecisionTest(support.TestCase):
    def new(self, k, policy, agent_class, core=False, **settings):
        """An agent of Keras networks, with the same first weights under any policy."""
        self.addCleanup(k.mixed_precision.set_global_policy, "float32")
        k.mixed_precision.set_global_policy(policy)
        k.utils.set_random_seed(0)
        settings["recurrent"] = core and k.layers.SimpleRNNCell(3)
        names = ("encoder", "critic", "actor")
        parts = {name: keras_support.sequential(k) for name in names}
        return make(agent_class, **parts, max_gradient_norm=None, **settings)

    @parameterized.parameters(
        (KERAS, "mixed_bfloat16", agents.PPO, True),
        (KERAS, "mixed_float16", agents.SAC, False),
        (TF_KERAS, "mixed_float16", agents.A2C, True),
        (TF_KERAS, "mixed_bfloat16", agents.SAC, False),
    )
    def test_a_step_is_that_of_float32_to_rounding(self, k, policy, cls, traced):
        results = []
        settings = support.known(cls, optimizer=k.optimizers.SGD, burn_in=0, n_step=1)
        for name in ("float32", policy):
            agent = self.new(k, name, cls, core=True, learning_rate=0.1, **settings)
            before = arrays(weights(agent.encoder))
            # Such returns are beyond the resolution of bfloat16.
            batch = batch_for(agent, 2, reward=np.float32([[1.001], [1.002]]))
            state, step = agent.initial_state(6), agent.update
            if traced and name == policy:
                step = tf.function(step, autograph=False)
            metrics = step(batch, state, 0)[0]
            value = agent.value(batch.observation[0], state)
            for tensor in (value, *metrics.values()):
                self.assertNotIn(tensor.dtype, (tf.float16, tf.bfloat16))
            self.assertEqual(metrics["skipped_fraction"], 0)
            after = arrays(weights(agent.encoder))
            steps = [np.ravel(a - b) for a, b in zip(after, before, strict=True)]
            results.append(np.concatenate(steps))
        self.assertEqual(agent.encoder(tf.ones([1, 2])).dtype.name, policy[6:])
        error = np.linalg.norm(results[1] - results[0]) / np.linalg.norm(results[0])
        self.assertBetween(error, 1e-6, 0.05)

    def test_small_gradients_survive_float16(self):
        norms = []
        for policy in ("float32", "mixed_float16"):
            agent = self.new(KERAS, policy, agents.A2C, optimizer=KERAS.optimizers.SGD)
            before = arrays(weights(agent.encoder))
            agent.learning_rate = 1e6
            update(agent, batch_for(agent), weights=tf.fill([6], 1e-7))
            norms.append(np.linalg.norm(weights(agent.encoder)[0] - before[0]))
        self.assertAllClose(*norms, rtol=0.02, atol=0)

    @each_package
    def test_a_loss_scale_optimizer_takes_the_inner_ones_step(self, k):
        scaling = k.mixed_precision.LossScaleOptimizer(k.optimizers.SGD(0.1))
        agent, batch = value_learner(scaling)
        step, values = tf.function(agent.update, jit_compile=True, autograph=False), []
        for reward in (0.5, np.nan, 0.5):
            step(batch._replace(reward=tf.fill([1, 1], reward)), {}, 0)
            values.append(q_value(agent))
        self.assertAllClose(values, [0.05, 0.05, 0.095])
        scale = scaling.dynamic_scale if k is KERAS else scaling.loss_scale
        self.assertEqual(float(scale.numpy()), 2.0**14)
