"""Small host environments for tests. Workers import this, so it has no TensorFlow."""

import os
import signal
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Pays 1 a step for `length` steps; shows its step and its last action."""

    observation_space = spaces.Box(0, 100, (2,), np.float32)
    action_space = spaces.Discrete(50)

    def __init__(self, length=3, truncate=False):
        self.length, self.truncate = length, truncate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(0), {}

    def step(self, action):
        self.steps += 1
        over = self.steps == self.length
        return (
            self.show(action),
            1.0,
            over and not self.truncate,
            over and self.truncate,
            {},
        )

    def show(self, action):
        return np.array([self.steps, action], np.float32)


def counter_rows(lengths, steps, truncate=False):
    """What `rollout` must give for `Counter`s whose action is the row's number."""
    row = np.arange(steps)[:, None] + np.zeros(len(lengths), int)
    count = row % lengths + 1
    over = count == lengths
    reached = np.stack([count, row], -1)
    return [
        np.ones(over.shape),
        over & (not truncate),
        over & truncate,
        reached,
        np.where(over[..., None], 0, reached),
    ]


def rollout(env, steps):
    """The stacked results of `step_host`, with the row's number as every action."""
    env.reset_host(0)
    rows = [env.step_host([np.full(env.num_envs, row)]) for row in range(steps)]
    return [np.stack(column) for column in zip(*rows, strict=True)]


class Reusing(Counter):
    """Writes every observation into one array."""

    def show(self, action):
        if not hasattr(self, "buffer"):
            self.buffer = np.zeros(2, np.float32)
        self.buffer[:] = self.steps, action
        return self.buffer


class Loose(Counter):
    """Lists for arrays, and other numeric types."""

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return [observation, np.array([1]), int(terminated), [truncated], {}]

    def show(self, action):
        return [self.steps, np.int16(action)]


class Faulty(Counter):
    """Goes wrong in its second step."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        result = list(super().step(action))
        if self.steps != 2:
            return tuple(result)
        match self.fault:
            case "shape":
                result[0] = np.zeros(1, np.float32)
            case "nan":
                result[0][1] = np.nan
            case "overflow":
                result[0] = np.array([1e300, 0.0])
            case "outside":
                result[0][0] = -1
            case "none":
                result[0] = None
            case "reward":
                result[1] = np.inf
            case "rewards":
                result[1] = [1.0, 2.0]
            case "old":
                del result[3]
            case "raise":
                raise KeyError("motor")
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "stall":
                print("stalled", os.getpid(), flush=True)
                time.sleep(60)
        return tuple(result)


class Hanging(Counter):
    """Never returns from the step after `limit` steps."""

    limit, total = 99, 0

    def step(self, action):
        self.total += 1
        if self.total > self.limit:
            time.sleep(600)
        return super().step(action)


class Informed(Counter):
    """Tells its step in `info`, and succeeds if its last action is even."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"age": 0, "name": "start"}

    def step(self, action):
        info = {
            "age": self.steps + 1,
            "is_success": action % 2 == 0,
            "costs": {"fuel": 0.5 * action},
        }
        return *super().step(action)[:4], info


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2.0):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


class Showing(gymnasium.Env):
    """Shows the given values in turn, and ends at the last."""

    action_space = spaces.Discrete(50)

    def __init__(self, space, values):
        self.observation_space, self.values = space, values

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.values[0], {"age": 0}

    def step(self, action):
        self.steps += 1
        over = self.steps == len(self.values) - 1
        return self.values[self.steps], 0.0, over, False, {}


def nested_space():
    """Every kind of leaf, with awkward shapes, dtypes, offsets and key order."""
    return spaces.Dict(
        [
            ("z", spaces.Discrete(3, start=-1)),
            (
                "a",
                spaces.Tuple(
                    [
                        spaces.Box(0, 1, (), np.float32),
                        spaces.Box(0, 1, (1,), np.float64),
                        spaces.Box(-1, 1, (4,), np.int32),
                        spaces.Box(0, 1, (2,), np.bool_),
                    ]
                ),
            ),
            ("m", spaces.MultiDiscrete([[4, 2], [3, 5]], start=[[1, 0], [-2, 0]])),
            ("b", spaces.MultiBinary([2, 3])),
            ("i", spaces.Box(0, 255, (2, 2, 3), np.uint8)),
        ]
    )


class Echo(gymnasium.Env):
    """Shows the action that it got, which must be typed like the space's samples."""

    def __init__(self, space=None):
        self.observation_space = self.action_space = space or nested_space()

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        assert _types(action) == _types(self.action_space.sample()), _types(action)
        return action, 0.0, False, False, {}


def _types(value):
    if isinstance(value, dict):
        return {key: _types(child) for key, child in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_types, value))
    return type(value), value.dtype, value.shape


class Masked(gymnasium.Env):
    """Shows the given masks in turn, and ends at the last."""

    action_space = spaces.MultiDiscrete([2, 3], start=[0, -1])

    def __init__(self, masks):
        self.masks = np.array(masks, np.int8)
        mask_space = spaces.MultiBinary(len(masks[0]))
        self.observation_space = spaces.Dict({"action_mask": mask_space})

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"action_mask": self.masks[0]}, {}

    def step(self, action):
        mask = self.masks[self.steps]
        if len(mask) == 5 and mask[:2].any() and mask[2:].any():
            assert mask[action[0]] and mask[action[1] + 3]
        self.steps += 1
        over = self.steps == len(self.masks) - 1
        return {"action_mask": self.masks[self.steps]}, 0.0, over, False, {}


gymnasium.register("SestetCounter-v0", Counter)


class Costly(Counter):
    """Its cost is the step's number, in `info` or as the third of `six` values."""

    def __init__(self, length=3, six=False, scale=1.0):
        super().__init__(length)
        self.six, self.scale = six, scale

    def step(self, action):
        observation, reward, *flags, _ = super().step(action)
        cost, info = self.scale * self.steps, {"motor": {"heat": np.int8(action)}}
        if self.six:
            return observation, reward, cost, *flags, info
        return observation, reward, *flags, info | {"cost": cost}
