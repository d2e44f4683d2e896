"""A list of Gymnasium environments, stepped one after another."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sestet.envs.host import layers
from sestet.envs.host.arrays import Leaves
from sestet.envs.host.environment import HostEnvironment
from sestet.envs.host.goal_judge import GoalJudge
from sestet.envs.host.observations import Reading, SpaceError, same_space
from sestet.envs.host.outcomes import Discounts
from sestet.envs.host.step_buffer import StepBuffer, assign
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY
from sestet.utils.signals import COST


class SerialEnvironment(HostEnvironment):
    """Batches objects that have the interface of `gymnasium.Env`.

    Args:
        name: What errors call the environment.
        envs: The members, which have equal spaces.
        reading: What to take from their observations and `info`.
        owner: The vector environment that they came from, which closes them.
    """

    def __init__(
        self, name: str, envs: Sequence[Any], reading: Reading, owner: Any = None
    ) -> None:
        self.envs = list(envs)
        self._to_close = [*envs] if owner is None else [owner]
        for attribute in ("observation_space", "action_space"):
            first, *others = (getattr(env, attribute, None) for env in envs)
            if first is None:
                raise SpaceError(f"{name} has no {attribute}. Set it in __init__.")
            for other in others:
                if not same_space(first, other):
                    raise SpaceError(
                        f"{name}: every environment needs the same {attribute}, "
                        f"got {first} and {other}."
                    )
        super().__init__(
            name, len(envs), envs[0].observation_space, envs[0].action_space, reading
        )
        self.max_episode_steps = longest(map(layers.time_limit, envs))
        self.note_stacks(layers.stack_size(envs[0]))
        if any(map(layers.gives_discounts, envs)):
            self.outcome_rules = Discounts(self.num_envs)
        self.any_thread = all(map(layers.runs_on_any_thread, envs))
        self._reads_steps = bool(self.observer.changes or reading.log_keys)

    def _first_info(self) -> Mapping[str, Any]:
        return checked_reset(self.envs[0].reset(seed=0))[1]

    def _goal_judge(self) -> Any:
        first = self.envs[0]
        return GoalJudge(first) if layers.judges_goals(first) else None

    def _members(self) -> Sequence[Any]:
        return self.envs

    def _driven(self) -> list[Any]:
        return [layer for env in self.envs for layer in layers.layers_of(env)]

    def _reset(self, env_seeds: list[int]) -> Leaves:
        observation = self._observation.empty()
        for index, result in enumerate(self._reset_all(env_seeds)):
            self._observation.write(observation, index, self._see(result))
        return observation

    def _reset_all(self, env_seeds: list[int]) -> Iterable[Any]:
        """Each `reset`'s result, lazily, since they may all reuse one array."""
        pairs = zip(self.envs, env_seeds, strict=True)
        return (env.reset(seed=seed) for env, seed in pairs)

    def _see(self, reset_result: Any) -> Any:
        value, info = checked_reset(reset_result)
        if MASK_KEY in info:
            self._info_has_a_mask = True
        return self.observer(value, info)

    def _read(self, index: int, value: Any, terminated: Any, info: Any) -> Any:
        """Reads a step's `info`, and returns the observation that the agent sees."""
        info = info or {}
        self._totals.add_step(info)
        self.signals.read(index, info)
        if self.outcome_rules:
            self.outcome_rules.note(index, info)
        return self.observer(value, info, bool(self._terminated.scalar(terminated)))

    def _step(self, actions: Leaves, out: StepBuffer) -> None:
        rows, write = self._action.rows(actions), self._observation.write
        reached, rewards = out.next_observation, out.reward
        out.terminated.fill(False)
        out.truncated.fill(False)
        ended, reads_steps = [], self._reads_steps or self.outcome_rules or out.signals
        for index, env in enumerate(self.envs):
            result = env.step(rows[index])
            try:
                value, reward, terminated, truncated, info = result
            except (TypeError, ValueError):
                value, reward, terminated, truncated, info = self._with_cost(result)
                reads_steps = True
            if reads_steps:
                value = self._read(index, value, terminated, info)
            write(reached, index, value)
            if not isinstance(reward, float):
                reward = self._reward.scalar(reward)
            rewards[index] = reward
            if terminated is not False or truncated is not False:
                terminated = self._terminated.scalar(terminated)
                truncated = self._truncated.scalar(truncated)
                if terminated or truncated:
                    out.terminated[index], out.truncated[index] = terminated, truncated
                    out.success[index] = self._totals.add_end(info)
                    ended.append(index)
        assign(out.observation, reached)
        for index in ended:
            write(out.observation, index, self._see(self.envs[index].reset()))

    def _with_cost(self, result: Any) -> tuple[Any, ...]:
        """Moves a six-value step's cost into `info`, and reads it from now on."""
        if not (isinstance(result, tuple | list) and len(result) == 6):
            raise SestetError(
                "step must return (observation, reward, terminated, truncated, info), "
                f"or those with a cost after the reward; got {reprlib.repr(result)}."
            ) from None
        self.signals.add([COST])
        value, reward, cost, terminated, truncated, info = result
        return value, reward, terminated, truncated, {**(info or {}), COST: cost}

    def _render(self) -> Any:
        env = self.envs[0]
        return env.render() if env.render_mode == "rgb_array" else None

    def close(self) -> None:
        while self._to_close:
            self._to_close.pop().close()


def longest(limits: Iterable[int | None]) -> int | None:
    """The time limit of a batch whose members have `limits`."""
    known = [limit or 0 for limit in limits]
    return max(known) if all(known) else None


def checked_reset(result: Any) -> tuple[Any, dict]:
    """The observation and the `info` in what `reset` returned."""
    if not (
        isinstance(result, tuple | list)
        and len(result) == 2
        and isinstance(result[1], dict | None)
    ):
        raise SestetError(
            f"reset must return (observation, info), got {reprlib.repr(result)}."
        )
    return result[0], result[1] or {}
