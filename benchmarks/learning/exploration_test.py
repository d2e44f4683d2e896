"""What agents must learn from relabelled goals and from a bonus."""

from sestet import agents, envs, testing
from tests.agents import support
from tests.training.hindsight_test import with_hindsight


class ExplorationTest(support.TestCase):
    def test_dqn_learns_to_flip_bits_and_logs_its_successes(self):
        env = envs.load("BitFlip-v0", 16, bits=10)
        agent = with_hindsight(
            agents.DQN, env, hidden_sizes=(64,), n_step=1, learning_rate=3e-3
        )
        lines = support.train(agent, env, 40_000, xla=True, eval_every=40_000)
        self.assertLess(lines[0]["success_rate"], 0.1)
        self.assertGreater(lines[-1]["success_rate"], 0.9)
        self.assertEqual(lines[-1]["eval_success_rate"], 1)

    @support.each([agents.A2C, agents.DQN])
    def test_values_include_it_and_returns_do_not(self, agent_class):
        env = testing.Probes(16, names=["constant_reward"])
        replay = {"replay": agents.ReplaySettings(warmup_steps=64, steps_per_update=16)}
        agent = agent_class(
            env.observation_spec,
            env.action_spec,
            hidden_sizes=(8,),
            rollout_length=1,
            learning_rate=agents.LinearSchedule(0.03, 0, 6000),
            **replay if agent_class is agents.DQN else {},
        )
        line = support.train(
            agent, env, 6000, bonus=lambda batch: 2 * batch.reward, eval_every=6000
        )[-1]
        self.assertAllClose(agent.value(env.reset(0)[1], {}), [3] * 16, atol=0.05)
        self.assertEqual(
            [line[key] for key in ("bonus", "episode_return", "eval_return")], [2, 1, 1]
        )
