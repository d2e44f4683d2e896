"""HIDIO as a user meets it: acting, settings and fixed skills."""

import os

import numpy as np
import sonnet as snt
import tensorflow as tf
import tf_keras
from absl.testing import parameterized
from gymnasium import spaces

from examples import skills
from sestet import agents, envs, networks, training, utils
from sestet.testing import rollouts
from sestet.utils import specs, transition
from tests.agents import support

BOX = utils.Spec([2], tf.float32, -1, 1)


def make_agent(**settings):
    return agents.HIDIO(BOX, BOX, **{"hidden_sizes": (8,)} | settings)


class ActingTest(support.TestCase):
    def test_a_skill_lasts_k_steps_or_until_the_episode_ends(self):
        env = envs.load("SparseNavigation-v0", 2, max_episode_steps=5)
        extras = rollouts.collect(make_agent(), env, 9)[0].extras
        self.assertAllEqual(extras["step"][:, 0], [0, 1, 2, 0, 1, 0, 1, 2, 0])
        changed = np.any(np.diff(extras["skill"], axis=0), -1)
        self.assertAllEqual(changed, extras["step"][1:] == 0)

    def test_the_schedulers_memory_moves_once_a_skill(self):
        agent = make_agent(recurrent=True, skill_length=2)
        states = [agent.initial_state(1)]
        for seed in range(3):
            states.append(agent.act([[0.5, 0.5]], states[-1], seed)[2])
        for part, expected in ("scheduler", [1, 0, 1]), ("worker", [1, 1, 1]):
            cores = [state[part]["core"][0][0] for state in states]
            self.assertAllEqual(np.any(np.diff(cores, axis=0), -1), expected)

    def test_uniform_skills(self):
        observation = tf.zeros([4000, 2])
        agent = make_agent(uniform_skills=True, discrete_skills=True)
        state = agent.initial_state(4000)
        skill = agent.act(observation, state, 0)[1]["skill"]
        self.assertAllClose(np.bincount(skill) / 4000, [0.25] * 4, atol=0.03)
        greedy = agent.act(observation, state, 0, greedy=True)[1]["skill"]
        self.assertAllEqual(greedy, [0] * 4000)
        agent = make_agent(uniform_skills=True)
        skill = agent.act(observation, agent.initial_state(4000), 0)[1]["skill"]
        self.assertAllClose(np.quantile(skill, [0, 0.25, 1]), [-1, -0.5, 1], atol=0.03)


class SettingsTest(support.TestCase):
    @parameterized.parameters(
        ({"skill_type": "states"}, "skill_type must be one of state, "),
        ({"skill_length": 0}, "skill_length must be a positive integer"),
        ({"discriminator": tf.identity}, "discriminator must be an instance"),
        ({"skill_encoder": None}, "skill_encoder must be True, False or"),
        ({"worker_settings": {"nstep": 2}}, "'nstep'. Did you mean 'n_step'"),
        ({"scheduler_settings": {"replay": None}}, "cannot set 'replay'"),
    )
    def test_mistakes_are_named(self, settings, message):
        with self.assertRaisesRegex(utils.SestetError, message):
            make_agent(**settings)

    def test_logged_data_is_refused(self):
        row = specs.zeros(transition.transition_spec(BOX, BOX, ()), 10)
        with self.assertRaisesRegex(
            utils.SestetError, "HIDIO cannot learn from logged"
        ):
            training.train_from_dataset(
                make_agent(), tf.data.Dataset.from_tensor_slices(row), 1
            )

    def test_each_part_learns_with_a_copy_of_a_keras_optimizer(self):
        agent = make_agent(optimizer=tf_keras.optimizers.SGD(0.1), hidden_sizes=())
        weights = [v for v in agent.trainable_variables if v.shape.rank == 2]
        before = support.arrays(weights)
        support.update(agent, support.batch_for(agent, support.rows_for(agent)))
        self.assertNotIn(False, support.moved(before, weights))

    def test_own_networks_all_learn_on_nested_masked_spaces(self):
        class Encoder(snt.Module):
            def __init__(self):
                super().__init__()
                self.linear = snt.Linear(3)

            def __call__(self, nest):
                mask = nest["action_mask"]["gear"]
                return self.linear(tf.concat([*nest["arm"], mask], 1))

        space = spaces.Dict(
            arm=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.Discrete(3)]),
            action_mask=spaces.Dict(gear=spaces.Box(0, 9, (3,))),
        )
        action_space = spaces.Dict(
            gear=spaces.Discrete(3, start=-1), push=spaces.Box(2, 6, ())
        )
        own = {name: networks.MLP([5], tf.tanh) for name in ("actor", "critic")}
        own |= {"encoder": Encoder(), "discriminator": snt.Linear(4)}
        agent = agents.HIDIO(
            space, action_space, optimizer=snt.optimizers.Adam(0.01), **own
        )

        observation = {
            "arm": (np.linspace(-1, 1, 100).reshape(50, 2), np.arange(50) % 3),
            "action_mask": {"gear": np.tile([7.0, 0, 1], [50, 1])},
        }
        rows, state = [], agent.initial_state(50)
        for seed in range(5):
            action, extras, state = agent.act(observation, state, seed)
            end = np.zeros(50, bool)
            rows.append(
                (observation, action, action["push"], end, end, observation, extras)
            )
        batch = utils.Transition(*tf.nest.map_structure(lambda *x: tf.stack(x), *rows))
        self.assertAllEqual(np.unique(batch.action["gear"]), [-1, 1])
        self.assertAllInRange(batch.action["push"], 2, 6)

        weights = [v for v in agent.trainable_variables if v.shape.rank == 2]
        before = [variable.numpy() for variable in weights]
        agent.update(batch, agent.initial_state(50), 0)
        for old, new in zip(before, weights, strict=True):
            self.assertNotAllClose(old, new)
        given = {id(m.trainable_variables[-1]) for m in own.values()}
        self.assertContainsSubset(given, map(id, weights))


class ExportTest(support.TestCase):
    def test_the_export_follows_a_fixed_skill(self):
        env = skills.open_square(1)
        agent = agents.HIDIO(
            env.observation_spec,
            env.action_spec,
            hidden_sizes=(8,),
            discrete_skills=True,
            skill_size=8,
        )
        path = os.path.join(self.get_temp_dir(), "policy")
        training.export(agent, path)
        policy = tf.saved_model.load(path)
        inputs = tf.ones([8, 2]), agent.initial_state(8), np.arange(8, dtype=np.int32)
        action, state = policy.step_with_skill(*inputs)
        self.assertAllClose((action, state), agent.step_with_skill(*inputs))
        self.assertLen(np.unique(action, axis=0), 8)

        observation, state = tf.zeros([2, 2]), policy.initial_state(2)
        _, state = policy.step_with_skill(observation, state, [5, 2])
        _, state = policy.step(observation, state)
        self.assertAllEqual(state["skill"], [5, 2])
        self.assertAllEqual(state["step"], [2, 2])
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "skill is outside"):
            policy.step_with_skill(observation, state, [8, 0])
        with self.assertRaisesRegex(utils.SestetError, "skill is outside"):
            agent.step_with_skill(observation, state, [8, 0])
