"""PPO and SAC find the known optimum of a task with a `cost_limit`, in any units."""

import tensorflow as tf
from absl.testing import parameterized

from sestet import agents, envs, training, utils


class Budget(envs.GraphEnvironment):
    """Ten steps whose worth w is 1 and 0.6 in turn. A level a pays w a - a² / 2.

    It costs a. With no limit the best level is w, for a return of 3.4 at a cost of 8.
    Within a limit of 4 it is w - 0.4, for 2.6; one level for all steps would get 2.4.
    """

    observation_spec = action_spec = utils.Spec([1], tf.float32, 0, 1)
    max_episode_steps = 10

    def __init__(self, num_envs, reward_unit=1.0, cost_unit=1.0):
        super().__init__(num_envs)
        self.reward_unit, self.cost_unit = reward_unit, cost_unit

    def initial(self, seed):
        return tf.cast(utils.random_integers(seed, [self.num_envs, 1], 2), tf.float32)

    def transition(self, state, action, seed):
        level, worth = action[:, 0], 1 - 0.4 * state[:, 0]
        reward = (worth * level - level**2 / 2) * self.reward_unit
        return 1 - state, reward, level < -1, {"cost": level * self.cost_unit}


_REPLAY = {"replay": agents.ReplaySettings(batch_size=64, capacity=20_000)}


class ConstraintsTest(parameterized.TestCase, tf.test.TestCase):
    @parameterized.named_parameters(
        ("ppo", agents.PPO, {}, 150_000, 1.0, 1.0),
        ("ppo_other_units", agents.PPO, {"rollout_length": 32}, 150_000, 1e3, 1e-4),
        ("sac", agents.SAC, _REPLAY, 12_000, 1.0, 1.0),
        ("sac_other_units", agents.SAC, _REPLAY, 12_000, 10.0, 1e4),
    )
    def test_the_optimum(self, agent_class, settings, steps, reward_unit, cost_unit):
        env = Budget(8, reward_unit, cost_unit)
        agent = agent_class(
            env.observation_spec,
            env.action_spec,
            hidden_sizes=(32, 32),
            cost_limit=4 * cost_unit,
            **settings,
        )
        lines = []
        training.Trainer(agent, env, callbacks=[lines.append], progress=False).run(
            steps
        )
        costs = [x["episode_cost"] / cost_unit for x in lines[-len(lines) // 5 :]]
        self.assertNear(sum(costs) / len(costs), 3.92, 0.1)
        within = [x for x in lines if x.get("eval_cost", 1e30) <= 4 * cost_unit]
        self.assertNear(max(x["eval_return"] for x in within) / reward_unit, 2.6, 0.08)
