"""A setting that the compiled loop would ignore stops the run, after a save."""

import dataclasses

from sestet import agents, envs, utils
from sestet.training.loop.traced_settings import TracedSettings
from sestet.training.runs import experiment_record, migrations
from tests.training import fakes


@dataclasses.dataclass(eq=False, repr=False)
class WithRate(fakes.Scripted):
    observation_space: dataclasses.InitVar[object]
    action_space: dataclasses.InitVar[object]
    learning_rate: float = 0.1

    def __post_init__(self, *spaces):
        fakes.Scripted.__init__(self, *spaces)


class TracedSettingsTest(fakes.TestCase):
    def test_only_another_value_is_refused(self):
        def assign(line):
            trainer.agent.learning_rate = float("0.1" if line["step"] < 10 else "0.2")

        settings = {"log_every": 5, "callbacks": [assign]}
        env = envs.load(fakes.Counter)
        trainer = fakes.trainer(WithRate, env, self.folder, **settings)
        for _ in range(2):
            with self.assertRaisesRegex(utils.SestetError, "WithRate.learning_rate"):
                trainer.run(100)
            self.assertEqual(trainer.agent.updates, 2)
        self.assertEqual(int(fakes.checkpoints(self.folder)[-1].name), 10)

    def test_loading_a_run_is_refused_only_if_it_rebuilds_the_networks(self):
        specs = fakes.Walk.observation_spec, fakes.Walk.action_spec
        for layer_norm in (False, True):
            settings = {"layer_norm": layer_norm, "encoder_version": 1}
            saved = agents.SAC(*specs, hidden_sizes=(2,), **settings)
            record = {"experiment": experiment_record.describe_agent(saved)}
            traced = TracedSettings(agent := agents.SAC(*specs, hidden_sizes=(2,)))
            migrations.adapt_agent(agent, record)  # As `restore` and `warm_start` do.
            self.assertEqual((agent.encoder_version, agent.layer_norm), (1, layer_norm))
            self.assertEqual(traced.complaint() is not None, layer_norm)
