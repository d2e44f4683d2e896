"""Gymnasium vector environments, in any autoreset mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces, vector

from sestet.envs.adapters import partial_resets
from sestet.envs.host import layers
from sestet.envs.host.arrays import Layout, Leaves
from sestet.envs.host.environment import HostEnvironment, describe
from sestet.envs.host.goal_judge import GoalJudge
from sestet.envs.host.info import info_row
from sestet.envs.host.interrupts import Interrupted
from sestet.envs.host.observations import Reading
from sestet.envs.host.serial import longest
from sestet.envs.host.step_buffer import StepBuffer, assign
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY


def autoreset_mode(env: Any) -> vector.AutoresetMode:
    """A vector environment's autoreset mode; by default, next-step."""
    # The attribute comes first: instances may share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None)
    mode = mode or env.metadata.get("autoreset_mode", vector.AutoresetMode.NEXT_STEP)
    return vector.AutoresetMode(mode)


class VectorEnvironment(HostEnvironment):
    """Adapts a `gymnasium.vector.VectorEnv`.

    Unless it uses same-step autoreset, environments whose episode ended are reset at
    once through `reset_mask`, so that a next-step reset never takes place.
    """

    def __init__(self, name: str, env: Any, reading: Reading) -> None:
        self._env = env
        self._space, action_space = self._spaces(env)
        super().__init__(name, env.num_envs, self._space, action_space, reading)
        self._logs = bool(reading.log_keys)
        self._lost_process = False
        self._same_step = autoreset_mode(env) is vector.AutoresetMode.SAME_STEP
        self._standard = isinstance(
            env.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv
        )
        if forgets_resets(env.unwrapped):
            raise SestetError(
                f"{name}: without shared memory, an AsyncVectorEnv resets twice. Make "
                "it with shared_memory=True, or with another autoreset_mode."
            )
        self.max_episode_steps = self._time_limit(env.unwrapped)
        if isinstance(env.unwrapped, vector.SyncVectorEnv):
            self.note_stacks(layers.stack_size(env.unwrapped.envs[0]))

    def _goal_judge(self) -> Any:
        member = base = self._env.unwrapped
        if isinstance(base, vector.SyncVectorEnv):
            member = base.envs[0]
        elif isinstance(base, vector.AsyncVectorEnv):
            # Use a local copy, since an error in a member would end its process.
            member = base.env_fns[0]()
        return GoalJudge(member) if layers.judges_goals(member) else None

    def _time_limit(self, base: Any) -> int | None:
        if isinstance(base, vector.SyncVectorEnv):
            return longest(map(layers.time_limit, base.envs))
        if isinstance(base, vector.AsyncVectorEnv):
            # Asking for an attribute that a member lacks would end its process.
            has = base.call("has_wrapper_attr", "_max_episode_steps")
            return longest(base.get_attr("_max_episode_steps")) if all(has) else None
        return layers.time_limit(base)

    def _driven(self) -> list[Any]:
        base = self._env.unwrapped
        inner = base.envs if isinstance(base, vector.SyncVectorEnv) else []
        return [base, *(layer for env in inner for layer in layers.layers_of(env))]

    def _members(self) -> Sequence[Any]:
        base = self._env.unwrapped
        return base.envs if isinstance(base, vector.SyncVectorEnv) else ()

    def _ask(self, verb: str, name: str, arguments: Sequence[Any]) -> list[Any]:
        base = self._env.unwrapped
        if not isinstance(base, vector.AsyncVectorEnv):
            return super()._ask(verb, name, arguments)
        if verb == "lacks":
            return [None if x else [""] for x in base.call("has_wrapper_attr", name)]
        if verb == "get":
            return list(base.call("get_wrapper_attr", name))
        if verb == "set":
            base.set_attr(name, [value for (value,) in arguments])
            return []
        args, kwargs = arguments[0]
        return [(result, ()) for result in base.call(name, *args, **kwargs)]

    def _spaces(self, env: Any) -> tuple[Space, Space]:
        """One environment's observation space and action space."""
        return env.single_observation_space, env.single_action_space

    def _first_info(self) -> Mapping[str, Any]:
        return info_row(self._env.reset()[1], 0)

    def _see(
        self, value: Any, info: Any, layout: Layout, terminated: Any = None
    ) -> Leaves:
        """The agent's view of a batch of observations, as new arrays."""
        if not self.observer.changes:
            return layout.copy(value)
        batch = layout.empty()
        for index in range(len(batch[0])):
            over = terminated is not None and terminated[index]
            row = _row(self._space, value, index)
            layout.write(batch, index, self.observer(row, info_row(info, index), over))
        return batch

    def _reset(self, env_seeds: list[int]) -> Leaves:
        # Other vector environments take one seed and count up from it, within the int32
        # range.
        seed = env_seeds if self._standard else env_seeds[0] // 2
        value, info = self._env.reset(seed=seed)
        self._info_has_a_mask = MASK_KEY in info_row(info, 0)
        return self._see(value, info, self._observation)

    def _step(self, actions: Leaves, out: StepBuffer) -> None:
        value, *outcome, info = self._send(actions)
        for leaf, target, array in zip(
            self._step_leaves[:3], out.leaves[:3], outcome, strict=True
        ):
            target[...] = leaf.convert(array, leaf.batch_shape)
        terminated, done = out.terminated, out.terminated | out.truncated
        shown = self._see(
            value, info, self._observation, None if self._same_step else terminated
        )
        assign(out.next_observation, shown)
        assign(out.observation, shown)
        if self.outcome_rules:
            self.outcome_rules.note(slice(None), info)
        if self._logs:
            for index in range(self.num_envs):
                self._totals.add_step(self._own_info(info, index, done[index]))
        if out.signals:
            self._read_signals(info, done)
        if not np.count_nonzero(done):
            return
        ended = np.flatnonzero(done).tolist()
        out.success[ended] = np.nan
        if isinstance(info, list) or "is_success" in info or "final_info" in info:
            for index in ended:
                last_info = self._own_info(info, index, True)
                out.success[index] = self._totals.add_end(last_info)
        if not self._same_step:
            assign(out.observation, self._restart(done, shown))
            return
        for index in ended:
            last = self.observer(
                _last_observation(info, index),
                self._own_info(info, index, True) if self.observer.changes else {},
                terminated[index],
            )
            self._observation.write(out.next_observation, index, last)

    def _read_signals(self, info: Any, done: np.ndarray) -> None:
        has_resets = self._same_step and done.any()
        if has_resets or not self.signals.read_columns(info):
            for index in range(self.num_envs):
                self.signals.read(index, self._own_info(info, index, done[index]))

    def _send(self, actions: Leaves) -> Any:
        """What the vector environment's `step` returns."""
        try:
            return self._env.step(self._action.pack(actions))
        except Interrupted:
            self._lost_process = True
            raise
        except (EOFError, ConnectionError) as error:
            if not isinstance(self._env.unwrapped, vector.AsyncVectorEnv):
                raise
            self._lost_process = True
            raise SestetError(
                f"a process of its AsyncVectorEnv died ({describe(error)})."
            ) from error

    def _own_info(self, info: Any, index: int, ended: bool) -> Mapping[str, Any]:
        """One environment's `info` from its step, not from the reset after it."""
        row = info_row(info, index)
        return row.get("final_info", row) if ended and self._same_step else row

    def _restart(self, done: np.ndarray, reached: Leaves) -> Leaves:
        """Resets where `done`; returns the whole batch's observation."""
        advice = (
            "Make it with autoreset_mode=AutoresetMode.SAME_STEP, or load an id or a "
            "function that makes one environment."
        )
        try:
            value, info = partial_resets.reset_some(self._env, done)
        except Exception as error:
            raise SestetError(
                f"a reset with a reset_mask raised {describe(error)} {advice}"
            ) from error
        # Environments that were not reset have no info, so their old observations are
        # put back.
        observation = self._see(value, info, self._observation, ~done)
        for leaf, new, old in zip(
            self._observation.leaves, observation, reached, strict=True
        ):
            if not (
                self._standard
                or self.observer.is_from_info(leaf)
                or np.array_equal(new[~done], old[~done])
            ):
                raise SestetError(
                    "it ignores the reset_mask option, so one episode cannot end "
                    f"without disturbing the others. {advice}"
                )
            new[~done] = old[~done]
        return observation

    def _render(self) -> Any:
        return self._env.render()[0] if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        base = self._env.unwrapped
        if isinstance(base, vector.AsyncVectorEnv) and (
            self._lost_process
            or not all(process.is_alive() for process in base.processes)
        ):
            # An orderly close would wait for a dead or hung process's answer.
            for process in base.processes:
                process.kill()
                process.join()
            base.closed = True
        self._env.close()


def _row(space: Space, batch: Any, index: int) -> Any:
    """One environment's part of a batch of observations."""
    if isinstance(space, spaces.Dict):
        return {key: _row(child, batch[key], index) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(x, part, index) for x, part in zip(space, batch, strict=True))
    return batch[index]


def _last_observation(info: Any, index: int) -> Any:
    try:
        if isinstance(info, list):
            return info[index]["final_obs"]
        return info["final_obs"][index]
    except KeyError:
        raise SestetError(
            'an episode ended with no info["final_obs"], which the same-step autoreset '
            "mode must give."
        ) from None


def forgets_resets(env: Any) -> bool:
    """Whether `env` would still reset at the next step after a masked reset."""
    return (
        isinstance(env, vector.AsyncVectorEnv)
        and not env.shared_memory
        and autoreset_mode(env) is vector.AutoresetMode.NEXT_STEP
    )
