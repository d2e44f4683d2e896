"""Running statistics are right at any scale, offset, width and length of run."""

import numpy as np
import tensorflow as tf

from sestet import agents, networks, utils
from tests.agents import support, tasks
from tests.agents.support import arrays, batch_for, each, make, update

CUES = (
    np.float32([0, 1e-7]),
    np.float32([0, 1e-25]),
    np.float32([0, 1e30]),
    np.float64([1.7e9, 1.7e9 + 1]),
    np.int64([10**15, 10**15 + 1]),
)


class ObservationsTest(support.AgentsCase):
    def test_learning_is_as_with_cues_of_0_and_1(self):
        def weights(cues):
            agent = make(agents.PPO, tasks.TWO, utils.Spec([1], cues.dtype))
            rows = np.tile(cues[:, None, None], [1, 6, 1])
            agent.trunk.update(rows)
            batch = batch_for(
                agent, 2, observation=rows, next_observation=rows, terminated=True
            )
            update(agent, batch)
            return arrays(agent.trainable_variables)

        expected = weights(np.float32([0, 1]))
        for cues in CUES:
            self.assertAllClose(weights(cues), expected, atol=1e-5, msg=str(cues))

    def test_ppo_learns_from_a_timestamp_in_the_compiled_loop(self):
        def draw(seed, size):
            cue = utils.random_integers(seed, [size], 2)
            return 1.7e9 + tf.cast(cue[:, None], tf.float64), cue

        env = tasks.Quiz(utils.Spec([1], tf.float64), draw)
        agent = tasks.trained(
            agents.PPO, env, 2000, xla=True, rollout_length=1, learning_rate=0.01
        )
        self.assertEqual(env.accuracy(agent), 1)

    def test_leaves_of_several_dtypes_keep_their_order_and_precision(self):
        rows = {
            "a": np.float32([[1], [3]]),
            "b": np.float64([[1.7e9 + 1, -5], [1.7e9, -4]]),
            "c": np.int16([[7], [5]]),
            "d": np.int64([[10**15], [10**15 + 1]]),
        }
        spec = {name: utils.Spec(x.shape[1:], x.dtype) for name, x in rows.items()}
        trunk = make(agents.PPO, None, spec).trunk
        trunk.update(rows)
        features, _ = trunk(rows, {})
        self.assertAllClose(features, [[-1, 1, -1, 1, -1], [1, -1, 1, -1, 1]])

    def test_statistics_still_move_after_billions_of_steps(self):
        normalizer = networks.Normalizer()
        normalizer.update([9.0, 11.0])
        normalizer.count.assign(1e10)
        normalizer.update([20.0])
        self.assertEqual(normalizer.count, 1e10 + 1)
        self.assertNear(float(normalizer.mean) - 10, 1e-9, 1e-13)
        self.assertNear(float(normalizer.variance) - 1, 99e-10, 1e-13)

    def test_the_networks_see_many_leaves_as_one_vector(self):
        def sizes(spec):
            agent = make(agents.PPO, support.CHOICE, spec)
            rows = utils.specs.zeros(spec, 4, 6)
            batch = batch_for(agent, observation=rows, next_observation=rows)
            step = tf.function(agent.update, autograph=False)
            graph = step.get_concrete_function(batch, {}, 0).graph
            return len(agent.variables), len(graph.get_operations())

        few, many = (
            sizes({f"{i}": utils.Spec([]) for i in range(count)}) for count in (2, 22)
        )
        self.assertEqual(few[0], many[0])
        self.assertLess((many[1] - few[1]) / 20, 20)


class RewardsTest(support.AgentsCase):
    @each([agents.PPO, agents.A2C])
    def test_the_unit_of_rewards_does_not_matter(self, agent_class):
        results = []
        for unit in (1, 1e-12, 1e20):
            agent = make(agent_class)
            batch = batch_for(agent)
            update(agent, batch._replace(reward=unit * batch.reward))
            results.append(support.values_of(agent, batch.observation) / unit)
        self.assertAllClose(results[1:], [results[0]] * 2, atol=1e-5)

    @each([agents.DQN, agents.A2C])
    def test_steps_are_counted_exactly_past_a_billion(self, agent_class):
        agent = make(agent_class)
        agent.steps.assign(1e12)
        update(agent, batch_for(agent))
        self.assertEqual(agent.steps - 1e12, 1 if agent_class is agents.DQN else 24)
