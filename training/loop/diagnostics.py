"""Warnings that a run cannot be learning properly, each given only once."""

import warnings

import gymnasium
from gymnasium.envs.registration import EnvSpec

from sestet.agents.base import Agent
from sestet.envs.base import Environment
from sestet.envs.host.environment import HostEnvironment
from sestet.networks.actions import ActionCodec
from sestet.utils.errors import SestetError

_TAXI = "gymnasium.envs.toy_text.taxi"


def _is_taxi(env: Environment) -> bool:
    """Whether this is Gymnasium's Taxi, whose mask only marks moves with no effect."""
    parts = [*env.made_of(), gymnasium.registry.get(env.name)]
    makers = (str(x.entry_point) for x in parts if isinstance(x, EnvSpec))
    modules = {x.partition(":")[0] for x in makers}
    return _TAXI in modules | {type(x).__module__ for x in parts}


class Diagnostics:
    """Checks an agent, its training environment if any, and its log entries."""

    def __init__(self, agent: Agent, env: Environment | None) -> None:
        self._agent, self._env, request = agent, env, agent.data_request
        self._optimizers, self._alarms = request.optimizers, request.alarms or {}
        self._said: set[str] = set()

    def _say(self, cause: str, warning: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            warnings.warn(warning, stacklevel=5)

    def look_ahead(self, steps: int) -> None:
        """Warns of problems that will affect the next `steps` steps."""
        now, name = float(self._agent.steps.numpy()), type(self._agent).__name__
        ahead = now, now + steps / 2, now + steps
        if any(all(x.rate_at(at) == 0 for at in ahead) for x in self._optimizers):
            self._say(
                "rate",
                f"The learning rate is 0 from the agent's step {now:,.0f} on, so its "
                f"weights will not move. Change {name}.learning_rate; after a schedule "
                "has ended, training.warm_start or --start_from restarts the schedule.",
            )
        if complaint := self._unread_mask():
            self._say("mask", complaint)

    def _unread_mask(self) -> str | None:
        env = self._env
        is_unread = isinstance(env, HostEnvironment) and env.ignores_a_mask()
        if not (env and is_unread and ActionCodec(env.action_spec).discrete):
            return None
        if _is_taxi(env):
            return None
        return (
            f'{env.name} has an "action_mask" in its info, which nothing reads, so the '
            "agent may take forbidden actions. In envs.load, give "
            'info_keys=["action_mask"] to obey it, or info_keys=[] to ignore it. On '
            "the command line, that is --gin_param 'envs.load.info_keys=[...]'."
        )

    def require_a_choice(self) -> None:
        """After a new run's first reset, rejects an unused action mask in `info`.

        A user who has set other `info_keys` only gets a warning, since `info_keys=[]`
        is then not available to ignore the mask.
        """
        env, complaint = self._env, self._unread_mask()
        if complaint and env and not env.options.get("info_keys"):
            raise SestetError(complaint)

    def conclude(self, has_a_best: bool, publishes: bool) -> None:
        """At the end of a run, warns if no evaluation met the cost limit."""
        constraint = self._agent.data_request.constraint
        if constraint and not has_a_best:
            self._say(
                "limit",
                f"No evaluation has kept to the cost_limit of {constraint.limit:g}, so "
                f"the run has no best policy{' and published none' * publishes}. Train "
                "for longer, or raise the limit.",
            )

    def read(self, line: dict[str, float]) -> None:
        for metric, (most, warning) in self._alarms.items():
            if line.get(metric, most) > most:
                self._say(metric, warning)
