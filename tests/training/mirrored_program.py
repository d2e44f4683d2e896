"""Tests that need two logical CPUs. mirrored_test.py runs each class in a process."""

import functools
import gc

import numpy as np
import sonnet as snt
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(
    cpu, [tf.config.LogicalDeviceConfiguration()] * 2
)

import keras  # noqa: E402

from sestet import agents, envs, training, utils  # noqa: E402
from sestet.training import experiment  # noqa: E402
from sestet.utils import nests  # noqa: E402
from sestet.utils.variables import checkpoint_names  # noqa: E402
from tests.agents import support  # noqa: E402
from tests.training import fakes  # noqa: E402

STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
# CrossQ normalises by each device's own rows. The others draw several random numbers
# for each row, which then come in another order.
INEXACT = ("CQL", "CrossQ", "HIDIO", "MPO", "NeuralLinear", "SARSA")


def values(agent, device=0):
    def on_device(x):
        x = x.vector if isinstance(x, checkpoint_names.Slice) else x
        copies = STRATEGY.experimental_local_results(x)
        return copies[min(device, len(copies) - 1)].numpy()

    return {
        name: on_device(x) for name, x in checkpoint_names.everything(agent).items()
    }


def batch_for(agent):
    request = agent.data_request
    batch = support.batch_for(agent, request.window_length if request.replay else 4)
    # The second half's rewards are higher, so its own statistics would mislead.
    return batch._replace(reward=batch.reward + np.repeat(np.float32([0, 2]), 3))


def by_the_user(agent, batch):
    def half(context):
        first = 3 * context.replica_id_in_sync_group
        return nests.index(batch, np.s_[:, first : first + 3])

    halves = STRATEGY.experimental_distribute_values_from_function(half)
    return STRATEGY.run(agent.update, (halves, agent.initial_state(3), 0))


def traced(agent, batch):
    return tf.function(lambda: by_the_user(agent, batch), autograph=False)()


class TestCase(fakes.QuickCase):
    def assert_one_update_agrees(self, make, run=by_the_user, exact=True):
        alone = make()
        with STRATEGY.scope():
            agent = make()
        for name, variable in checkpoint_names.weights(agent).items():
            variable.assign(checkpoint_names.weights(alone)[name])
        batch, before = batch_for(alone), values(agent)
        alone.update(batch, alone.initial_state(6), 0)
        run(agent, batch)
        after = values(agent)
        self.assertSameBits(after, values(agent, 1))
        self.assertEqual(agent.global_step, alone.global_step)
        weights = [k for k, x in checkpoint_names.weights(agent).items() if x.trainable]
        self.assertTrue(any(np.any(after[k] != before[k]) for k in weights))
        if exact:  # Adam's moments show the gradient's size.
            self.assertAllClose(values(alone), after, rtol=1e-4, atol=2e-5)


class EagerTest(TestCase):
    @support.each(experiment.built_in_agents().values())
    def test_an_update_equals_that_on_the_joined_batch(self, agent_class):
        settings = {"epochs": 2} if agent_class in (agents.PPO, agents.PQN) else {}
        self.assert_one_update_agrees(
            lambda: support.make(agent_class, **settings),
            exact=agent_class.__name__ not in INEXACT,
        )

    def test_so_does_one_that_splits_the_batch_itself_and_has_memory(self):
        self.assert_one_update_agrees(
            lambda: support.make(agents.A2C, support.CHOICE, recurrent=True),
            lambda agent, batch: agent.update(batch, agent.initial_state(6), 0),
        )

    def test_what_cannot_be_served_is_refused(self):
        outside, network = support.make(agents.DQN), snt.Linear(2)
        network(tf.zeros([1, 2]))
        with STRATEGY.scope():
            inside = support.make(agents.DQN)
            with self.assertRaisesRegex(utils.SestetError, "was built outside it"):
                support.make(agents.DQN, critic=network)
        batch, before = batch_for(outside), values(outside)
        with self.assertRaisesRegex(utils.SestetError, "outside the scope of the Mirr"):
            by_the_user(outside, batch)
        self.assertSameBits(before, values(outside))
        with self.assertRaisesRegex(utils.SestetError, "not the other way round"):
            STRATEGY.run(lambda: tf.function(inside.update)(batch, {}, 0))
        with self.assertRaisesRegex(utils.SestetError, "A batch of 5 .* multiple of 2"):
            inside.update(nests.index(batch, np.s_[:, :5]), {}, 0)
        env = envs.load(fakes.Walk)
        with self.assertRaisesRegex(utils.SestetError, "with strategy.scope"):
            fakes.trainer(fakes.Scripted, env, strategy=STRATEGY)
        for other in (
            tf.distribute.experimental.CentralStorageStrategy(),
            snt.distribute.Replicator(["CPU:0", "CPU:1"]),
        ):
            name = f"cannot train under a {type(other).__name__}"
            with other.scope(), self.assertRaisesRegex(utils.SestetError, name):
                support.make(agents.DQN)
            with self.assertRaisesRegex(utils.SestetError, name):
                fakes.trainer(fakes.Scripted, env, strategy=other)


class TracedTest(TestCase):
    """In a graph, the devices meet in collective ops, and these may be in loops."""

    def test_a_loop_of_epochs_with_keras_layers_and_a_keras_optimiser(self):
        def make():
            actor, optimizer = keras.layers.Dense(4, "tanh"), keras.optimizers.RMSprop
            return support.make(
                agents.PPO, support.CHOICE, epochs=2, actor=actor, optimizer=optimizer
            )

        self.assert_one_update_agrees(make, traced)

    def test_a_temperature_and_a_sonnet_optimiser(self):
        def make():
            optimizer = snt.optimizers.SGD(0.1)
            return support.make(agents.SAC, support.CHOICE, optimizer=optimizer)

        self.assert_one_update_agrees(make, traced)

    def test_batch_norm_dropout_and_embeddings_stay_the_same_on_both(self):
        layers = keras.layers
        with STRATEGY.scope():
            critic = keras.Sequential(
                [layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.5)]
            )
            label = utils.Spec([], tf.int32, 0, 2000, categorical=True)
            agent = support.make(agents.DQN, None, label, critic=critic, n_step=1)
        seen = tf.constant([[1, 2, 3, 3, 4, 5]])
        batch = support.batch_for(agent, 1, observation=seen, next_observation=seen)
        before = values(agent)
        traced(agent, batch)
        after = values(agent)
        self.assertSameBits(after, values(agent, 1))
        moved = [
            k for k in checkpoint_names.weights(agent) if np.any(before[k] != after[k])
        ]
        self.assertTrue(any("moving_mean" in name for name in moved), moved)
        (table,) = (k for k in moved if after[k].shape[:1] == (2001,))
        rows = np.any(before[table] != after[table], 1)
        self.assertAllEqual(np.flatnonzero(rows), [1, 2, 3, 4, 5])


class TrainerTest(TestCase):
    def both_runs(self, make, task, **settings):
        """Asserts that 32 steps on two devices equal those on one."""

        def trainer(folder, **more):
            env, run = envs.load(task, 4), self.folder / folder
            return fakes.trainer(make, env, run, **settings, **more)

        with fakes.without_policies():
            alone = trainer("alone", eager=True)
            expected = alone.run(32)
        with STRATEGY.scope():
            both = trainer("both", strategy=STRATEGY, xla=True)
            line = both.run(32)
        self.assertAllClose(line["loss"], expected["loss"], rtol=1e-3)
        self.assertAllClose(values(alone.agent), values(both.agent, 1), atol=1e-4)
        return alone.agent, both.agent, trainer

    def test_a_run_is_that_on_one_device_and_resumes_there(self):
        replay = agents.ReplaySettings(
            batch_size=8, warmup_steps=16, steps_per_update=4, capacity=99
        )
        dqn = functools.partial(
            agents.DQN, hidden_sizes=(8,), replay=replay, rollout_length=1
        )
        alone, both, trainer = self.both_runs(
            dqn, fakes.Walk, eval_every=32, eval_episodes=2
        )
        observation = envs.load(fakes.Walk, 16).reset(0)[1]
        expected = alone.serve(observation, {}, 0)[0]
        saved = training.load_policy(self.folder / "both")
        for policy in saved, training.FrozenPolicy(both):
            self.assertAllEqual(policy.act(observation), expected)
        training.restore(both, self.folder / "alone")
        self.assertSameBits(values(alone), values(both, 1))
        with fakes.without_policies():
            self.assertEqual(trainer("both", eager=True).run(36)["step"], 36)

    def test_so_is_one_on_the_host_whose_agent_would_learn_in_a_thread(self):
        impala = functools.partial(agents.IMPALA, hidden_sizes=(8,), rollout_length=4)
        with fakes.without_policies():
            self.both_runs(impala, fakes.Counter)

    def test_logged_data_is_learned_from(self):
        env = envs.load(fakes.Walk, 2)
        specs = env.observation_spec, env.action_spec
        training.record(fakes.Scripted(*specs), env, self.folder / "logs", steps=75)
        data = training.load_data(self.folder / "logs")
        for kind in agents.LinUCB, agents.BC:
            alone = kind(*specs, hidden_sizes=(4,))
            with STRATEGY.scope():
                agent = kind(*specs, hidden_sizes=(4,))
            quiet = {"progress": False, "log_every": 2}
            training.Trainer(alone, data, eager=True, **quiet).run(2)
            training.Trainer(agent, data, xla=False, **quiet).run(2)
            self.assertAllClose(
                *(support.arrays(x.trainable_variables) for x in (alone, agent)),
                atol=1e-4,
            )

    def test_one_device_is_served_too(self):
        strategy, env = tf.distribute.OneDeviceStrategy("CPU:1"), envs.load(fakes.Walk)
        with strategy.scope():
            a2c = functools.partial(agents.A2C, hidden_sizes=())
            trainer = fakes.trainer(a2c, env, strategy=strategy)
        trainer.run(16)
        self.assertEqual(
            (trainer.agent.device, trainer.agent.global_step), ("CPU:1", 16)
        )


if __name__ == "__main__":
    gc.set_threshold(50_000)  # As in conftest.py.
    tf.test.main()
