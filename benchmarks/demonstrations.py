"""PPO with five demonstrations of a sparse task, against PPO alone and BC alone.

    python -m benchmarks.demonstrations [RUN]... [--seeds 2000 2001]

Naming some of the runs measures only those again.
"""

import argparse
import pathlib
import tempfile

import numpy as np
import tensorflow as tf

from benchmarks import records
from sestet import agents, envs, training, utils
from sestet.training.compiling import compilation

NAME = "demonstrations"
STEPS = {"ppo_with": 500_000, "ppo": 500_000, "bc": 3_000}
DEMONSTRATIONS, EPISODES, SOLVED = 5, 200, 0.9

_MOVES = np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])
_DOOR, _STRIDE, _REACH, _KEYS = np.float32([0.9, 0.9]), 0.15, 0.15, 5


class KeysAndDoor(envs.GraphEnvironment):
    """Fetch five keys, each from a random place in a square, then go to the door.

    Only that pays, 1, and ends the episode. So the mean return is the success rate.
    """

    observation_spec = {  # noqa: RUF012
        "position": utils.Spec([2], tf.float32, -1, 1),
        "key": utils.Spec([2], tf.float32, -1, 1),
        "keys_held": utils.Spec([], tf.int32, 0, _KEYS, categorical=True),
    }
    action_spec = utils.Spec([], tf.int32, 0, 3, categorical=True)
    max_episode_steps = 100

    def _place(self, seed: utils.Seed) -> tf.Tensor:
        return utils.random_uniform(seed, [self.num_envs, 2], -1.0, 1.0)

    def initial(self, seed: utils.Seed) -> utils.Nest:
        position, key = map(self._place, utils.split_seed(seed))
        held = tf.zeros([self.num_envs], tf.int32)
        return {"position": position, "key": key, "keys_held": held}

    def transition(
        self, state: utils.Nest, action: tf.Tensor, seed: utils.Seed
    ) -> tuple[utils.Nest, tf.Tensor, tf.Tensor]:
        position = state["position"] + _STRIDE * tf.gather(_MOVES, action)
        position = tf.clip_by_value(position, -1.0, 1.0)
        found = tf.norm(position - state["key"], axis=1) < _REACH
        held = tf.minimum(state["keys_held"] + tf.cast(found, tf.int32), _KEYS)
        key = tf.where(found[:, None], self._place(seed), state["key"])
        opened = (held == _KEYS) & (tf.norm(position - _DOOR, axis=1) < _REACH)
        state = {"position": position, "key": key, "keys_held": held}
        return state, tf.cast(opened, tf.float32), opened


def expert(observation: utils.Nest) -> int:
    aim = _DOOR if observation["keys_held"] == _KEYS else observation["key"]
    return int(np.argmax(_MOVES @ (aim - observation["position"])))


def success_rate(run: str, seed: int, folder: pathlib.Path) -> float:
    """That of the last greedy policy, on episodes that training did not see."""
    env, shown = KeysAndDoor(32), folder / str(seed)
    if run != "ppo" and not shown.exists():
        training.record(
            expert, KeysAndDoor(5), shown, episodes=DEMONSTRATIONS, seed=seed
        )
    specs = env.observation_spec, env.action_spec
    agent: agents.Agent
    if run == "bc":
        agent = agents.BC(*specs, hidden_sizes=(64, 64), learning_rate=1e-3, seed=seed)
    else:
        agent = agents.PPO(
            *specs,
            learning_rate=agents.LinearSchedule(1e-3, 0, STEPS[run]),
            discount=0.97,
            epochs=4,
            rollout_length=64,
            seed=seed,
        )
    compilation.share_with_the_last_run()
    training.Trainer(
        agent,
        training.load_data(shown) if run == "bc" else env,
        demonstrations=shown if run == "ppo_with" else None,
        held_out=0.0,
        eval_every=0,
        progress=False,
    ).run(STEPS[run])
    training.export(agent, folder / "policy")
    policy = tf.saved_model.load(str(folder / "policy"))
    return training.evaluate(policy, KeysAndDoor(EPISODES), EPISODES, 999).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", help=", ".join(STEPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2000, 2005))
    arguments = parser.parse_args()
    if not set(arguments.runs) <= set(STEPS):
        parser.error(f"choose from {', '.join(STEPS)}")
    seeds, rows = list(arguments.seeds), []
    with tempfile.TemporaryDirectory() as folder:
        for run in arguments.runs or STEPS:
            rates = [success_rate(run, seed, pathlib.Path(folder)) for seed in seeds]
            result = {"steps": STEPS[run], "seeds": seeds, "success_by_seed": rates}
            records.store(NAME, run, result)
            solved = sum(x >= SOLVED for x in rates)
            rows.append([run, solved, ", ".join(f"{x:.2f}" for x in rates)])
    print(records.table(["Run", "Seeds solved", "Success rate by seed"], rows))


if __name__ == "__main__":
    main()
