"""What particular agents must learn, beyond the probes."""

import numpy as np
import tensorflow as tf

from sestet import agents, envs, utils
from sestet.testing.rollouts import collect
from tests.agents import support
from tests.agents.quantiles_test import COLD
from tests.agents.support import Constant, batch_for, each, make

ACTIONS = {"choice": support.CHOICE, "level": utils.Spec((1,), tf.float32, -1, 1)}


class Idle(envs.GraphEnvironment):
    """Shows nothing and pays nothing, which leaves a policy to its prior."""

    observation_spec, action_spec = utils.Spec((1,)), ACTIONS
    max_episode_steps = 10

    def initial(self, seed):
        return tf.zeros([self.num_envs, 1])

    def transition(self, state, action, seed):
        return state, state[:, 0], state[:, 0] > 0


def fit(agent, reward, updates=600, **fields):
    """Updates on fresh rewards, which `reward(seed)` draws, compiled."""
    batch = batch_for(agent, 1, 256, **fields)

    @tf.function(jit_compile=True, autograph=False)
    def step(seed):
        agent.update(batch._replace(reward=reward(seed)), {}, seed)

    for i in range(updates):
        step(tf.constant([0, i]))


class CartPoleTest(support.TestCase):
    def test_ppos_kl_penalty_alone_learns_cartpole_near_its_target(self):
        env = envs.load("CartPole-v1", 8)
        agent = agents.PPO(
            env.observation_spec, env.action_spec, ratio_clipping=None, kl_target=0.01
        )
        lines = support.train(agent, env, 30_000, log_every=1)
        returns = [x["episode_return"] for x in lines[-10:] if "episode_return" in x]
        self.assertGreater(np.mean(returns), 200)
        # The penalty steers the typical update. A rare one goes ten times as far, and
        # would decide a mean. With the penalty held at 1, the median is 0.002.
        kl = np.median([line["final_kl"] for line in lines[9:]])
        self.assertBetween(kl, 0.005, 0.02)

    def test_impala_learns_cartpole_with_weights_several_updates_behind(self):
        env = envs.load("CartPole-v1", 16)
        agent = agents.IMPALA(env.observation_spec, env.action_spec, publish_period=8)
        lines = support.train(agent, env, 100_000)
        self.assertGreater(max(line["episode_return"] for line in lines), 150)
        self.assertGreater(np.mean([line["ratio_deviation"] for line in lines]), 0.02)
        self.assertAllClose([line["ratio"] for line in lines], np.ones(10), atol=0.02)


class ActorCriticTest(support.TestCase):
    def test_the_repeat_prior_smooths_actions_without_fixing_them(self):
        env = Idle(16)
        agent = make(
            agents.SAC,
            env.action_spec,
            env.observation_spec,
            hidden_sizes=(32,),
            prior=agents.RepeatActionPrior(scale=0.2),
            entropy=agents.EntropySettings(learning_rate=0.0, initial_temperature=1.0),
            replay=agents.ReplaySettings(
                capacity=4096, warmup_steps=16, steps_per_update=16
            ),
            learning_rate=0.01,
            discount=0.0,
        )

        def roughness():
            action = collect(agent, Idle(500), 4)[0].action
            choice, level = action["choice"].numpy(), action["level"].numpy()
            self.assertAllClose(np.bincount(choice[-1]) / 500, [1 / 3] * 3, atol=0.1)
            self.assertGreater(level[-1].std(), 0.4)
            return np.mean(np.diff(choice, axis=0) != 0), np.abs(
                np.diff(level, axis=0)
            ).mean()

        # Untrained, it draws each choice uniformly, and each level as the tanh of a
        # standard normal, whatever came before.
        levels = np.tanh(np.random.default_rng(0).normal(size=10**6))
        independent = [2 / 3, np.abs(np.diff(levels)).mean()]
        self.assertAllClose(roughness(), independent, atol=0.05)
        support.train(agent, env, 5_000)
        switches, jumps = roughness()
        self.assertNear(switches, 0.1 * 2 / 3, 0.03)  # As often as under the prior.
        self.assertLess(jumps, 0.3)

    @each(support.Q_ACTOR_CRITICS)
    def test_critics_see_only_actions_within_a_single_bound(self, agent_class):
        """Each step costs its action, so no value can be above 0."""

        class Cost(envs.GraphEnvironment):
            observation_spec = support.VECTOR
            action_spec = utils.Spec([2], tf.float32, [0, 3], [np.inf, 3])

            def initial(self, seed):
                return tf.zeros([self.num_envs, 2])

            def transition(self, state, action, seed):
                return state, -action[:, 0], action[:, 0] < 0

        replay = agents.ReplaySettings(warmup_steps=100, batch_size=32)
        settings = {"discount": 0.5, "learning_rate": 1e-2, "target_rate": 0.1}
        agent = make(agent_class, Cost.action_spec, replay=replay, **settings)
        support.train(agent, Cost(), 1_000)
        self.assertAllClose(agent.act([[0.0, 0.0]], {}, 0, True)[0], [[0, 3]], atol=0.1)
        self.assertBetween(float(agent.value([[0.0, 0.0]], {})[0]), -0.5, 0.5)


class QuantilesTest(support.TestCase):
    @support.each([agents.QRDQN, agents.TQC])
    def test_they_are_the_midpoints_of_a_known_distribution(self, agent_class):
        agent = make(
            agent_class,
            support.LEVELS
            if agent_class is agents.TQC
            else utils.Spec((), tf.int32, 0, 0, True),
            critic=Constant(),
            n_step=1,
            num_quantiles=4,
            huber_param=0.0,
            learning_rate=agents.LinearSchedule(0.05, 0, 600),
        )
        fit(
            agent,
            lambda s: -tf.math.log(utils.random_uniform(s, [1, 256])),
            terminated=True,
        )
        expected = -np.log(1 - np.array([1, 3, 5, 7]) / 8)
        for own in agent.critics(tf.zeros([1, 2]), tf.zeros([1, 2])):
            self.assertAllClose(own[0, 0], expected, atol=0.03)
        self.assertAllClose(
            agent.value(tf.zeros([1, 2]), {}), [expected.mean()], atol=0.03
        )

    def test_truncation_removes_the_bias_of_choosing_the_luckiest_action(self):
        # All 8 actions are worth 0, but each has been tried only 32 times.
        rewards = np.random.default_rng(0).normal(size=(1, 256)).astype(np.float32)
        action = np.arange(256, dtype=np.int32)[None] // 32
        bias, values = rewards.reshape(8, 32).mean(1).max() / (1 - 0.8), {}
        for dropped in (0, 2):
            agent = make(
                agents.TQC,
                utils.Spec((), tf.int32, 0, 7, categorical=True),
                **{"actor": Constant(), "critic": Constant(), "num_critics": 1},
                **{"dropped_quantiles": dropped, "huber_param": 0.0, "entropy": COLD},
                **{"discount": 0.8, "target_rate": 0.2},
                learning_rate=agents.LinearSchedule(0.1, 0, 600),
            )
            fit(agent, lambda _: tf.constant(rewards), action=tf.constant(action))
            values[dropped] = float(agent.value(tf.zeros([1, 2]), {})[0])
        self.assertNear(values[0], bias, 0.2 * bias)
        self.assertLess(abs(values[2]), bias / 2)
