"""Tiny tasks with known values, each of which shows one part of an agent at work."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from sestet import utils
from sestet.envs import GraphEnvironment, TimeStep
from sestet.envs.graph import GraphState
from sestet.utils.errors import SestetError, suggest
from sestet.utils.masks import MASK_KEY
from sestet.utils.nests import Nest
from sestet.utils.seeds import Seed

CHOICES = 3
_TIME_LIMIT = 40
_CHANCE_OF_A_CUT = 0.2
_LENGTHS = {
    "constant_reward": 1,
    "reward_by_observation": 1,
    "discounting": 3,
    "time_limit": _TIME_LIMIT + 1,
    "best_action": 1,
    "masks": 1,
    "mixed_actions": 1,
    "recall": 3,
    "delayed_reward": 2,
}
NAMES = tuple(_LENGTHS)
# Saved runs depend on the specs, on the default probes and on their state. So the last
# probe is played only if it is named, and has no label of its own: it uses the first
# probe's label, with step numbers that the first probe never reaches.
_LABELLED = NAMES[:-1]

_CHOICE = utils.Spec((), tf.int32, 0, CHOICES - 1, categorical=True)
_LEVEL = utils.Spec((1,), tf.float32, -1, 1)
ACTION_SPECS = {
    "discrete": _CHOICE,
    "continuous": _LEVEL,
    "mixed": {"choice": _CHOICE, "level": _LEVEL},
}


def split_action(actions: str, action: Nest) -> tuple[Any, Any]:
    """The choice [B] and the level [B] of an action; None for a part that it lacks."""
    if actions == "mixed":
        return action["choice"], action["level"][:, 0]
    return (action, None) if actions == "discrete" else (None, action[:, 0])


def mask_entry(actions: str, flags: Any) -> dict[str, Nest]:
    """The part of an observation, or of its spec, in which `flags` mask the choice."""
    if actions == "continuous":
        return {}
    return {MASK_KEY: {"choice": flags} if actions == "mixed" else flags}


def applies(name: str, actions: str) -> bool:
    """Whether the probe `name` can be played with a kind of action."""
    if name == "masks":
        return actions != "continuous"
    return name != "mixed_actions" or actions == "mixed"


def both_cues(name: str) -> Nest:
    """The first state of a probe, as a batch of two: with cue 0 and with cue 1."""
    return {
        "probe": tf.fill([2], NAMES.index(name)),
        "cue": tf.range(2),
        "step": tf.zeros([2], tf.int32),
        "earned": tf.zeros([2]),
    }


class Probes(GraphEnvironment):
    """Several probes in one environment, so that one compiled run trains on all.

    Each episode draws a probe, whose label is observed, and a cue, 0 or 1. The right
    choice is 1 for cue 0 and 2 for cue 1; the right level is -0.5 or 0.5.

    Args:
        num_envs: The batch size.
        actions: "discrete" (one of three choices), "continuous" (a level from -1 to
            1) or "mixed" (a dict of both).
        names: The probes to play; by default all that suit `actions`, except
            "delayed_reward".
    """

    max_episode_steps = _TIME_LIMIT
    hides_information = False

    def __init__(
        self,
        num_envs: int = 1,
        actions: str = "discrete",
        names: Sequence[str] | None = None,
    ) -> None:
        super().__init__(num_envs)
        if actions not in ACTION_SPECS:
            raise SestetError(
                f"actions must be one of {tuple(ACTION_SPECS)}, got {actions!r}."
            )
        suited = tuple(name for name in NAMES if applies(name, actions))
        default = tuple(name for name in suited if name in _LABELLED)
        self.actions, self.names = actions, default if names is None else tuple(names)
        if isinstance(names, str) or not self.names:
            raise SestetError(f"names must be a list of some of {suited}.")
        for name in self.names:
            if name not in suited:
                raise SestetError(
                    f"There is no probe {name!r} for {actions} actions."
                    f"{suggest(name, suited)} Choose from {suited}."
                )
        self.action_spec = ACTION_SPECS[actions]
        self.observation_spec = {
            "probe": utils.Spec((), tf.int32, 0, len(_LABELLED) - 1, categorical=True),
            "cue": utils.Spec((1,), tf.float32, -1, 1),
            "step": utils.Spec((), tf.int32, 0, 3, categorical=True),
            **mask_entry(actions, utils.Spec((CHOICES,), tf.bool)),
        }

    def initial(self, seed: Seed) -> Nest:
        case = utils.random_integers(seed, [self.num_envs], 2 * len(self.names))
        labels = tf.gather([NAMES.index(name) for name in self.names], case // 2)
        state = {"probe": labels, "cue": case % 2, "step": tf.zeros_like(case)}
        if "delayed_reward" in self.names:
            state["earned"] = tf.zeros([self.num_envs])
        return state

    def step(
        self, state: Nest, action: Nest, seed: Seed
    ) -> tuple[GraphState, TimeStep]:
        # Truncate at random. A recurrent critic can count steps, so with a fixed limit
        # it would bootstrap from a step count whose value it never learns.
        task, steps = state
        cut = utils.random_uniform(seed, [self.num_envs]) < _CHANCE_OF_A_CUT
        cut &= tf.equal(task["probe"], NAMES.index("time_limit"))
        return super().step((task, tf.where(cut, _TIME_LIMIT, steps)), action, seed)

    def simulator(self) -> utils.Simulator:
        return self._simulator(Probes)  # Its `step` only moves the time limit.

    def observe(self, state: Nest) -> Nest:
        def playing(name: str) -> tf.Tensor:
            return tf.equal(state["probe"], NAMES.index(name))

        cue = 2.0 * tf.cast(state["cue"], tf.float32) - 1.0
        begun, delayed = state["step"] > 0, playing("delayed_reward")
        cue = tf.where(delayed & begun, state.get("earned", 0.0), cue)
        step = state["step"] + tf.cast(delayed, tf.int32)
        forbidden = tf.where(playing("masks"), state["cue"] + 1, -1)
        return {
            "probe": tf.where(delayed, 0, state["probe"]),
            "cue": tf.where(playing("recall") & begun, 0.0, cue)[:, None],
            "step": tf.where(playing("time_limit"), 0, step),
            **mask_entry(
                self.actions, tf.not_equal(forbidden[:, None], tf.range(CHOICES))
            ),
        }

    def transition(
        self, state: Nest, action: Nest, seed: Seed
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        cue, step = tf.cast(state["cue"], tf.float32), state["step"] + 1
        ended = step >= tf.gather(list(_LENGTHS.values()), state["probe"])
        last = tf.cast(ended, tf.float32)
        choice, level = split_action(self.actions, action)
        scores, fallback = [], tf.zeros_like(cue)
        if choice is not None:
            scores.append(tf.cast(tf.equal(choice, state["cue"] + 1), tf.float32))
            fallback = tf.cast(tf.equal(choice, 0), tf.float32)
        if level is not None:
            scores.append(1.0 - tf.abs(level - (cue - 0.5)))
        score = tf.add_n(scores)
        earned = tf.where(step > 1, state.get("earned", 0.0), score / len(scores))
        rewards = {
            "constant_reward": tf.ones_like(cue),
            "reward_by_observation": 2.0 * cue - 1.0,
            "discounting": 4.0 * last,
            "time_limit": cue,
            "best_action": score,
            # The forbidden choice would pay most.
            "masks": 2.0 * scores[0] + fallback,
            "mixed_actions": scores[0] * scores[-1],
            "recall": score * last,
            "delayed_reward": tf.where(ended, 2.0 * earned, 0.5 * (1.0 - earned)),
        }
        table = tf.stack([rewards[name] for name in NAMES], 1)
        reward = tf.gather(table, state["probe"], batch_dims=1)
        after = {**state, "step": step, "earned": earned}
        return {key: after[key] for key in state}, reward, ended
