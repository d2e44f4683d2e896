"""Critics and students that learn with `privileged`, and exports that do without it."""

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from sestet import agents, training
from tests.training import fakes
from tests.training.privileged_test import (
    CASES,
    SEEN,
    SPECS,
    Levels,
    Secret,
    Sum,
    blind,
    make_a2c,
)


class PrivilegedTest(fakes.TestCase):
    def test_the_critic_learns_the_secret_and_every_export_the_cue(self):
        run = self.folder / "run"
        agent = make_a2c(*SPECS, learning_rate=agents.LinearSchedule(0.03, 0, 20_000))
        training.Trainer(agent, Secret(64), run, eval_env=blind(), xla=False).run(
            20_000
        )
        values = agent.value(CASES, agent.initial_state(4))
        self.assertAllClose(values, [0, 2, 0, 2], atol=0.1)
        self.assertContainsSubset(training.evaluate(run, blind(), 8).returns, {0, 2})

        onnx, litert = (str(self.folder / x) for x in ("a.onnx", "a.tflite"))
        for path in (onnx, litert):
            training.export(run, path)
        session = onnxruntime.InferenceSession(onnx)
        inputs = {
            x.name: SEEN["cue"].numpy()
            if "cue" in x.name
            else np.zeros([4, *x.shape[1:]], np.float32)
            for x in session.get_inputs()
        }
        self.assertEmpty([x for x in inputs if "privileged" in x])
        self.assertAllEqual(session.run(["action"], inputs)[0], [0, 0, 1, 1])
        step = Interpreter(litert).get_signature_runner("serving_default")
        self.assertAllEqual(step(**inputs)["action"], [0, 0, 1, 1])

    def test_the_student_learns_the_teachers_mean_given_what_it_sees(self):
        specs = Levels.observation_spec, Levels.action_spec
        student = training.DAgger(
            *specs,
            teacher=Sum(*specs),
            hidden_sizes=(),
            learning_rate=agents.LinearSchedule(0.05, 0, 16_000),
            replay=agents.ReplaySettings(steps_per_update=64),
        )
        training.Trainer(student, Levels(64), eval_every=0, xla=False).run(16_000)
        action = training.FrozenPolicy(student).act(SEEN)
        self.assertAllClose(action[:, 0], [0, 0, 0.5, 0.5], atol=0.05)
