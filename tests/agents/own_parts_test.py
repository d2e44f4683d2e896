"""Agents with a user's networks, core or optimiser, and in a user's own loop."""

import os

import numpy as np
import sonnet as snt
import tensorflow as tf
import tf_keras
from absl.testing import parameterized

from sestet import agents, networks, testing, utils
from sestet.testing.rollouts import collect
from sestet.utils import nests, specs
from tests.agents import support
from tests.agents.support import Constant, arrays, batch_for, each, make, update


def layers():
    return snt.nets.MLP([6, 6], activation=tf.tanh, activate_final=True)


class NetworksTest(support.TestCase):
    def test_replicas_of_a_given_critic_have_weights_of_their_own(self):
        agent = make(agents.SAC, critic=layers(), num_critics=3)
        kernels = [v.numpy() for v in agent.trainable_variables if v.shape == [6, 6]]
        self.assertLen({kernel.tobytes() for kernel in kernels}, 3)

    @each([agents.PPO, agents.IMPALA])
    def test_learning_retraces_acting_from_the_stored_state(self, agent_class):
        """Ratios are 1 only if states are reset, and carried over, as in acting."""
        tf.random.set_seed(0)
        env, states = testing.Probes(12, "mixed"), []
        agent = make(
            agent_class,
            env.action_spec,
            env.observation_spec,
            recurrent=snt.GRU(8),
            debug_summaries=True,
            learning_rate=0.0,
            normalize_observations=False,
        )
        for layer in agent.submodules:  # A policy that depends much on its state.
            if isinstance(layer, snt.Linear) and layer.output_size == 4:
                layer.w.assign(100 * layer.w)

        def act(observation, state, seed):
            states.append(state)
            return agent.act(observation, state, seed)

        batch = nests.index(collect(agent, env, 6, act=act)[0], np.s_[2:])
        ratios = agent.update(batch, states[2], 0).metrics["ratios"]
        self.assertAllClose(ratios, np.ones(48), atol=1e-4)
        ratios = agent.update(batch, states[0], 0).metrics["ratios"]
        self.assertGreater(np.abs(ratios - 1).max(), 0.1)

    @each(support.ON_POLICY)
    def test_a_policy_baseline_head_learns_both_halves(self, agent_class):
        head = networks.PolicyBaselineHead(3, (8,), (8,))
        agent = make(
            agent_class,
            support.CHOICE,
            head=head,
            learning_rate=0.1,
            normalize_rewards=False,
            normalize_observations=False,
        )
        batch = batch_for(
            agent, 1, 300, observation=np.ones([1, 300, 2], "float32"), terminated=True
        )
        batch = batch._replace(reward=5 * tf.cast(batch.action == 2, tf.float32))
        before = head((tf.ones([1, 2]), None), seed=0)
        update(agent, batch)
        after = head((tf.ones([1, 2]), None), seed=0)
        self.assertGreater(tf.nn.softmax(after.policy)[0, 2], 0.4)
        self.assertGreater(after.baseline, before.baseline + 0.1)
        self.assertAllClose(agent.value(tf.ones([1, 2]), {}), after.baseline)
        self.assertAllEqual(agent.act(tf.ones([1, 2]), {}, 0, greedy=True)[0], [2])

    def test_a_weight_that_no_module_holds_is_refused(self):
        loose = tf.Variable(1.0, name="loose")
        with self.assertRaisesRegex(utils.SestetError, "loose.*no Sonnet module"):
            make(agents.A2C, encoder=snt.Sequential([lambda x: loose * x]))

    def test_such_a_weight_may_be_frozen_in_an_encoder(self):
        loose = tf.Variable(2.0)
        encoder = snt.Sequential([lambda x: tf.stop_gradient(loose * x)])
        agent = make(agents.A2C, encoder=encoder, normalize_observations=False)
        before = agent.value([[1.0, 1.0]], {})
        loose.assign(1.0)
        self.assertAllClose(agent.value([[2.0, 2.0]], {}), before)

    def test_an_encoder_that_cannot_take_a_nest_is_told_its_shapes(self):
        with self.assertRaisesRegex(utils.SestetError, r"nest.*'x': \[1, 2\]"):
            make(agents.A2C, None, {"x": support.VECTOR}, encoder=snt.Linear(3))

    def test_a_joint_head_has_one_logit_for_each_value_of_each_entry(self):
        action_spec = utils.Spec([3], tf.int32, 0, [3, 1, 2], categorical=True)
        head = networks.PolicyBaselineHead(9)
        agent = make(agents.A2C, action_spec, head=head)
        support.set_biases(head, [0, 0, 9, 0, 0, 9, 9, 0, 0])
        self.assertAllEqual(agent.act([[0.0, 0.0]], {}, 0, True)[0], [[2, 1, 0]])


def value_learner(optimizer, **settings):
    """An agent whose one Q-value in use starts at 0, with a gradient of Q - 0.5."""
    agent = make(
        agents.DQN, critic=Constant(), dueling=False, optimizer=optimizer, **settings
    )
    return agent, batch_for(
        agent, 1, 1, reward=0.5, terminated=True, action=np.int32([[0]])
    )


def q_value(agent):
    return agent.value(tf.zeros([1, 2]), {}).numpy().item()


LIBRARIES = parameterized.named_parameters(
    ("sonnet", lambda learning_rate: snt.optimizers.Momentum(learning_rate, 0.5)),
    ("keras", lambda learning_rate: tf.keras.optimizers.SGD(learning_rate, 0.5)),
    ("tf_keras", lambda learning_rate: tf_keras.optimizers.SGD(learning_rate, 0.5)),
)


class OptimizersTest(support.TestCase):
    @LIBRARIES
    def test_an_instance_keeps_its_rate_and_its_slots_under_xla(self, momentum):
        agent, batch = value_learner(momentum(0.1), learning_rate=7.0)
        step = tf.function(agent.update, jit_compile=True, autograph=False)
        values = []
        for reward in (0.5, np.nan, 0.5):
            step(batch._replace(reward=tf.fill([1, 1], reward)), {}, 0)
            values.append(q_value(agent))
        self.assertAllClose(values, [0.05, 0.05, 0.05 + 0.025 + 0.045])
        self.assertEqual(step.experimental_get_tracing_count(), 1)

    @LIBRARIES
    def test_its_slots_are_in_checkpoints(self, momentum):
        (saved, batch), (restored, _) = (value_learner(momentum(0.1)) for _ in "ab")
        path = os.path.join(self.get_temp_dir(), "agent")
        update(saved, batch)
        tf.train.Checkpoint(agent=saved).write(path)
        tf.train.Checkpoint(agent=restored).read(path).assert_consumed()
        update(restored, batch)
        self.assertNear(q_value(restored), 0.05 + 0.025 + 0.045, 1e-6)

    @parameterized.named_parameters(
        ("sonnet", lambda: snt.optimizers.SGD),
        ("keras", lambda: tf.keras.optimizers.SGD),
    )
    def test_a_class_follows_the_agents_schedule(self, sgd):
        schedule = agents.LinearSchedule(0.4, 0.0, 2)
        agent, batch = value_learner(sgd(), learning_rate=schedule)
        values = []
        for _ in range(3):
            update(agent, batch)
            values.append(q_value(agent))
        self.assertAllClose(values, [0.2, 0.26, 0.26])

    def test_the_default_is_adam(self):
        ours, batch = value_learner(None, learning_rate=0.2)
        sonnets, _ = value_learner(snt.optimizers.Adam(0.2, epsilon=1e-6))
        for _ in range(4):
            for agent in (ours, sonnets):
                update(agent, batch)
            self.assertAllClose(
                arrays(ours.trainable_variables),
                arrays(sonnets.trainable_variables),
                atol=1e-5,
            )

    def test_the_gradient_is_clipped_to_its_norm(self):
        agent, batch = value_learner(snt.optimizers.SGD(1.0), max_gradient_norm=0.125)
        self.assertNear(update(agent, batch)["gradient_norm"], 0.5, 1e-6)
        self.assertNear(q_value(agent), 0.125, 1e-6)

    def test_an_instance_beside_a_schedule_is_warned_of_and_logs_no_rate(self):
        with self.assertWarnsRegex(UserWarning, "keeps its own learning rate"):
            agent = make(
                agents.A2C,
                optimizer=snt.optimizers.SGD(0.1),
                learning_rate=agents.LinearSchedule(1, 0, 10),
            )
        self.assertNotIn("learning_rate", update(agent, batch_for(agent)))

    def test_a_class_that_needs_more_than_a_rate_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "alone.*momentum"):
            make(agents.A2C, optimizer=snt.optimizers.Momentum)


class OwnLoopTest(support.TestCase):
    @each([agents.PPO, agents.MPO])
    def test_an_autograph_loop_over_batches_of_unknown_size(self, agent_class):
        settings = {"minibatch_size": 7} if agent_class is agents.PPO else {}
        agent, twin = (make(agent_class, **settings) for _ in "ab")
        batches = [batch_for(agent, 3, width) for width in (2, 5)]
        signature = specs.tensor_specs(specs.specs_of(batches[0], 2), 3, None)
        dataset = tf.data.Dataset.from_generator(
            lambda: batches, output_signature=signature
        )

        @tf.function
        def learn():
            for i, batch in dataset.enumerate():
                state = agent.initial_state(tf.shape(batch.reward)[1])
                agent.update(batch, state, utils.fold_seed(0, i))

        learn()
        for i, batch in enumerate(batches):
            update(twin, batch, utils.fold_seed(0, i))
        self.assertAllClose(arrays(agent.variables), arrays(twin.variables), atol=1e-5)
