"""An environment that gin configures."""

import gin
import gymnasium


@gin.configurable
def make(pay=1.0):
    """Five steps, each of which pays `pay`."""
    env = gymnasium.make("CartPole-v1", max_episode_steps=5)
    return gymnasium.wrappers.TransformReward(env, lambda _: pay)
