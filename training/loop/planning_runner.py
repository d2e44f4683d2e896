"""The loop of an agent that plans with its environment's simulator."""

from typing import Any

import numpy as np
import tensorflow as tf

from sestet.agents.base import Agent
from sestet.envs import graph_parameters
from sestet.envs.base import Environment
from sestet.envs.graph import GraphEnvironment
from sestet.training.bonuses.base import Bonus
from sestet.training.collecting.collection import Behaviour
from sestet.training.compiling.compilation import Mode
from sestet.training.loop.rollout_runner import RolloutRunner
from sestet.utils.errors import SestetError
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed
from sestet.utils.simulator import Rules


class _BothSeats(GraphEnvironment):
    """A game in which one agent makes every move. The reward is the first player's.

    The reward is NaN if the two players' rewards do not sum to zero, which stops the
    run.
    """

    signal_names = ()

    def __init__(self, game: Environment, rules: Rules) -> None:
        self.name, self._rules = game.name, rules
        super().__init__(game.num_envs, game.max_episode_steps)
        self.observation_spec = game.observation_spec
        self.action_spec = game.action_spec

    def initial(self, seed: Seed) -> Nest:
        return self._rules.initial(seed)

    def observe(self, state: Nest) -> Nest:
        return self._rules.observe(state)

    def transition(self, state: Nest, action: Nest, seed: Seed) -> tuple[Any, ...]:
        state, rewards, ended = self._rules.transition(state, action, seed)
        first, second = rewards[:, 0], rewards[:, -1]
        opposed = tf.abs(first + second) <= 1e-5 * tf.abs(first)
        return state, tf.where(opposed | (rewards.shape[1] == 1), first, np.nan), ended


class PlanningRunner(RolloutRunner):
    """Collects with the agent's `plan`, and gives the agent the simulator to export."""

    def __init__(
        self,
        agent: Agent,
        env: Environment,
        seed: Seed,
        mode: Mode,
        bonus: Bonus | None,
    ) -> None:
        name = type(agent).__name__
        if bonus is not None:
            raise SestetError(
                f"{name} plans with the environment's rewards, and would not see "
                "Trainer.bonus. Add the bonus in the environment's transition."
            )
        self._simulator = agent.simulator = env.simulator()
        self._frozen = None
        if env.roster is not None:
            self._frozen = graph_parameters.Frozen(env)
            env = _BothSeats(env, self._simulator.rules)
        super().__init__(agent, env, seed, mode)

    def _behaviour(self) -> Behaviour:
        def plan(env_state: Nest, observation: Nest, state: Nest, seed: Seed) -> Any:
            return *self._agent.plan(self._simulator, env_state.task, seed), state

        return super()._behaviour()._replace(plan=plan)

    def advance(self, count: int) -> None:
        if self._frozen:
            self._frozen.check()
        super().advance(count)

    def _wind_up(self) -> BaseException:
        cause = super()._wind_up()
        if isinstance(self._env, _BothSeats) and "reward is NaN" in str(cause):
            return SestetError(
                f"{self._env.name}: the players' rewards for a move are not finite, or "
                "do not add up to 0, as a search for two players needs."
            )
        return cause
