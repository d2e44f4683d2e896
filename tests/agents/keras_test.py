"""Keras layers serve wherever a Sonnet module does."""

import shutil

import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, blocks, training, utils
from sestet.utils.variables import modules
from tests.agents import keras_support as models
from tests.agents import support, workers_test
from tests.agents.keras_support import each_package, weights
from tests.agents.support import arrays, batch_for, make, moved, update
from tests.training import fakes

KERAS, TF_KERAS = models.PACKAGES.values()


class LearningTest(support.TestCase):
    def test_hidio_gives_each_of_its_parts_a_copy(self):
        agent = make(
            agents.HIDIO,
            support.LEVELS,
            encoder=models.sequential(KERAS),
            critic=models.subclassed(KERAS),
        )
        layers = modules.keras_layers([agent.trunk, agent.worker, agent.scheduler])
        self.assertLen([x for x in layers if isinstance(x, KERAS.Sequential)], 3)

    @each_package
    def test_a_saved_model_with_dict_inputs_is_used_as_it_is(self, k):
        path = f"{self.get_temp_dir()}/encoder.keras"
        saved = models.functional(k, {"a": (2,), "b": (3,)})
        saved.save(path)
        spec = {"a": utils.Spec([2]), "b": utils.Spec([3])}
        agent = make(agents.DQN, None, spec, encoder=k.models.load_model(path))
        observation = {"a": tf.ones([4, 2]), "b": -tf.ones([4, 3])}
        for trunk in (agent.trunk, agent.target.trunk):
            self.assertAllClose(trunk(observation, {})[0], saved(observation))

    @each_package
    def test_gru_and_stacked_cells_remember(self, k):
        cells = [k.layers.GRUCell(3), k.layers.LSTMCell(4)]
        for cell in (k.layers.GRUCell(3), k.layers.StackedRNNCells(cells)):
            agent = make(agents.DQN, recurrent=cell)
            inputs = tf.random.normal([2, 3, 2 + 3 + 1]) * [1, 1, 0, 0, 0, 0]
            expected = k.layers.RNN(cell)(inputs)
            for trunk in (agent.trunk, agent.target.trunk):
                state = agent.initial_state(2)
                for row in tf.unstack(inputs[..., :2], axis=1):
                    features, state = trunk(row, state)
                self.assertAllClose(features[:, :-2], expected, atol=1e-5)

    def test_a_whole_rnn_layer_is_no_core(self):
        with self.assertRaisesRegex(utils.SestetError, "cell, such as LSTMCell"):
            make(agents.PPO, recurrent=KERAS.layers.LSTM(3))

    @each_package
    def test_replicated_critics_start_apart(self, k):
        seeded = k.initializers.GlorotUniform(seed=1)
        for critic in (
            models.subclassed(k),
            models.sequential(k, k.Input((4,))),
            k.Sequential([k.layers.Dense(6), k.layers.Dense(6, None, True, seeded)]),
        ):
            agent = make(agents.SAC, support.LEVELS, critic=critic, num_critics=3)
            kernels = [v.numpy() for v in weights(agent.critics) if v.shape == [6, 6]]
            self.assertLen({kernel.tobytes() for kernel in kernels}, 3)

    @each_package
    def test_a_model_without_a_config_has_a_target_but_no_second_critic(self, k):
        class Wrapper(k.Model):
            def __init__(self, function):
                super().__init__()
                self.function, self.dense = function, k.layers.Dense(2)

            def get_config(self):
                raise NotImplementedError

            def call(self, inputs):
                return self.function(self.dense(inputs))

        agent, inputs = make(agents.DQN, critic=Wrapper(tf.tanh)), tf.ones([1, 2])
        expected = agent.critics(inputs)
        for weight in weights(agent.critic):
            weight.assign(weight * 0)
        self.assertAllClose(agent.target.critics(inputs), expected)
        self.assertNotAllClose(agent.critics(inputs), expected)
        with self.assertRaisesRegex(utils.SestetError, "Give it a get_config"):
            make(agents.SAC, critic=Wrapper(tf.tanh))

    @each_package
    def test_targets_follow_at_their_rate(self, k):
        layer = k.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        layer(tf.ones([1, 1]))
        target = blocks.Target(layer=layer)
        layer.kernel.assign([[5.0]])
        target.follow(0.25)
        call = tf.function(lambda x: (target.layer(x), layer(x)), jit_compile=True)
        self.assertAllClose(call(tf.ones([1, 1])), [[[2.0]], [[5.0]]])

    def test_a_cell_batch_norm_and_dropout_train_under_xla(self):
        layers = KERAS.layers
        agent = make(
            agents.DQN,
            critic=KERAS.Sequential([layers.BatchNormalization(), layers.Dropout(0.3)]),
            recurrent=layers.SimpleRNNCell(3),
            burn_in=0,
            sequence_length=2,
            n_step=1,
        )
        inputs = batch_for(agent, 2), agent.initial_state(6), tf.constant([0, 1])
        (norm, _), start, found = agent.critic.layers, arrays(agent.variables), []
        compiled = tf.function(agent.update, jit_compile=True, autograph=False)
        for step in (agent.update, compiled):
            support.assign(agent.variables, start)
            self.assertGreater(step(*inputs).metrics["gradient_norm"], 0)
            found.append(norm.moving_mean.numpy())
        self.assertTrue(found[0].all())
        self.assertAllClose(*found)

    @each_package
    def test_frozen_layers_stay_frozen(self, k):
        frozen = k.Sequential([k.layers.Dense(6), k.layers.BatchNormalization()])
        frozen.trainable = False
        encoder = models.sequential(k, frozen)
        agent = make(agents.DQN, encoder=encoder)
        variables = modules.variables_in(encoder)
        before = arrays(variables)
        update(agent, batch_for(agent))
        kept = set(map(id, modules.variables_in(frozen)))
        self.assertLen(kept, 6)
        self.assertEqual(
            moved(before, variables), [id(v) not in kept for v in variables]
        )

    @parameterized.parameters(
        (KERAS, agents.DQN), (KERAS, agents.A2C), (TF_KERAS, agents.DQN)
    )
    def test_regularisation_losses_count_once(self, k, agent_class):
        results = []
        for cost in (0.0, 0.5):
            layer = k.layers.Dense(
                3, kernel_initializer="ones", kernel_regularizer=k.regularizers.L2(cost)
            )
            agent = make(
                agent_class,
                encoder=snt.Sequential([layer]),
                optimizer=snt.optimizers.SGD(0.1),
                max_gradient_norm=None,
            )
            results.append((update(agent, batch_for(agent))["loss"], layer.kernel))
        (plain, kernel), (loss, decayed) = results
        self.assertNear(loss - plain, 0.5 * 6, 1e-5)
        self.assertAllClose(decayed.numpy(), kernel.numpy() - 0.1)

    @each_package
    def test_constraints_hold(self, k):
        layer = k.layers.Dense(9, kernel_constraint=k.constraints.NonNeg())
        agent = make(agents.DQN, encoder=layer)
        update(agent, batch_for(agent))
        self.assertEqual(layer.kernel.numpy().min(), 0)

    @each_package
    def test_two_workers_take_the_step_of_the_joined_batch(self, k):
        def new(workers):
            return make(
                agents.DQN,
                encoder=models.sequential(k),
                optimizer=snt.optimizers.SGD(0.1),
                replay=agents.ReplaySettings(steps_per_update=2 / workers),
            )

        alone, team = new(1), [new(2), new(2)]
        for agent in team:
            support.assign(agent.variables, arrays(alone.variables))
        update(alone, batch := batch_for(alone, 3))
        workers_test.update_together(team, batch)
        for agent in team:
            self.assertAllClose(arrays(agent.variables), arrays(alone.variables))

    @each_package
    def test_tensorflows_own_checkpoint_holds_the_weights(self, k):
        saved, restored = (make(agents.DQN, critic=models.subclassed(k)) for _ in "ab")
        update(saved, batch_for(saved))
        path = tf.train.Checkpoint(agent=saved).write(f"{self.get_temp_dir()}/agent")
        tf.train.Checkpoint(agent=restored).read(path).assert_consumed()
        for agent in (saved, restored):
            update(agent, batch_for(agent))
        self.assertAllClose(arrays(saved.variables), arrays(restored.variables))
        self.assertTrue(np.any(saved.value([[1.0, 2.0]], {})))


class RunsTest(fakes.TestCase):
    def test_a_run_resumes_bit_for_bit_and_exports(self):
        """With both packages' dropout and batch norm, and from other first weights."""
        TF_KERAS.backend.experimental.enable_tf_random_generator()
        self.addCleanup(TF_KERAS.backend.experimental.disable_tf_random_generator)

        def layers(k):
            normed = k.layers.Dense(4), k.layers.BatchNormalization(momentum=0.5)
            return k.Sequential([*normed, k.layers.Dropout(0.3)])

        def run(seed):
            for k in (KERAS, TF_KERAS):
                k.utils.set_random_seed(seed)
            env = fakes.Walk(4)
            agent = agents.DQN(
                env.observation_spec,
                env.action_spec,
                encoder=snt.Sequential([lambda x: x["position"], layers(TF_KERAS)]),
                critic=layers(KERAS),
                recurrent=KERAS.layers.SimpleRNNCell(3, dropout=0.2),
                burn_in=0,
                sequence_length=2,
                n_step=1,
                optimizer=KERAS.optimizers.RMSprop,
                replay=agents.ReplaySettings(
                    capacity=200, batch_size=8, warmup_steps=12, steps_per_update=4
                ),
            )
            options = {"eval_every": 0, "checkpoint_every": 16, "eager": True}
            training.Trainer(agent, env, self.folder, **options).run(24)
            last = fakes.checkpoints(self.folder)[-1]
            return agent, env, last, fakes.saved_tensors(last)

        with fakes.without_policies():
            *_, last, whole = run(0)
        shutil.rmtree(last)
        self.assertLen(fakes.checkpoints(self.folder), 1)
        agent, env, last, resumed = run(1)
        self.assertSameBits(whole, resumed)
        self.assertGreaterEqual(int(agent.learner.count), 4)  # Two of them before.
        _, observation = env.reset(0)
        policy = training.load_policy(self.folder)
        action, _, state = agent.act(observation, agent.initial_state(4), 0, True)
        self.assertAllClose(
            policy.step(observation, policy.initial_state(4)), (action, state)
        )
        saved = last / "policy" / "saved_model.pb"
        self.assertNotIn(b"_tf_keras", saved.read_bytes())
