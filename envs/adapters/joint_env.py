"""PettingZoo's two interfaces, as a Gymnasium environment of joint steps."""

import copy
import dataclasses
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sestet.envs import roster
from sestet.envs.adapters.seats import PAD_ADVICE, PaddedSeat, Seat, Spaces
from sestet.envs.host import info as infos
from sestet.envs.host.observations import Reading, SpaceError, refusing_space
from sestet.utils import spaces as conversion
from sestet.utils.errors import SestetError
from sestet.utils.masks import MASK_KEY
from sestet.utils.signals import COST, checked_names

_FLAGS = ("acting", "terminated", "truncated")


class JointEnv(gymnasium.Env):
    """Steps all players of a PettingZoo environment jointly, as `Roster` describes.

    A turn-based step is one move, plus the final turns of the players whom that move
    ended.

    Attributes:
        seat_names: Each seat's name: its player's, or a generated name if the
            environment has no `possible_agents`, where players reuse seats.
    """

    def __init__(
        self,
        env: Any,
        name: str,
        reading: Reading,
        seating: roster.Seating,
        max_episode_steps: int | None = None,
    ) -> None:
        self.env, self.name, self.max_episode_steps = env, name, max_episode_steps
        self.takes_turns = isinstance(env, sys.modules["pettingzoo"].AECEnv)
        self.render_mode = getattr(env, "render_mode", None)
        self.metadata = getattr(env, "metadata", {})
        self._log_keys = (*reading.log_keys, "is_success")
        # Always include the cost: an agent with a limit asks for it only after the
        # specs are fixed.
        self.signals = checked_names([*reading.signals, COST])
        first = self._begin(0)[1]
        found = {x: first.get(x) or {} for x in env.agents}
        if not reading.ignores_info and any(MASK_KEY in x for x in found.values()):
            keys = tuple(dict.fromkeys([*reading.info_keys, MASK_KEY]))
            reading = dataclasses.replace(reading, info_keys=keys)
        self._make_seats(reading, found, seating)

        pairs = list(zip(self.seat_names, self._seats, strict=True))
        joint = roster.ledger_spec(len(pairs), self.signals)
        joint["players"] = {name: seat.spec for name, seat in pairs}
        self._state = None
        if not seating.hide_state and (spec := self._state_spec()) is not None:
            joint["state"], self._state = spec, roster.blank(spec)
        self.observation_space = conversion.space_from_spec(joint)
        self.action_space = spaces.Dict({name: seat.spaces[1] for name, seat in pairs})

    def _spaces_of(self, agent: Any) -> Spaces:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def _make_seats(
        self, reading: Reading, found: Any, seating: roster.Seating
    ) -> None:
        known = getattr(self.env, "possible_agents", None)
        self._named = None if known is None else {x: i for i, x in enumerate(known)}
        if known is not None:
            models, self.seat_names = list(known), [str(x) for x in known]
            if not known or len(set(self.seat_names)) < len(known):
                raise SpaceError(
                    f"{self.name}: possible_agents must be distinct, also as strings."
                )
        elif (most := seating.max_players) is None:
            raise SpaceError(
                f"{self.name} has no possible_agents. List them, or load it with "
                "max_players: the largest number of players with equal spaces that "
                "play at the same time. " + PAD_ADVICE
            )
        else:
            kinds = {repr(seating.pad_to or self._spaces_of(x)): x for x in found}
            models = [kinds[key] for key in sorted(kinds) for _ in range(most)]
            self.seat_names = [f"player_{i}" for i in range(len(models))]
        usual: Any = next(iter(found.values()), {})
        self._seats: list[Seat] = []
        for agent in models:
            name, own = f"{self.name}: {agent}", self._spaces_of(agent)
            rest = reading, found.get(agent, usual)
            sizes = seating.pad_to
            seat = PaddedSeat(name, sizes, *rest) if sizes else Seat(name, own, *rest)
            seat.take(agent, own)
            self._seats.append(seat)

    def _state_spec(self) -> Any:
        try:
            state = self.env.state()
        except NotImplementedError:
            return None
        except AttributeError as error:
            # PettingZoo reads `metadata` to word its NotImplementedError.
            if error.name == "metadata":
                return None
            raise
        space: Any = getattr(self.env, "state_space", None)
        if space is None and state is not None:
            space = spaces.Box(-np.inf, np.inf, np.shape(state))
        with refusing_space(f"{self.name}: state_space"):
            return None if state is None else conversion.spec_from_space(space)

    def _begin(self, seed: int | None) -> tuple[Any, Any]:
        """Resets the environment; returns any observations, and the infos."""
        result = self.env.reset(seed=seed)
        if self.takes_turns:
            result = None, self.env.infos
        elif not (isinstance(result, tuple) and len(result) == 2):
            raise SestetError("reset must return (observations, infos).")
        if not self.env.agents:
            raise SestetError("reset left `agents` empty, so nobody can act.")
        return result

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, found = self._begin(seed)
        self._seated: dict[Any, int] = {}
        self._ended: set[Any] = set()
        self._steps, self._played = 0, np.zeros(len(self._seats), np.float32)
        self._sums = np.zeros([1 + len(self.signals), len(self._seats)])
        # Each player's rewards since its last turn.
        self._owed = np.zeros(len(self._seats))
        self._open_step()
        self._read_state()
        self._admit(self.env.agents)
        if self.takes_turns:
            self._pass_the_turn()
        else:
            self._show(observations, found)
        return self._joint(), {}

    def step(self, action: Mapping[str, Any]) -> Any:
        acting = self._flags[0]
        chosen = {
            agent: action[self.seat_names[seat]]
            for agent, seat in self._seated.items()
            if acting[seat]
        }
        before = self._played.sum()
        self._steps += 1
        self._open_step()
        found = (self._take_turn if self.takes_turns else self._act_together)(chosen)
        over = not self._flags[0].any()
        means = roster.change_of_mean(
            self._amounts.sum(1), self._sums.sum(1), self._played.sum(), before
        )
        self._sums += self._amounts
        info = self._mean_info(found)
        info |= {x: means[i] for i, x in enumerate(self.signals, 1) if x in info}
        info |= self._unreadable
        cut = over and bool(self._flags[2].any())
        return self._joint(), float(means[0]), over and not cut, cut, info

    def _open_step(self) -> None:
        self._flags = np.zeros([len(_FLAGS), len(self._seats)], bool)
        self._amounts = np.zeros_like(self._sums)
        self._unreadable: dict[str, Any] = {}
        self._seen = [seat.blank for seat in self._seats]
        self._is_late = self._steps == self.max_episode_steps

    def _joint(self) -> dict[str, Any]:
        amounts = self._amounts.astype(np.float32)
        joint: dict[str, Any] = dict(zip(_FLAGS, self._flags, strict=True))
        joint |= {"reward": amounts[0], "played": self._played.copy()}
        joint["returns"] = self._sums[0].astype(np.float32)
        joint["signals"] = dict(zip(self.signals, amounts[1:], strict=True))
        joint["players"] = dict(zip(self.seat_names, self._seen, strict=True))
        return joint if self._state is None else joint | {"state": self._state}

    def _read_state(self) -> None:
        if self._state is not None:
            self._state = self.env.state()

    def _admit(self, agents: Sequence[Any]) -> None:
        """Seats new players. Some environments still list players that have ended."""
        self._ended.intersection_update(agents)
        for agent in agents:
            if agent not in self._seated and agent not in self._ended:
                own = self._spaces_of(agent)
                seat = self._seated[agent] = self._seat_for(agent, own)
                self._seats[seat].take(agent, own)
                self._owed[seat] = 0
                self._played[seat] = 1 if self._named else self._played[seat] + 1

    def _seat_for(self, agent: Any, own: Spaces) -> int:
        if self._named is not None:
            if agent not in self._named:
                raise SestetError(
                    f"{agent!r} is in agents, but not in possible_agents."
                )
            return self._named[agent]
        fitting = [i for i, seat in enumerate(self._seats) if seat.suits(own)]
        if not fitting:
            raise SestetError(
                f"{agent!r} has the spaces {own}, which no player had at the first "
                f"reset, and a policy needs fixed shapes. {PAD_ADVICE}"
            )
        # A seat that was vacated in this step still shows its last observation.
        taken = {*self._seated.values(), *np.flatnonzero(self._flags.any(0))}
        for seat in fitting:
            if seat not in taken:
                return seat
        raise SestetError(
            f"more than {len(fitting)} players with equal spaces play at one time. "
            "Increase max_players."
        )

    def _pay(self, rewards: Mapping[Any, Any]) -> None:
        for agent, seat in self._seated.items():
            reward = _number(rewards.get(agent, 0), agent)
            self._amounts[0, seat] += reward
            self._owed[seat] += reward

    def _note_signals(self, found: Mapping[Any, Any]) -> None:
        """Notes signals. A non-finite one is passed on, and fails only if read."""
        for agent, info in found.items():
            for row, name in enumerate(self.signals, 1) if info else ():
                if (value := infos.find(info, name)) is None:
                    continue
                if _is_finite(value):
                    self._amounts[row, self._seated[agent]] = np.reshape(value, ())
                else:
                    self._unreadable[name] = value

    def _mean_info(self, found: Mapping[Any, Any]) -> dict[str, Any]:
        """The entries that Sestet reads, as means over the players who have them."""
        info, given = {}, [x for x in found.values() if x]
        for key in (*self._log_keys, *self.signals) if given else ():
            values = [x for x in (infos.find(y, key) for y in given) if x is not None]
            if values and key not in self._unreadable:
                info[key] = float(np.mean(values))
        return info

    def _end(self, agent: Any, terminated: bool, value: Any, info: Any) -> None:
        seat = self._seated.pop(agent)
        self._ended.add(agent)
        self._flags[1 if terminated else 2, seat] = True
        self._seen[seat] = self._seats[seat].see(agent, value, info, terminated)

    def _call_on(self, agent: Any, value: Any, info: Any) -> None:
        seat = self._seated[agent]
        self._flags[0, seat] = True
        self._seen[seat] = self._seats[seat].see(agent, value, info)

    def _require_listed(self) -> None:
        for agent in self._seated.keys() - set(self.env.agents):
            raise SestetError(
                f"{agent!r} has left `agents`, but was neither terminated nor truncated"
                f"{' in a last turn of its own' if self.takes_turns else ''}."
            )

    def _act_together(self, chosen: dict[Any, Any]) -> Mapping[Any, Any]:
        result = self.env.step(chosen)
        if not (isinstance(result, tuple) and len(result) == 5):
            raise SestetError(
                "step must return (observations, rewards, terminations, truncations, "
                "infos), each a dict by player."
            )
        observations, rewards, terminations, truncations, found = result
        self._admit(self.env.agents)
        found = {agent: found.get(agent) for agent in self._seated}
        self._pay(rewards)
        self._note_signals(found)
        if not all(terminations.get(agent) for agent in self._seated):
            self._read_state()
        for agent in list(self._seated):
            terminated = bool(terminations.get(agent))
            if terminated or truncations.get(agent) or self._is_late:
                self._end(agent, terminated, observations.get(agent), found[agent])
        self._ended.intersection_update(self.env.agents)
        self._require_listed()
        self._show(observations, found)
        return found

    def _show(self, observations: Mapping[Any, Any], found: Mapping[Any, Any]) -> None:
        for agent in self._seated:
            self._call_on(agent, observations.get(agent), found.get(agent))

    def _take_turn(self, chosen: dict[Any, Any]) -> Mapping[Any, Any]:
        env = self.env
        ((mover, action),) = chosen.items()
        env.step(action)
        self._admit(env.agents)
        # A player's info stays until it is replaced, so only the mover's is about this
        # step.
        found = {mover: env.infos.get(mover)}
        self._pay(env.rewards)
        self._note_signals(found)
        if not all(env.terminations.get(agent) for agent in self._seated):
            self._read_state()
        self._pass_the_turn()
        return found

    def _pass_the_turn(self) -> None:
        """Takes the final turns of ended players, until a player has to move."""
        env = self.env
        while env.agents:
            agent = env.agent_selection
            if agent not in self._seated:
                if not self._seated:
                    return
                raise SestetError(
                    f"it is the turn of {agent!r}, who does not play. After its last "
                    "turn, remove a player from `agents`, as _was_dead_step does."
                )
            self._require_paid(agent)
            if not (env.terminations[agent] or env.truncations[agent]):
                break
            self._end_in_turn(agent)
            env.step(None)
            self._admit(env.agents)
            self._pay(env.rewards)
        self._require_listed()
        if self._is_late:
            for other in list(self._seated):
                self._end_in_turn(other)
        elif self._seated:
            self._call_on(agent, env.observe(agent), env.infos.get(agent))

    def _end_in_turn(self, agent: Any) -> None:
        env = self.env
        seen = copy.deepcopy(env.observe(agent))  # The next call may reuse its arrays.
        self._end(agent, bool(env.terminations[agent]), seen, env.infos.get(agent))

    def _require_paid(self, agent: Any) -> None:
        """Checks that `last()` agrees with the sum of the player's `rewards`."""
        seat, told = self._seated[agent], _number(self.env.last(False)[1], agent)
        owed, self._owed[seat] = self._owed[seat], 0
        if abs(told - owed) > 1e-4 * max(abs(told), abs(owed), 1):
            raise SestetError(
                f"last() gives {agent!r} the reward {told:g}, but its `rewards` since "
                f"its previous turn add up to {owed:g}. In step, zero the mover's "
                "_cumulative_rewards, set every entry of `rewards` anew, and call "
                "_accumulate_rewards()."
            )

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(np.reshape(value, ()))
    except (TypeError, ValueError):
        return False


def _number(value: Any, agent: Any) -> float:
    try:
        return value if type(value) is float else float(np.reshape(value, ()))
    except (TypeError, ValueError):
        raise SestetError(
            f"the reward of {agent!r} must be a number; got {value!r:.100}."
        ) from None
