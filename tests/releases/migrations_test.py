"""What migrations write out, and how a program of an older release opens its run."""

import json
import shutil

import gin
import gymnasium
import sonnet as snt
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils
from sestet.training.configuration.bindings import qualified
from sestet.training.runs import migrations
from sestet.training.runs.migrations import privileged_key
from sestet.training.runs.run_directory import RunDirectory
from tests.releases import cases, cases_0_2_0, uses
from tests.training import fakes

SPECS = cases.Cells.observation_spec, cases.Cells.action_spec
OWN_CRITIC, KERAS = "0.2.0/A2C_own_critic", "0.2.0/A2C_keras_encoder"


def run_of(name):
    return uses.folder_of(name) / "run"


def a2c(name, **changes):
    return agents.A2C(*SPECS, **cases_0_2_0.CASES[name].arguments() | changes)


class EncoderTest(fakes.TestCase, parameterized.TestCase):
    @parameterized.parameters(
        ("ppo_600_labels", 1),
        (OWN_CRITIC, 1),
        ("0.2.0/A2C_embedding", 2),
        ("0.2.0/SAC", 2),  # It has a small image.
        ("0.2.0/A2C", 2),
    )
    def test_the_version_is_written_out(self, name, version):
        record = RunDirectory(run_of(name)).read()
        self.assertEqual(record["experiment"]["agent.encoder_version"], version)

    def test_a_network_of_the_users_leaves_the_encoder_as_it_is(self):
        sizes = [a2c(OWN_CRITIC, critic=x).trunk.size for x in (None, cases.Layers())]
        self.assertEqual(sizes, [32, 32])

    @parameterized.parameters((OWN_CRITIC, "critic"), (KERAS, "encoder"))
    def test_the_users_own_object_gets_the_stored_weights(self, name, setting):
        network = cases_0_2_0.CASES[name].arguments()[setting]
        agent = a2c(name, **{setting: network})
        training.restore(agent, run_of(name))
        (folder,) = fakes.checkpoints(run_of(name))
        stored = [x.tobytes() for x in fakes.saved_tensors(folder, ["agent"]).values()]
        own = [x.numpy() for x in network.trainable_variables]
        self.assertContainsSubset([x.tobytes() for x in own], stored)
        self.assertIn(600, [len(x) for x in own])

    def test_a_given_version_is_not_overridden(self):
        run = shutil.copytree(run_of(OWN_CRITIC), self.folder / "run")
        env = uses.load_env(cases_0_2_0.CASES[OWN_CRITIC])
        agent = a2c(OWN_CRITIC, encoder_version=2, seed=uses.SEED)
        with self.assertRaisesRegex(utils.SestetError, "encoder_version is 1, not 2"):
            training.Trainer(agent, env, run)

    def test_an_encoder_for_one_hot_labels_gets_advice(self):
        (layer := snt.Linear(2))(tf.zeros([1, 600]))
        with self.assertRaisesRegex(utils.SestetError, "encoder_version=1"):
            a2c(KERAS, encoder=layer)


class CrossQActorTest(fakes.TestCase, parameterized.TestCase):
    def make(self, **settings):
        with uses.load_env(cases_0_2_0.CASES["0.2.0/CrossQ"]) as env:
            specs = env.observation_spec, env.action_spec
        return agents.CrossQ(*specs, hidden_sizes=(4,), **settings)

    @parameterized.parameters([training.restore], [training.warm_start])
    def test_it_stays_without_batch_norm(self, load):
        agent, name = self.make(), "0.2.0/CrossQ"
        self.assertTrue(agent.data_request.settings["actor_batch_norm"])
        load(agent, run_of(name))
        self.assertFalse(agent.data_request.settings["actor_batch_norm"])
        observations = uses.stored_observations(name, cases_0_2_0.CASES[name])
        self.assertAllClose(
            uses.agent_outputs(agent, observations)["greedy/0"],
            uses.stored(name, "exported")["last/greedy/0"],
        )

    def test_a_given_setting_is_not_overridden(self):
        with self.assertRaisesRegex(utils.SestetError, "policy/torso/norms"):
            training.restore(self.make(actor_batch_norm=True), run_of("0.2.0/CrossQ"))


class NamesTest(fakes.TestCase):
    def test_stored_names_of_modules_that_are_gone(self):
        names = (uses.FOLDER / "gin_names.txt").read_text().split()
        names += ["dqn.C51", "agents.schedules.LinearSchedule"]
        text = "import sestet.training.experiment\nimport sestet.agents.priors\n"
        text += "".join(f"macro_{i} = @scope/{name}\n" for i, name in enumerate(names))
        record = {"experiment": {"agent": "DQN"}}
        upgraded = migrations.upgrade_config(text, 1, record)
        self.assertEqual(migrations.upgrade_config(upgraded, 1, record), upgraded)
        gin.parse_config(qualified(upgraded))
        for i, name in enumerate(names):
            found = gin.query_parameter(f"%macro_{i}").configurable.name
            self.assertEqual(found, name.rpartition(".")[2])

    def test_a_namesake_of_the_users_is_left_alone(self):
        text = "import schedules\nschedules.LinearSchedule.steps = 3\n"
        record = {"experiment": {"agent": "DQN"}}
        self.assertEqual(migrations.upgrade_config(text, 2, record), text)

    def test_a_task_that_was_named_by_its_module(self):
        record = json.loads((run_of("0.2.0/A2C") / "run.json").read_text())
        record["experiment"]["environment"] = "sestet.envs.deep_sea:DeepSea"
        migrations.upgrade_record(record, self.folder)
        env = envs.load(record["experiment"]["environment"])
        self.assertEqual(type(env).__name__, "DeepSea")


class NestedPrivilegedTest(fakes.TestCase):
    def test_a_key_that_info_keys_had_nested_stays_there(self):
        def make():
            env = gymnasium.make("Taxi")
            space = gymnasium.spaces.Dict(privileged=env.observation_space)
            wrap = gymnasium.wrappers.TransformObservation
            return wrap(env, lambda x: {"privileged": x}, space)

        options = {"info_keys": ["prob"]}
        self.assertIn("privileged", envs.load(make, **options).observation_spec)
        experiment = {"agent": "A2C", "environment_options": options}
        record = {"experiment": experiment | {"observation/observation/privileged": ""}}
        privileged_key.STEP.record(record, self.folder)
        by_options = envs.load(make, **options)
        self.addCleanup(gin.clear_config)
        gin.parse_config(privileged_key.STEP.config("", record))
        for env in (by_options, envs.load(make, info_keys=["prob"])):
            self.assertCountEqual(env.observation_spec, ["observation", "prob"])
            self.assertIn("privileged", env.observation_spec["observation"])
