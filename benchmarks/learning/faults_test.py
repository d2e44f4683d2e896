"""The probes find a planted fault with each kind of action."""

from absl.testing import parameterized

from tests.testing import agent_case_test


class FaultsTest(agent_case_test.FaultsCase):
    @parameterized.parameters("discrete", "continuous")
    def test_an_actor_that_ignores_the_future(self, actions):
        self.assert_finds_an_actor_that_ignores_the_future(actions)
