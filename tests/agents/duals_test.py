"""Temperatures and Lagrange multipliers move toward their constraints."""

import numpy as np
from absl.testing import parameterized

from sestet import agents
from tests.agents import support
from tests.agents.support import batch_for, each, make, update


def directions(agent, batch, *names):
    """Whether each metric rises (1) or falls (-1) through one update."""
    before, after = update(agent, batch), update(agent, batch)
    return [np.sign(after[name] - before[name]) for name in names]


def move_policy(agent, logits=(0, 0, 0), means=(0, 0), log_scales=(0, 0)):
    """Moves the learning policy for `support.MIXED`, and not any target policy."""
    outputs = np.float32([*logits, *means, *log_scales])
    for variable in agent.trainable_variables:
        if "log_scale" in variable.name:
            variable.assign(outputs[5:])
        elif variable.shape in ([5], [7]):
            variable.assign(outputs[: variable.shape[0]])


class TemperatureTest(support.AgentsCase):
    @parameterized.parameters((2.0, 0.1, [1, -1]), (-2.0, 0.9, [-1, 1]))
    def test_each_kind_of_action_has_its_own(self, continuous, discrete, expected):
        entropy = agents.EntropySettings(
            continuous_target=continuous, discrete_target=discrete
        )
        agent = make(agents.SAC, entropy=entropy)
        move_policy(agent, logits=(2, 0, 0))  # About 0.6 of the greatest entropy.
        names = "continuous_temperature", "discrete_temperature"
        self.assertEqual(directions(agent, batch_for(agent), *names), expected)

    @parameterized.parameters((2.0, 1), (-2.0, -1))
    def test_sarsa(self, target, expected):
        agent = make(
            agents.SARSA, entropy=agents.EntropySettings(continuous_target=target)
        )
        moves = directions(agent, batch_for(agent), "continuous_temperature")
        self.assertEqual(moves, [expected])


class TrustRegionTest(support.AgentsCase):
    @each([agents.MPO, agents.VMPO])
    def test_a_multiplier_grows_only_while_its_bound_is_broken(self, agent_class):
        names = "alpha_discrete", "alpha_mean", "alpha_spread"
        for move, expected in (
            ({"logits": (1, 0, 0)}, [1, -1, -1]),
            ({"means": (1, 0)}, [-1, 1, -1]),
            ({"log_scales": (0, 0.5)}, [-1, -1, 1]),
        ):
            agent = make(agent_class, learning_rate=0.0, normalize_observations=False)
            batch = batch_for(agent)
            move_policy(agent, **move)
            self.assertEqual(directions(agent, batch, *names), expected, move)

    @each([agents.MPO, agents.VMPO])
    def test_bounds_for_each_dimension(self, agent_class):
        agent = make(agent_class, bounds=agents.KLBounds(per_dimension=True))
        batch = batch_for(agent)
        move_policy(agent, means=(1, 0), log_scales=(0, 0.5))
        metrics = update(agent, batch)
        spread = 0.5 + np.exp(-1) / 2 - 0.5
        self.assertAllClose(
            [metrics["kl_mean"], metrics["kl_spread"]], [0.25, spread / 2], rtol=0.03
        )
        multipliers = agent.region._multipliers
        self.assertAllEqual(multipliers["mean"]() > 1, [True, False])
        self.assertAllEqual(multipliers["spread"]() > 1, [False, True])

    @each([agents.MPO, agents.VMPO])
    def test_the_temperature_rises_while_the_weights_are_too_uneven(self, agent_class):
        for bound, expected in ((1e-6, 1), (5.0, -1)):
            agent = make(agent_class, bounds=agents.KLBounds(reweighting=bound))
            self.assertEqual(
                directions(agent, batch_for(agent), "temperature"), [expected]
            )
