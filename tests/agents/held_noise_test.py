"""gSDE: noise that is a held matrix times the policy's features."""

import numpy as np
import tensorflow as tf

from sestet import agents, envs, networks, training, utils
from sestet.testing import rollouts
from tests.agents import support
from tests.agents.support import each

FREE = utils.Spec((2,))
AGENTS = (agents.PPO, agents.SAC, agents.TQC)


def make(agent_class, action_spec=FREE, observation_spec=support.VECTOR, **settings):
    settings = {"distribution": "state_dependent", "noise_period": 3} | settings
    return support.make(agent_class, action_spec, observation_spec, **settings)


def noise(agent, observation, state, seed):
    action, _, after = agent.act(observation, state, seed)
    return (action - agent.act(observation, state, seed, True)[0]).numpy(), after


class HeldNoiseTest(support.AgentsCase):
    @each(AGENTS)
    def test_each_environment_holds_its_noise_for_a_period_or_an_episode(self, cls):
        agent, seen = make(cls), tf.ones([2, 2])
        state, draws = agent.initial_state(2), []
        for step in range(6):
            drawn, state = noise(agent, seen, state, step)
            state = agent.reset_state(state, [False, step == 1])
            draws.append(drawn)
        changes = np.any(np.diff(draws, axis=0), 2).T
        self.assertAllEqual(changes, [[0, 0, 1, 0, 0], [0, 1, 0, 0, 1]])
        self.assertNotAllClose(draws[0][0], draws[0][1])

    def test_it_is_linear_in_the_unit_features(self):
        agent = make(agents.PPO, actor=networks.MLP([]), normalize_observations=False)
        state = agent.act(tf.zeros([1, 2]), agent.initial_state(1), 0)[2]
        points = np.float32([[0, 0], [1, 0], [0, 1], [3, -2]])
        origin, x, y, other = (
            noise(agent, point[None], state, 1)[0] * np.hypot(1, np.hypot(*point))
            for point in points
        )
        self.assertAllClose(
            other, origin + 3 * (x - origin) - 2 * (y - origin), atol=1e-4
        )

    def test_samples_follow_the_distribution_that_learning_scores(self):
        agent = make(agents.PPO, support.MIXED, initial_scale=0.5)
        for variable in agent.heads.policy.head.trainable_variables:
            variable.assign(utils.random_normal(1, variable.shape.as_list()) / 2)
        seen = tf.tile([[1.0, -2.0]], [8000, 1])
        extras = agent.act(seen, agent.initial_state(8000), 0)[1]
        policy = agent.heads.policy.from_parameters(extras["parameters"])
        drawn = (extras["sample"]["levels"] - policy["levels"].mean()).numpy()
        self.assertAllClose(drawn.mean(0), [0, 0], atol=0.05)
        self.assertAllClose(drawn.std(0), policy["levels"].stddev()[0], rtol=0.03)
        self.assertNear(np.corrcoef(drawn.T)[0, 1], 0, 0.04)
        shares = np.bincount(extras["sample"]["choice"]) / 8000
        self.assertAllClose(shares, policy["choice"].probs_parameter()[0], atol=0.02)

    def test_ppo_starts_at_a_ratio_of_one_shuffles_rows_and_learns_the_noise(self):
        env = envs.load("Pendulum-v1", 1)
        specs = env.action_spec, env.observation_spec
        whole, parts = (
            make(agents.PPO, *specs, rollout_length=4, minibatch_size=size)
            for size in (None, 1)
        )
        data = rollouts.collect(whole, env)
        head = whole.heads.policy.head.trainable_variables
        before = support.arrays(head)
        self.assertAllClose(whole.update(*data, 0).metrics["ratio"], 1)
        self.assertNotIn(False, support.moved(before, head))
        self.assertEqual(parts.update(*data, 0).metrics["gradient_steps"], 4)

    def test_it_trains_on_the_host_and_its_greedy_export_needs_no_state(self):
        env = envs.load("Pendulum-v1", 2, "gym")
        agent = make(
            agents.PPO, env.action_spec, env.observation_spec, rollout_length=4
        )
        self.assertNear(
            support.train(agent, env, 8, eager=True, log_every=8)[-1]["ratio"], 1, 1e-4
        )
        training.export(agent, path := self.get_temp_dir() + "/policy")
        policy, seen = tf.saved_model.load(path), tf.ones([1, 3])
        state = agent.initial_state(1)
        self.assertAllClose(policy.act(seen), agent.act(seen, state, 0, True)[0])
        first, state = policy.sample(seen, state, 1)
        self.assertAllEqual(policy.sample(seen, state, 2)[0], first)

    def test_where_it_cannot_serve_it_is_refused(self):
        for cls, spec, name, pattern in (
            (agents.PPO, support.CHOICE, "state_dependent", "continuous actions"),
            (agents.IMPALA, FREE, "state_dependent", "PPO and A2C can"),
            (agents.VMPO, FREE, "state_dependent", "PPO and A2C can"),
            (agents.SAC, FREE, "beta", "'squashed_normal' or 'state_dependent'"),
        ):
            with self.assertRaisesRegex(utils.SestetError, pattern):
                support.make(cls, spec, distribution=name)
