"""CrossQ's one joint batch, its delay and its optimiser; and batch renormalisation."""

import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, blocks, networks
from sestet.utils.variables import checkpoint_names
from tests.agents import support
from tests.agents.support import arrays, batch_for, make, moved, update


class Spy(snt.Module):
    calls = None

    def __call__(self, inputs, training):
        if Spy.calls is not None:
            Spy.calls.append((inputs.numpy(), training))
        return inputs


class CrossQTest(support.AgentsCase):
    def test_critics_see_both_pairs_in_one_batch_and_the_actors_in_inference(self):
        agent = make(
            agents.CrossQ,
            support.LEVELS,
            critic=Spy(),
            num_critics=1,
            normalize_observations=False,
        )
        batch, Spy.calls = batch_for(agent, 1), []
        self.addCleanup(setattr, Spy, "calls", None)
        update(agent, batch)
        (both, learning), (actors, climbing) = Spy.calls
        self.assertEqual((learning, climbing, len(actors)), (True, False, 6))
        seen = np.concatenate([batch.observation[0], batch.next_observation[0]])
        self.assertAllClose(both[:, :2], seen)
        self.assertAllClose(both[:6, 2:], batch.action[0])

    def test_the_target_is_the_lower_of_its_own_critics_and_takes_no_gradient(self):
        entropy = agents.EntropySettings(initial_temperature=1e-5)
        agent = make(
            agents.CrossQ,
            support.LEVELS,
            critic=support.Constant(),
            **{
                "discount": 0.5,
                "entropy": entropy,
                "optimizer": snt.optimizers.SGD(1.0),
            },
        )
        biases = [v for v in agent.critics.trainable_variables if v.shape.rank == 1]
        for bias, value in zip(biases, (4, 10), strict=True):
            bias.assign([value])
        update(agent, batch_for(agent, reward=1))
        self.assertAllClose(biases, [[3], [3]], atol=1e-3)
        self.assertEmpty([x for x in agent.submodules if isinstance(x, blocks.Target)])

    def test_the_actor_moves_at_every_third_update(self):
        agent, found = make(agents.CrossQ), []
        slow = [*agent.policy.trainable_variables, *agent.temperature.variables]
        for _ in range(6):
            before = arrays(slow), arrays(agent.critics.variables)
            update(agent, batch_for(agent))
            found.append(any(moved(before[0], slow)))
            self.assertTrue(any(moved(before[1], agent.critics.variables)))
        self.assertEqual(found, [False, False, True] * 2)

    def test_the_actor_learns_its_statistics_at_its_own_updates(self):
        agent = make(agents.CrossQ, support.LEVELS, normalize_observations=False)
        batch, weights = batch_for(agent, 1), checkpoint_names.weights(agent)
        mean, found = weights["policy/torso/norms/0/mean"], []
        for _ in range(3):
            update(agent, batch)
            found.append(mean.numpy())
        self.assertAllClose(found, [[0, 0], [0, 0], np.mean(batch.observation[0], 0)])

    def test_adams_first_beta_is_a_half(self):
        agent = make(agents.CrossQ, support.LEVELS)
        update(agent, batch_for(agent))
        slots = checkpoint_names.everything(agent)
        mean, square = (
            slots[f"critic_learner/{x}/of/critics/0/linear/b"].numpy()
            for x in ("mean", "square")
        )
        self.assertAllClose(np.abs(mean), 0.5 * np.sqrt(square / 0.001), rtol=1e-4)


class BatchRenormTest(support.AgentsCase):
    def test_it_is_batch_norm_and_then_gives_inferences_outputs_within_limits(self):
        network = networks.BatchRenormMLP([], momentum=1.0, warmup=1)
        first = tf.constant([[8.0], [12.0]])
        self.assertAllClose(network(first, training=True), [[-1], [1]], atol=1e-3)
        near, inference = first + 2, network(first + 2)
        self.assertAllClose(inference, [[0], [2]], atol=1e-3)
        self.assertAllClose(network(near, training=True), inference, atol=1e-3)
        far = tf.constant([[100.0], [300.0]])
        self.assertAllClose(network(far, training=True), [[5 - 3], [5 + 3]], atol=1e-3)

    def test_its_gradient_is_that_of_batch_norm(self):
        network, inputs = (
            networks.BatchRenormMLP([], warmup=0),
            tf.constant([[0.0], [1.0]]),
        )
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            total = tf.reduce_sum(network(inputs, training=True))
        self.assertAllClose(tape.gradient(total, inputs), [[0], [0]], atol=1e-5)
