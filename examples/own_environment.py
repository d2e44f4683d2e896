"""An environment of your own, in TensorFlow ops, so that it compiles with the agent.

Run this file to check and play it. To train on it, from this folder:

    sestet train ppo own_environment:Reach --run_dir runs/reach
"""

import numpy as np
import tensorflow as tf

from sestet import envs, utils

State = dict[str, tf.Tensor]


class Reach(envs.GraphEnvironment):
    """Steer a point to a goal in a square. Each step costs the distance left."""

    observation_spec = {  # noqa: RUF012
        "goal": utils.Spec([2], tf.float32, -1, 1),
        "point": utils.Spec([2], tf.float32, -1, 1),
    }
    action_spec = utils.Spec([2], tf.float32, -1, 1)
    max_episode_steps = 50

    def initial(self, seed: tf.Tensor) -> State:
        return {
            "goal": utils.random_uniform(seed, [self.num_envs, 2], -1.0, 1.0),
            "point": tf.zeros([self.num_envs, 2]),
        }

    def transition(
        self, state: State, action: tf.Tensor, seed: tf.Tensor
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        wind = 0.01 * utils.random_normal(seed, [self.num_envs, 2])
        point = tf.clip_by_value(state["point"] + 0.1 * action + wind, -1.0, 1.0)
        distance = tf.norm(state["goal"] - point, axis=1)
        return {"goal": state["goal"], "point": point}, -distance, distance < 0.1

    def render(self, state: State) -> np.ndarray:
        frame = np.full([128, 128, 3], 255, np.uint8)
        for key, colour in (("goal", (0, 160, 0)), ("point", (0, 0, 0))):
            x, y = np.rint(60 + 60 * state[key][0].numpy()).astype(int)
            frame[y : y + 8, x : x + 8] = colour
        return frame


def main() -> None:
    print("Faults:", envs.check(Reach) or "none")

    env = envs.load(Reach, num_envs=4)
    state, observation = env.reset(seed=0)
    arrivals = 0
    for seed in utils.split_seed(1, 50):
        towards_goal = 10 * (observation["goal"] - observation["point"])
        state, step = env.step(state, tf.clip_by_value(towards_goal, -1, 1), seed)
        observation = step.observation
        arrivals += np.count_nonzero(step.terminated)
    print(f"Heading straight for the goal arrives {arrivals} times in 200 steps.")


if __name__ == "__main__":
    main()
