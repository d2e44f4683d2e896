"""Signals in recordings, tables and datasets."""

import pathlib
import tempfile

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils
from tests.agents.support import TestCase
from tests.envs import fakes

_TABLE = "speed,Damage,heat,action,reward\n" + "".join(
    f"{row % 3}.5,{row},{row % 2},{'ab'[row % 2]},1\n" for row in range(6)
)


def _steps(data):
    return data.contents.store.read(0, data.rows).steps


class SignalsTest(TestCase):
    def _write(self, text):
        path = self._folder() / "logs.csv"
        path.write_text(text)
        return path

    def _folder(self):
        return pathlib.Path(self.enter_context(tempfile.TemporaryDirectory()))

    def test_recordings_keep_the_signals_that_all_of_them_have(self):
        folder = self._folder()
        for name, signals in ("a", ["cost", "motor/heat"]), ("b", ["cost"]):
            env = envs.load(fakes.Costly, 2, signals=signals)
            agent = agents.DQN(env.observation_spec, env.action_spec, hidden_sizes=())
            training.record(agent, env, folder / name, episodes=2)
        steps = _steps(training.load_data(folder / "a"))
        self.assertAllEqual(steps.signals["cost"], [1, 2, 3] * 2)
        self.assertAllEqual(steps.signals["motor/heat"], steps.action)
        both = training.load_data([folder / "a", folder / "b"])
        self.assertEqual((both.signal_names, both.rows), (("cost",), 12))

    def test_a_column_that_is_a_signal_is_no_feature(self):
        path = self._write(_TABLE)
        data = training.load_data(training.Table(path, signals={"cost": "damage"}))
        self.assertAllEqual(_steps(data).signals["cost"], range(6))
        features = data.action_spec.schema.features
        self.assertEqual([x.name for x in features], ["speed", "heat"])
        self.assertIn("Damage: the signal 'cost'", data.description)
        # A later table of the same policy needs no setting, and may lack the column.
        self.assertEqual(training.load_data(path, data).signal_names, ("cost",))
        path = self._write("speed,heat,action,reward\n0.5,1,a,1\n")
        self.assertEqual(training.load_data(path, data).signal_names, ())

    def test_a_table_for_an_environment_has_its_signals(self):
        path = self._write("x,y,cost,action,reward\n0.5,1,0.5,2,1\n1,2.5,0.25,3,1\n")
        data = training.load_data(path, envs.load(fakes.Costly, signals=["cost"]))
        self.assertAllEqual(_steps(data).signals["cost"], [0.5, 0.25])
        self.assertAllEqual(_steps(data).observation, [[0.5, 1], [1, 2.5]])

    def test_mistakes_in_a_table(self):
        for text, settings, message in (
            (_TABLE, {"signals": ["cots"]}, "cots"),
            (_TABLE, {"signals": "heat"}, "signals must be a list"),
            (_TABLE, {"signals": ["heat"], "observation": ["heat"]}, "another role"),
            (_TABLE + "0.5,,1,a,1\n", {"signals": ["damage"]}, "not a finite number"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                training.load_data(training.Table(self._write(text), **settings))

    def test_a_datasets_signals_reach_the_learner(self):
        seen = []

        class Watching(agents.DQN):
            def update(self, batch, *others):
                seen.append(batch)
                return super().update(batch, *others)

        x, ends = np.arange(8, dtype="f"), np.ones(8, bool)
        rows = utils.Transition(
            x[:, None], np.arange(8) % 2, x, ends, ~ends, x[:, None], (), {"cost": -x}
        )
        data = training.load_data(tf.data.Dataset.from_tensor_slices(rows))
        agent = Watching(data.observation_spec, data.action_spec, hidden_sizes=())
        training.Trainer(agent, data, eager=True).run(steps=1)
        self.assertAllEqual(seen[0].signals["cost"], -seen[0].reward)
        self.assertGreater(np.max(seen[0].reward), 0)
