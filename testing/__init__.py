"""`tf.test.TestCase` bases for your own agent or environment, and probe tasks."""

from sestet.testing.agent_case import AgentTestCase
from sestet.testing.environment_case import EnvironmentTestCase
from sestet.testing.probes import Probes

__all__ = ["AgentTestCase", "EnvironmentTestCase", "Probes"]
