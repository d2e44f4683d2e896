"""The agents that the suite does not run in a `tf.compat.v1.Session`."""

from absl.testing import parameterized

from sestet.training import experiment
from tests.training import guest_test


class SessionsTest(guest_test.SessionCase):
    @parameterized.named_parameters(
        (name, agent_class)
        for name, agent_class in experiment.built_in_agents().items()
        if name not in guest_test.IN_A_SESSION
    )
    def test_a_session_gives_what_eager_execution_does(self, agent_class):
        self.assertSameInASession(agent_class)
