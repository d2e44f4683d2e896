"""What BC, IQL, CQL and TD3+BC learn from logs whose right values are known."""

import numpy as np
import tensorflow as tf

from sestet import agents, training, utils
from tests.agents import support

LEVEL = utils.Spec((1,), tf.float32, -1, 1)
SEEN = np.zeros([1, 2], np.float32)


def learned(agent_class, spec, action, reward, seen=None, updates=1500, **settings):
    """An agent that has learned from episodes of one step."""
    seen = np.zeros([len(reward), 2], np.float32) if seen is None else seen
    ends = np.ones(len(reward), bool)
    rows = utils.Transition(seen, action, np.float32(reward), ends, ~ends, seen)
    rate = agents.LinearSchedule(1e-2, 0, updates)
    if agent_class is not agents.BC:
        settings |= {"normalize_rewards": False, "target_rate": 0.1}
    settings |= {"learning_rate": rate, "hidden_sizes": (16,)}
    agent = support.make(agent_class, spec, **settings)
    training.train_from_dataset(
        agent, tf.data.Dataset.from_tensor_slices(rows), updates
    )
    return agent


def chances(agent):
    return np.exp(agent.log_prob(SEEN.repeat(3, 0), {}, [0, 1, 2]))


class FromLogsTest(support.TestCase):
    def test_bc_matches_the_logs_even_on_a_bound(self):
        cue = np.float32(np.tile([-1, 1], 50))
        action = {
            "choice": np.int32(np.where(cue > 0, 2, np.arange(100) % 8 == 0)),
            "levels": np.stack([cue, 0.5 * cue], 1),
        }
        seen = np.stack([cue, cue], 1)
        agent = learned(
            agents.BC, support.MIXED, action, cue, seen, distribution="squashed_normal"
        )
        self.assertAllClose(
            agent.serve(seen[:2], {}, 0)[0]["levels"], action["levels"][:2], atol=0.02
        )
        drawn = agent.act(seen[:1].repeat(4000, 0), {}, 0)[0]["choice"]
        self.assertAllClose(
            np.bincount(drawn, minlength=3) / 4000, [0.74, 0.26, 0], atol=0.03
        )

    def test_iql_values_an_expectile_and_clones_by_advantage(self):
        action = np.tile([0, 1], 50)
        agent = learned(
            agents.IQL, support.CHOICE, action, action, inverse_temperature=2
        )
        self.assertAllClose(agent.value(SEEN, {}), [0.7], atol=0.02)
        odds = np.exp(2.0)
        self.assertAllClose(
            chances(agent), np.array([1, odds, 0]) / (1 + odds), atol=0.02
        )

    def test_cql_shuns_what_the_logs_lack(self):
        action = np.tile([0, 1], 50)
        plain, wary = (
            learned(
                agents.CQL, support.CHOICE, action, action - 3.0, conservative_weight=x
            )
            for x in (0.0, 1.0)
        )
        self.assertEqual(
            [int(x.serve(SEEN, {}, 0)[0][0]) for x in (plain, wary)], [2, 1]
        )

    def test_cql_values_a_rare_action_less(self):
        action, share = np.repeat([0, 1, 2], [70, 20, 10]), np.array([0.7, 0.2, 0.1])
        agent = learned(
            agents.CQL, support.CHOICE, action, action, conservative_weight=1
        )
        # At the optimum, r - q = softmax(q) / share - 1, for each logged action.
        values = np.zeros(3)
        for _ in range(200):
            pull = np.exp(values) / np.exp(values).sum() / share - 1
            values += 0.1 * (np.arange(3) - values - pull)
        self.assertAllClose(agent.value(SEEN, {}), [values.max()], atol=0.03)

    def test_continuous_cql_stays_near_the_logs(self):
        action = np.float32(np.linspace(-0.6, -0.2, 100))[:, None]
        plain, wary = (
            learned(agents.CQL, LEVEL, action, action[:, 0], conservative_weight=x)
            for x in (0.0, 1.0)
        )
        self.assertGreater(plain.serve(SEEN, {}, 0)[0][0, 0], 0.0)
        self.assertBetween(wary.serve(SEEN, {}, 0)[0][0, 0], -0.45, -0.15)

    def test_td3_balances_the_value_against_the_logged_action(self):
        # With Q = 2 + a, the best a has 1 / Q = 2 * weight * a.
        action = np.float32(np.linspace(-1, 1, 100))[:, None]
        agent = learned(agents.TD3, LEVEL, action, 2 + action[:, 0], cloning_weight=0.4)
        self.assertAllClose(agent.serve(SEEN, {}, 0)[0], [[0.5]], atol=0.03)
