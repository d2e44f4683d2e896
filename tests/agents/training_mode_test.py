"""Dropout and batch norm: on while learning, and off wherever a policy acts."""

import warnings

import numpy as np
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, networks, utils
from sestet.utils.variables import modules
from tests.agents import keras_support, support, workers_test
from tests.agents.support import arrays, batch_for, each, make, moved, update

LIBRARIES = {"sonnet": None} | keras_support.PACKAGES
each_library = parameterized.named_parameters(LIBRARIES.items())


def batch_norm(k):
    """One whose statistics move half of the way, but for Sonnet's first step."""
    if k is None:
        return snt.BatchNorm(True, True, decay_rate=0.5)
    return k.layers.BatchNormalization(momentum=0.5)


def moving_mean(norm):
    return np.ravel(getattr(norm.moving_mean, "average", norm.moving_mean))


def dropout(k):
    return networks.Dropout(0.5) if k is None else k.layers.Dropout(0.5)


class Noise(snt.Module):
    def __init__(self):
        super().__init__()
        self.generator = tf.random.Generator.from_seed(0)

    def __call__(self, inputs, training=False):
        return inputs + self.generator.normal(tf.shape(inputs)) if training else inputs


class Recorder(snt.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.modes = networks.linear(3), set()

    def __call__(self, inputs, is_training):
        self.modes.add(is_training)
        return self.layer(inputs)


class ModeTest(support.TestCase):
    def setUp(self):
        super().setUp()
        backend = LIBRARIES["tf_keras"].backend.experimental
        backend.enable_tf_random_generator()
        self.addCleanup(backend.disable_tf_random_generator)

    @each([*support.OFF_POLICY, agents.TD3])
    def test_networks_train_in_updates_alone(self, agent_class):
        names = ["encoder", "critic", "actor"][
            : 3 - (agent_class in support.Q_LEARNERS)
        ]
        parts = {name: Recorder() for name in names}
        spec = support.LEVELS if agent_class is agents.TD3 else None
        agent = make(agent_class, spec, **parts)
        recorders = [x for x in modules.parts(agent) if isinstance(x, Recorder)]
        for recorder in recorders:
            recorder.modes.clear()
        batch = batch_for(agent)
        agent.value(tf.zeros([1, 2]), agent.initial_state(1))
        self.assertFalse(any(True in x.modes for x in recorders))
        update(agent, batch)
        self.assertTrue(all(True in x.modes for x in parts.values()))
        copies = [x for x in modules.parts(agent.target) if isinstance(x, Recorder)]
        self.assertEqual(set().union(*(x.modes for x in copies)), {False})

    @each_library
    def test_statistics_move_once_an_update_and_reach_the_target(self, k):
        norm = batch_norm(k)
        agent = make(
            agents.DQN,
            encoder=norm,
            n_step=1,
            target_rate=1.0,
            normalize_observations=False,
        )
        before = arrays(agent.variables)
        batch = batch_for(agent)
        agent.value(batch.observation[0], {})
        self.assertNotIn(True, moved(before, agent.variables))
        update(agent, batch)
        mean = np.mean(batch.observation, (0, 1))
        self.assertAllClose(moving_mean(norm), mean * (1.0 if k is None else 0.5))
        self.assertAllClose(
            *(x(batch.observation[0], {})[0] for x in (agent.trunk, agent.target.trunk))
        )

    @each_library
    def test_a_skipped_step_moves_no_statistic(self, k):
        agent = make(agents.DQN, encoder=(norm := batch_norm(k)))
        update(agent, batch_for(agent, reward=np.nan))
        self.assertAllEqual(moving_mean(norm), [0, 0])

    @parameterized.parameters(
        *((k, agents.DQN) for k in LIBRARIES.values()), (LIBRARIES["keras"], agents.A2C)
    )
    def test_statistics_agree_across_workers(self, k, kind):
        team = [make(kind, encoder=batch_norm(k)) for _ in "ab"]
        batch = batch_for(team[0], 3)
        workers_test.update_together(team, batch)
        self.assertAllClose(*(arrays(agent.variables) for agent in team))
        rows = batch.observation[: 1 if kind is agents.DQN else 3]
        self.assertAllClose(
            moving_mean(team[0].encoder),
            np.mean(rows, (0, 1)) * (1.0 if k is None else 0.5),
        )

    @parameterized.named_parameters(
        ("generator", Noise),
        *((name, lambda k=k: dropout(k)) for name, k in LIBRARIES.items()),
    )
    def test_noise_follows_the_seed_of_the_update_alone(self, noise):
        settings = {"learning_rate": 0.0, "normalize_observations": False}
        with warnings.catch_warnings(action="error", category=UserWarning):
            agent = make(agents.DQN, critic=noise(), **settings)
        batch = batch_for(agent)
        compiled = tf.function(agent.update, jit_compile=True, autograph=False)
        for step in (agent.update, compiled):
            first, other, again = (
                step(batch, {}, tf.constant(seed)).metrics["loss"] for seed in (1, 2, 1)
            )
            self.assertEqual(first, again)
            self.assertNotEqual(first, other)

    @parameterized.parameters(
        lambda: snt.Sequential([tf.identity, snt.Dropout(0.5)]),
        lambda: snt.nets.MLP([99], dropout_rate=0.5, activate_final=True),
    )
    def test_sonnets_dropout_drops_and_its_seed_is_warned_of(self, network):
        network, inputs = network(), tf.ones([1, 99])
        with self.assertWarnsRegex(UserWarning, "use networks.Dropout"):
            whole = networks.call(network, inputs).numpy()
        ratios = networks.call(network, inputs, training=True)[whole > 0]
        self.assertEqual(set(np.round(ratios / whole[whole > 0], 3)), {0, 2})

    def test_tensorflow_is_left_as_it_is_during_a_step(self):
        seen, functions = set(), (tf.nn.dropout, tf.random.normal, tf.random.uniform)

        def look(inputs):
            seen.add((tf.nn.dropout, tf.random.normal, tf.random.uniform))
            return inputs

        agent = make(agents.DQN, critic=snt.Sequential([networks.Dropout(0.5), look]))
        update(agent, batch_for(agent))
        self.assertEqual(seen, {functions})

    def test_a_mask_that_a_users_trace_would_fix_is_refused(self):
        class Traced(snt.Module):
            @tf.function(autograph=False)
            def __call__(self, inputs, training):
                return networks.Dropout(0.5)(inputs, training)

        with self.assertRaisesRegex(utils.SestetError, "Remove that tf.function"):
            make(agents.DQN, critic=Traced())

    def test_an_error_inside_a_module_is_not_taken_for_a_refusal(self):
        class Faulty(snt.Module):
            def __call__(self, inputs, training=False):
                return tf.math.abs(inputs, training=True) if training else inputs

        networks.call(faulty := Faulty(), tf.ones([1, 2]))
        with self.assertRaisesRegex(TypeError, "unexpected keyword"):
            networks.call(faulty, tf.ones([1, 2]), training=True)

    def test_a_keras_cell_and_a_traced_module_are_told_the_mode(self):
        class Traced(snt.Module):
            @tf.function
            def __call__(self, inputs, training=False):
                return inputs * float(training)

        inputs = tf.ones([1, 2])
        self.assertAllEqual(networks.call(Traced(), inputs, training=True), inputs)
        cell = LIBRARIES["keras"].layers.GRUCell(3, dropout=0.5)
        agent = make(agents.DQN, recurrent=cell, burn_in=0, learning_rate=0.0)
        agent.trunk.encoder.preprocessor._normalizer.frozen.assign(True)
        losses = [update(agent, batch_for(agent), seed)["loss"] for seed in (1, 2, 1)]
        self.assertEqual([x == losses[0] for x in losses], [True, False, True])

    @each_library
    def test_the_first_ratio_on_policy_is_one(self, k):
        def layers():
            return snt.Sequential([networks.linear(4), batch_norm(k), dropout(k)])

        with self.assertWarnsRegex(UserWarning, "without dropout"):
            agent = make(
                agents.PPO,
                encoder=layers(),
                actor=layers(),
                critic=layers(),
                minibatch_size=None,
                learning_rate=0.05,
            )
        for seed in range(2):
            metrics = update(agent, batch_for(agent, seed=seed))
            self.assertAllClose([metrics["ratio"], metrics["kl"]], [1, 0])
        for part in (agent.encoder, agent.actor, agent.critic):
            (norm,) = (x for x in modules.parts(part) if hasattr(x, "moving_mean"))
            self.assertTrue(np.all(moving_mean(norm)))

    @parameterized.parameters(
        ("draws random numbers", lambda x: tf.nn.dropout(x, 0.5)),
        ("draws random numbers", lambda x: networks.Dropout(0.5)(x, True)),
        ("mixes the samples", lambda x: x - tf.reduce_mean(x, 0)),
    )
    def test_what_cannot_keep_that_ratio_is_refused(self, reason, function):
        with self.assertRaisesRegex(utils.SestetError, f"{reason}.*ratios"):
            make(agents.PPO, encoder=snt.Sequential([function]))
        with warnings.catch_warnings(action="error"):
            make(agents.DQN, encoder=snt.Sequential([function]))
