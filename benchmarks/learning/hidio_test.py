"""HIDIO's values, and its discovery of skills."""

import os

import numpy as np
import tensorflow as tf

from examples import skills
from sestet import agents, testing, training
from sestet.testing import probes


class ValueTest(tf.test.TestCase):
    def test_the_scheduler_learns_the_return_in_steps_not_skills(self):
        # Both probes last an odd number of steps, so their last skill is cut short.
        env = testing.Probes(16, "continuous", ["discounting", "time_limit"])
        agent = agents.HIDIO(
            env.observation_spec,
            env.action_spec,
            hidden_sizes=(32,),
            discount=0.8,
            skill_length=2,
            skill_size=1,
            learning_rate=agents.LinearSchedule(1e-2, 0, 16_000),
            replay=agents.ReplaySettings(batch_size=32, steps_per_update=8),
            scheduler_settings={
                "target_rate": 0.2,
                "entropy": agents.EntropySettings(initial_temperature=1e-4),
            },
        )
        training.Trainer(agent, env, eval_every=0, progress=False).run(16_000)
        for name, expected in ("discounting", [2.56, 2.56]), ("time_limit", [0, 5]):
            observation = env.observe(probes.both_cues(name))
            values = agent.value(observation, agent.initial_state(2))
            self.assertAllClose(values, expected, atol=0.1)


class DiscoveryTest(tf.test.TestCase):
    """Eight discrete skills, learned with no task reward by the example."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.agent = skills.discover(steps=100_000)

    def test_the_discriminator_is_right_on_fresh_episodes(self):
        self.assertGreater(skills.fresh_accuracy(self.agent), 0.8)

    def test_fixed_skills_lead_apart_and_are_plotted(self):
        paths = skills.paths(self.agent, self.agent.skill_size)
        ends = paths[-1].mean(1)
        distances = np.linalg.norm(ends[:, None] - ends, axis=-1)
        self.assertGreater(distances[np.triu_indices(8, 1)].min(), 0.15)
        picture = os.path.join(self.get_temp_dir(), "skills.png")
        skills.plot(paths, picture)
        self.assertGreater(os.path.getsize(picture), 10_000)
