"""A bad setting or batch is refused with its name."""

import dataclasses

import gin
import numpy as np
import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, networks, utils
from tests.agents import support
from tests.agents.support import arrays, batch_for, each, make


class SettingsTest(support.AgentsCase):
    @parameterized.parameters(
        (agents.PPO, "learning_rate", -1e-3),
        (agents.PPO, "learning_rate", "1e-3"),
        (agents.PPO, "discount", 1.5),
        (agents.PPO, "hidden_sizes", 64),
        (agents.PPO, "minibatch_size", 0),
        (agents.PPO, "recurrent", "lstm"),
        (agents.PPO, "actor", tf.tanh),
        (agents.PPO, "optimizer", "adam"),
        (agents.A2C, "distribution", "gauss"),
        (agents.A2C, "head", networks.MLP([3])),
        (agents.IMPALA, "max_ratio", 0.5),
        (agents.VMPO, "distribution", "beta"),
        (agents.VMPO, "bounds", {"mean": 0.1}),
        (agents.DQN, "epsilon", 1.5),
        (agents.DQN, "replay", None),
        (agents.C51, "max_value", -200),
        (agents.SAC, "prior", agents.UniformPrior),
        (agents.SAC, "entropy", 0.2),
        (agents.SARSA, "entropy", None),
        (agents.SARSA, "n_step", 3),
        (agents.MPO, "bounds", agents.KLBounds),
        (agents.PPO, "learning_rate", 1e999),
        (agents.PPO, "entropy_cost", np.inf),
        (agents.PPO, "hidden_sizes", (10_000_000,)),
        (agents.PPO, "rollout_length", 10**9),
        (agents.PPO, "seed", 2**63),
        (agents.PPO, "normalize_rewards", "no"),
        (agents.C51, "min_value", -np.inf),
        (agents.DQN, "epsilon", agents.LinearSchedule(100, 0.1, 10)),
        (agents.SAC, "discount", np.nan),
    )
    def test_a_bad_setting_is_named(self, agent_class, name, value):
        with self.assertRaisesRegex(utils.SestetError, name):
            make(agent_class, **{name: value})

    @parameterized.parameters(
        (agents.EntropySettings, "continuous_target", np.nan),
        (agents.KLBounds, "mean", np.nan),
        (agents.ReplaySettings, "batch_size", 10**9),
        (agents.ReplaySettings, "steps_per_update", 1e-12),
        (agents.RepeatActionPrior, "scale", np.inf),
    )
    def test_a_bad_part_of_a_setting_is_named(self, value_class, name, value):
        with self.assertRaisesRegex(utils.SestetError, name):
            value_class(**{name: value})

    @each(support.ALL)
    def test_gin_reaches_the_settings_and_they_are_checked(self, agent_class):
        self.addCleanup(gin.clear_config)
        gin.parse_config(f"{agent_class.__name__}.rollout_length = 7")
        self.assertEqual(make(agent_class).data_request.rollout_length, 7)
        for field in dataclasses.fields(agent_class):
            if isinstance(field.default, int | float):
                with self.assertRaisesRegex(utils.SestetError, field.name):
                    make(agent_class, **{field.name: "1"})

    @each([agents.PPO, agents.SAC])
    def test_the_seed_alone_decides_the_weights(self, agent_class):
        first, again, other = (
            make(agent_class, recurrent=True, seed=s) for s in (1, 1, 2)
        )
        weights = arrays(first.trainable_variables)
        self.assertNotIn(True, support.moved(weights, again.trainable_variables))
        self.assertIn(True, support.moved(weights, other.trainable_variables))

    @each([agents.PPO, agents.SAC])
    def test_a_bad_batch_is_named(self, agent_class):
        agent = make(agent_class)
        batch = batch_for(agent)
        with self.assertRaisesRegex(utils.SestetError, "batch/reward"):
            agent.update(batch._replace(reward=batch.reward[..., None]), {}, 0)
        with self.assertRaisesRegex(utils.SestetError, "weights"):
            agent.update(batch, {}, 0, np.ones([6, 1]))
        with self.assertRaisesRegex(utils.SestetError, "observation"):
            agent.act(np.zeros([2]), {}, 0)

    def test_a_choice_outside_its_space_is_named(self):
        agent = make(agents.DQN)
        with self.assertRaisesRegex(utils.SestetError, "batch/action is outside"):
            agent.update(batch_for(agent, action=np.full([4, 6], 3)), {}, 0)

    def test_a_batch_with_time_as_its_second_axis_is_refused(self):
        agent = make(agents.DQN)
        for step in (agent.update, tf.function(agent.update, autograph=False)):
            with self.assertRaisesRegex(utils.SestetError, r"\[time, batch\]"):
                step(batch_for(agent, 32, 3), {}, 0)

    @parameterized.parameters(
        (utils.Spec([2]), [[0.0, np.nan]], "NaN"),
        (support.CHOICE, [99], "outside"),
        (utils.Spec([2], tf.uint8), np.array([[0.7, 0.7]]), "dtype uint8"),
    )
    def test_an_observation_outside_its_space_is_named(self, spec, rows, message):
        agent = make(agents.DQN, None, spec)
        for call in (agent.value, lambda *x: agent.act(*x, 0)):
            with self.assertRaisesRegex(utils.SestetError, f"observation.*{message}"):
                call(rows, {})

    def test_a_bad_state_is_named(self):
        agent = make(agents.A2C, recurrent=True)
        for state, message in (
            (None, "state: expected a nest"),
            (agent.initial_state(3), r"state/core/0: expected shape \(2, 8\)"),
        ):
            with self.assertRaisesRegex(utils.SestetError, message):
                agent.act(np.zeros([2, 2]), state, 0)

    def test_a_schedule_that_branches_in_python_is_explained(self):
        agent = make(agents.A2C, learning_rate=lambda steps: max(0.0, 1 - steps))
        with self.assertRaisesRegex(utils.SestetError, "tf.maximum"):
            tf.function(agent.update, autograph=False)(batch_for(agent), {}, 0)

    def test_a_first_scale_that_could_not_learn_is_refused(self):
        with self.assertRaisesRegex(utils.SestetError, "initial_scale.* 7.4"):
            make(agents.A2C, initial_scale=10.0)
