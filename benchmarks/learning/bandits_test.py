"""The bandits that draw from their posterior have little regret on a linear task."""

from sestet import agents
from tests.agents import bandits_test, support


class RegretTest(bandits_test.Case):
    @support.each([agents.LinearThompson, agents.NeuralLinear])
    def test_it_falls_where_actions_have_features(self, agent_class):
        self.assert_regret_falls(agent_class, action_features=True)
