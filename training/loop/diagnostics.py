"""Warning, once for each cause, that a run cannot be learning."""

import warnings

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.envs.host.environment import HostEnvironment
from sestet.networks.actions import ActionCodec


class Doubts:
    """Looks at an agent, its training environment if any, and its lines of metrics."""

    def __init__(self, agent: Agent, env: Environment | None) -> None:
        self._agent, self._env, request = agent, env, agent.data_request
        self._optimizers, self._alarms = request.optimizers, request.alarms or {}
        self._said: set[str] = set()

    def _say(self, cause: str, warning: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            warnings.warn(warning, stacklevel=5)

    def look_ahead(self, steps: int) -> None:
        """Before so many more steps."""
        now, name = float(self._agent.steps.numpy()), type(self._agent).__name__
        ahead = now, now + steps / 2, now + steps
        if any(all(x.rate_at(at) == 0 for at in ahead) for x in self._optimizers):
            self._say(
                "rate",
                f"The learning rate is 0 from the agent's step {now:,.0f} on, so its "
                f"weights will not move. Change {name}.learning_rate; after a schedule "
                "has ended, training.warm_start or --start_from begins it afresh.",
            )
        env = self._env
        if (
            isinstance(env, HostEnvironment)
            and env.ignores_a_mask()
            and ActionCodec(env.action_spec).discrete
        ):
            self._say(
                "mask",
                f'{env.name} has an "action_mask" in its info, which nothing reads, so '
                'the agent takes forbidden actions. Set info_keys=["action_mask"] in '
                "envs.load.",
            )

    def read(self, line: dict[str, float]) -> None:
        for metric, (most, warning) in self._alarms.items():
            if line.get(metric, most) > most:
                self._say(metric, warning)
