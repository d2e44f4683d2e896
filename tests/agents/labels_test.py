"""Labels with many values are embedded, and their gradients stay sparse."""

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized
from gymnasium import spaces

from sestet import agents, utils
from tests.agents import support, workers_test
from tests.agents.support import arrays, batch_for, make, update

IDS = np.int64([[3, 3, 900, 41, 3, 900]])


def table_of(agent):
    (table,) = (v for v in agent.trainable_variables if "table" in v.name)
    return table


def id_batch(agent, ids=IDS):
    return batch_for(agent, *ids.shape, observation=ids, next_observation=ids)


class LabelsTest(support.TestCase):
    @parameterized.parameters((512, 512), (513, 32))
    def test_an_embedding_takes_over_above_512_values(self, count, width):
        self.assertEqual(
            make(agents.DQN, None, spaces.Discrete(count)).trunk.size, width
        )

    def test_entries_have_rows_of_their_own_whatever_their_start(self):
        space = spaces.MultiDiscrete([600, 700], start=[-5, 10])
        agent = make(agents.DQN, None, space)
        features, _ = agent.trunk(np.int64([[-5, 10], [594, 709]]), {})
        rows = table_of(agent).numpy()[[0, 600, 599, 1299]]
        self.assertAllEqual(features, rows.reshape(2, 64))

    @parameterized.named_parameters(
        ("ours", lambda: None, lambda: snt.optimizers.Adam(0.1, epsilon=1e-6)),
        ("sonnet", *[lambda: snt.optimizers.Momentum(0.1, 0.5)] * 2),
        ("keras", *[lambda: keras.optimizers.SGD(0.1)] * 2),
    )
    def test_a_sparse_step_is_the_dense_one(self, optimizer, reference):
        """With labels that come twice, and a limit on the norm that is reached."""

        def new(optimizer):
            settings = {"learning_rate": 0.1, "max_gradient_norm": 0.01, "n_step": 1}
            space = spaces.Discrete(1000)
            return make(agents.DQN, None, space, optimizer=optimizer, **settings)

        agent, twin = new(optimizer()), new(None)
        batch, before = id_batch(agent), table_of(agent).numpy()
        tf.function(agent.update, jit_compile=True, autograph=False)(batch, {}, 0)

        with tf.GradientTape() as tape:
            loss = twin.loss(twin.windows.steps(batch, {}, 0.99, tf.ones(6)))[0]
        weights = list(twin.trainable_variables)
        dense = list(map(tf.convert_to_tensor, tape.gradient(loss, weights)))
        clipped, norm = tf.clip_by_global_norm(dense, 0.01)
        self.assertGreater(norm, 0.01)
        reference().apply(clipped, weights)
        self.assertAllClose(
            arrays(agent.trainable_variables), arrays(weights), atol=1e-5
        )
        changed = np.any(table_of(agent) != before, 1)
        self.assertAllEqual(np.flatnonzero(changed), [3, 41, 900])

    def test_no_tensor_of_an_update_is_as_large_as_the_table(self):
        agent = make(agents.SAC, None, spaces.Discrete(100_000))
        step = tf.function(agent.update, autograph=False)
        graph = step.get_concrete_function(id_batch(agent), {}, 0).graph
        whole = [
            op.name
            for op in graph.get_operations()
            for x in op.outputs
            if x.shape.rank and x.shape[0] == 100_000 and x.consumers()
        ]
        self.assertEmpty(whole)

    def test_two_workers_take_the_step_of_the_joined_batch(self):
        def new(workers):
            replay = agents.ReplaySettings(steps_per_update=2 / workers)
            sgd, space = snt.optimizers.SGD(0.1), spaces.Discrete(1000)
            return make(agents.DQN, None, space, optimizer=sgd, replay=replay)

        alone, team = new(1), [new(2), new(2)]
        update(alone, batch := id_batch(alone))
        workers_test.update_together(team, batch)
        for agent in team:
            self.assertAllClose(arrays(agent.variables), arrays(alone.variables))

    def test_a_table_beyond_the_memory_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "GiB.*Hash the labels"):
            make(agents.DQN, None, spaces.Discrete(10**12))
