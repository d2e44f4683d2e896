import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import networks, utils
from tests import processes

SESSION_PROGRAM = """
import tensorflow as tf
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    from sestet import networks
    inputs = tf.compat.v1.placeholder(tf.float32, [None, 2])
    outputs = networks.PolicyBaselineHead(3)((inputs, inputs), seed=0)
    session.run(tf.compat.v1.global_variables_initializer())
    print(session.run(outputs.policy, {inputs: [[0, 0]]}).tolist())
"""


class CoresTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.parameters(networks.LSTM, networks.GRU)
    def test_unroll_resets_each_sequence_after_its_episode_ends(self, make):
        core, inputs = make(3), utils.random_normal(0, [4, 2, 2])
        _, start = core(inputs[0], core.initial_state(2))
        done = np.array([[0, 0], [1, 0], [0, 0], [0, 1]], bool)
        outputs, states = networks.unroll(core, inputs, start, done)

        state = start
        for t in range(4):
            output, state = core(inputs[t], state)
            self.assertAllClose(outputs[t], output)
            self.assertAllClose(
                tf.nest.map_structure(lambda x, t=t: x[t], states), state
            )
            state = tf.nest.map_structure(lambda x, t=t: x * ~done[t, :, None], state)

    def test_the_first_module_can_be_built_inside_a_graph(self):
        with processes.Forked("-c", SESSION_PROGRAM) as child:
            self.assertEqual(child.wait(processes.PATIENCE), 0, child.output)
            self.assertIn("[[0.0, 0.0, 0.0]]", child.output)
