import numpy as np
import sonnet as snt
import tensorflow as tf

from sestet import agents, utils
from tests.agents import support
from tests.agents.support import Constant, batch_for, make, set_biases, update

PLAIN = {
    "actor": Constant(),
    "critic": Constant(),
    "normalize_advantages": False,
    "normalize_rewards": False,
    "max_gradient_norm": None,
}


class PPOTest(support.AgentsCase):
    def shifted(self, **settings):
        """An agent at (0.5, 0.25, 0.25), and one row for each action from uniform."""
        agent = make(agents.PPO, support.CHOICE, **PLAIN | settings)
        batch = batch_for(agent, 1, 3, reward=[1, -1, 2], terminated=True)
        batch.extras["sample"] = tf.constant([[0, 1, 2]])
        set_biases(agent, np.log(np.float32([0.5, 0.25, 0.25])))
        return agent, batch

    def test_the_objective_is_clipped_or_penalised_or_both(self):
        kl = np.mean(np.log([2 / 3, 4 / 3, 4 / 3]))
        clipped, unclipped = -(1.2 - 0.8 + 1.5) / 3, -(1.5 - 0.75 + 1.5) / 3
        for settings, expected in (
            ({}, clipped),
            ({"kl_target": 0.01}, clipped + kl),
            ({"kl_target": 0.01, "ratio_clipping": None}, unclipped + kl),
        ):
            metrics = update(*self.shifted(**settings))
            self.assertAllClose([metrics["policy_loss"], metrics["kl"]], [expected, kl])

    def test_debug_summaries_hold_both_log_probabilities_and_both_ratios(self):
        self.assertNotIn("ratios", update(*self.shifted()))
        metrics = update(
            *self.shifted(debug_summaries=True, learning_rate=0.0, ratio_clipping=0.3)
        )
        expected = {
            "log_probabilities": np.log([0.5, 0.25, 0.25]),
            "collect_log_probabilities": np.log([1 / 3] * 3),
            "ratios": np.array([1.5, 0.75, 0.75]),
            "clipped_ratios": np.array([1.3, 0.75, 0.75]),
            "clip_fraction": 1 / 3,
            "ratio": 1.0,
        }
        self.assertAllClose({name: metrics[name] for name in expected}, expected)

    def test_the_kl_sums_over_the_leaves_of_an_action(self):
        agent = make(agents.PPO, **PLAIN)
        batch = batch_for(agent)
        set_biases(agent, [*np.log(np.float32([0.5, 0.25, 0.25])), 1.0, 2.0])
        expected = np.mean(np.log([2 / 3, 4 / 3, 4 / 3])) + (1 + 4) / 2
        self.assertNear(update(agent, batch)["kl"], expected, 1e-5)

    def test_the_kl_cost_follows_the_measured_kl(self):
        for target, cost in ((0.01, 1.5), (0.05, 1.0), (0.2, 1 / 1.5)):
            metrics = update(*self.shifted(kl_target=target, learning_rate=0.0))
            self.assertAllClose(
                [metrics["final_kl"], metrics["kl_cost"]], [0.056633, cost]
            )

    def test_an_update_stops_once_the_kl_is_past_its_limit(self):
        for limit, steps in ((1e-4, 2), (10.0, 4)):
            agent = make(agents.PPO, epochs=4, learning_rate=0.05, kl_limit=limit)
            self.assertEqual(update(agent, batch_for(agent))["gradient_steps"], steps)

    def test_a_value_stops_moving_once_it_is_past_the_clip(self):
        for clipping, expected in ((None, 1 - 0.9**4), (0.15, 1 - 0.9**2)):
            sgd = snt.optimizers.SGD(0.1)
            agent = make(
                agents.PPO, epochs=4, optimizer=sgd, value_clipping=clipping, **PLAIN
            )
            batch = batch_for(agent, 1, 1, reward=1, terminated=True)
            update(agent, batch)
            self.assertAllClose(
                support.values_of(agent, batch.observation), [[expected]]
            )

    def test_schedules_follow_the_steps_that_updates_have_seen(self):
        agent, batch = self.shifted(
            learning_rate=agents.LinearSchedule(0.0, 1e-6, 6),
            ratio_clipping=agents.LinearSchedule(0.6, 0.0, 6),
            entropy_cost=lambda steps: steps / 3,
            value_cost=0.0,
        )
        for rate, fraction, cost in (
            (0, 0, 0),
            (5e-7, 1 / 3, 1),
            (1e-6, 1, 2),
            (1e-6, 1, 3),
        ):
            m = update(agent, batch)
            self.assertNear(m["learning_rate"], rate, 1e-12)
            self.assertNear(m["clip_fraction"], fraction, 1e-6)
            self.assertNear(m["policy_loss"] - m["loss"], cost * m["entropy"], 1e-5)
        self.assertEqual(agent.steps.numpy(), 12)

    def test_each_distribution_learns_toward_the_better_side(self):
        space = utils.Spec((1,), tf.float32, 2, 6)
        for distribution in ("normal", "squashed_normal", "beta"):
            agent = make(
                agents.PPO,
                space,
                distribution=distribution,
                actor=Constant(),
                learning_rate=0.1,
            )
            batch = batch_for(agent, 1, 200, terminated=True)
            self.assertAllInRange(batch.action, 2, 6)
            update(agent, batch._replace(reward=batch.action[..., 0]))
            greedy = agent.act(batch.observation[0], {}, 0, greedy=True)[0]
            self.assertAllGreater(greedy, 4.1)
