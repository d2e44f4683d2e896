"""A setting that the compiled loop would ignore stops the run, after a save."""

import dataclasses

from sestet import envs, utils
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
