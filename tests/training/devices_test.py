"""Placement, on logical CPUs; and what a GPU would need, as far as graphs show it."""

import json
import os
from unittest import mock

import tensorflow as tf
from gymnasium import spaces

from sestet import agents, envs, testing, training, utils
from sestet.training.collecting import collection
from sestet.training.compiling import compilation
from sestet.training.distribution import cluster
from sestet.training.loop import rollout_runner
from sestet.utils.distribute import devices
from tests.agents import support
from tests.training import fakes


class PlacementTest(fakes.QuickCase):
    def test_on_two_logical_cpus(self):
        words = "-m", "tests.training.device_program", self.folder
        with fakes.Forked(*words) as child:
            self.assertEqual(child.wait(fakes.PATIENCE), 0, child.output)
            found = json.loads(child.output.partition("Found:")[2].splitlines()[0])
            self.assertNotIn("deprecated", child.output)
        for name in ("default", "setting"):
            self.assertEqual(found[name], ["CPU:0"], name)
        for name in ("scope", "own weights", "host"):
            self.assertEqual(found[name], ["CPU:1"], name)
        self.assertEqual(found["updates"], 14)
        self.assertRegex(found["both"], "agent is on CPU:0, but .* on CPU:1")
        self.assertIn("takes place on CPU:1", found["warning"])
        self.assertIn("graph backend, CPU:1", found["first"])
        self.assertIn("graph backend, CPU:0, from step 10", found["resumed"])

    def test_a_device_that_is_not_there_is_named(self):
        words = (
            "train",
            "ppo",
            "CartPole-v1",
            "--run_dir",
            self.folder,
            "--device=gpu:7",
        )
        self.assertRefused(fakes.sestet(*words), "no device 'gpu:7'.* sees CPU:0")

    def test_only_heavy_work_goes_to_a_gpu_by_default(self):
        self.enterContext(
            mock.patch.object(devices, "available", lambda: ["CPU:0", "GPU:0"])
        )
        # With no such device, TensorFlow puts the variables on the CPU.
        for shape, sizes, expected in (
            ((4,), (256, 256), "CPU:0"),
            ((7, 7, 3), (8,), "CPU:0"),
            ((36, 36, 1), (8,), "GPU:0"),
            ((4,), (1024,), "GPU:0"),
        ):
            space = spaces.Box(0, 1, shape)
            agent = agents.A2C(space, spaces.Discrete(2), hidden_sizes=sizes)
            self.assertEqual(agent.device, expected)

    def test_each_worker_of_a_machine_takes_its_own_gpu(self):
        self.enterContext(
            mock.patch.object(tf.config, "get_visible_devices", lambda _: ["A", "B"])
        )
        show = self.enterContext(mock.patch.object(tf.config, "set_visible_devices"))
        grow = self.enterContext(
            mock.patch.object(tf.config.experimental, "set_memory_growth")
        )
        listed = {"worker": ["one:1", "two:1", "two:2", "one:2", "two:3"]}
        for index, gpu in enumerate("AABBA"):
            config = {"cluster": listed, "task": {"type": "worker", "index": index}}
            with mock.patch.dict(os.environ, TF_CONFIG=json.dumps(config)):
                devices.share_gpus(cluster.place_on_machine())
            show.assert_called_with([gpu], "GPU")
            grow.assert_called_with(gpu, True)


class ElsewhereTest(fakes.QuickCase):
    """With every device taken for a GPU."""

    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.object(devices, "is_cpu", lambda _: False))
        self.free = self.enterContext(mock.patch.object(devices, "free_bytes"))
        self.free.return_value = 2**30

    @support.each(
        [agents.PPO, agents.DQN, agents.SARSA, agents.HIDIO, agents.NeuralLinear]
    )
    def test_no_variable_is_int32(self, agent_class):
        """The probes have int32 states, observations and actions, and so has replay."""
        made = []

        def note(create, **arguments):
            made.append(create(**arguments))
            return made[-1]

        continuous = agent_class is agents.SARSA
        with tf.variable_creator_scope(note):
            env = testing.Probes(2, "continuous" if continuous else "discrete")
            specs = env.observation_spec, env.action_spec
            agent = agent_class(*specs, hidden_sizes=(4,))
            rollout_runner.RolloutRunner(agent, env, 0, compilation.Mode.EAGER)
        self.assertContainsSubset(map(id, agent.variables), map(id, made))
        self.assertEmpty([x for x in made if x.dtype == tf.int32])

    def test_none_that_the_compiled_loop_reads_is_either(self):
        env = testing.Probes(2, "discrete")
        agent = agents.DQN(env.observation_spec, env.action_spec, hidden_sizes=())
        traced = []

        def note(*arguments):
            traced.append(compilation._traced(*arguments))

        with mock.patch.object(collection, "flat_function", note):
            runner = rollout_runner.RolloutRunner(agent, env, 0, compilation.Mode.XLA)
        (function,) = traced
        self.assertTrue(function.function_def.attr["_XlaMustCompile"].b)
        used = [agent.steps, *runner.state["collector"].values()]
        self.assertContainsSubset(map(id, used), map(id, function.variables))
        self.assertEmpty([x for x in function.variables if x.dtype == tf.int32])

    def test_neither_the_host_call_nor_the_cpus_executor_is_used(self):
        trainer = fakes.trainer(
            fakes.Scripted, envs.load(fakes.Counter, 2), xla=True, log_every=30
        )
        self.assertIs(trainer._runner._collector.mode, compilation.Mode.GRAPH)
        with mock.patch.object(tf.raw_ops, "StatefulPartitionedCall", None):
            self.assertEqual(trainer.run(30)["episodes"], 6)

    def test_a_replay_must_fit_the_devices_memory(self):
        agent = agents.DQN(spaces.Box(0, 1, (4,)), spaces.Discrete(2))
        self.free.return_value = 2**20
        with self.assertRaisesRegex(utils.SestetError, "Lower ReplaySettings.capacity"):
            training.Replay.for_agent(agent, 1)
