"""Ten demonstrations of a sparse task, against each agent alone and BC alone.

    python -m benchmarks.demonstrations [RUN]...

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
RUNS = ("dqn_with", "dqn", "bc", "ppo_with", "ppo")
SEEDS = range(5)
DEMONSTRATIONS, EPISODES, SOLVED = 10, 200, 0.9
STEPS = {"dqn": 120_000, "ppo": 500_000, "bc": 3_000}

_MOVES = np.float32([[1, 0], [-1, 0], [0, 1], [0, -1]])
_DOOR, _STRIDE, _REACH = np.float32([0.9, 0.9]), 0.15, 0.15


class KeyAndDoor(envs.GraphEnvironment):
    """Fetch a key from a random place in a square, and take it to the door in a corner.

    Only that pays, 1, and ends the episode. So the mean return is the success rate.
    """

    observation_spec = {  # noqa: RUF012
        "position": utils.Spec([2], tf.float32, -1, 1),
        "key": utils.Spec([2], tf.float32, -1, 1),
        "has_key": utils.Spec([], tf.bool),
    }
    action_spec = utils.Spec([], tf.int32, 0, 3, categorical=True)
    max_episode_steps = 60

    def initial(self, seed: utils.Seed) -> utils.Nest:
        places = utils.random_uniform(seed, [2, self.num_envs, 2], -1.0, 1.0)
        has_key = tf.zeros([self.num_envs], tf.bool)
        return {"position": places[0], "key": places[1], "has_key": has_key}

    def transition(
        self, state: utils.Nest, action: tf.Tensor, seed: utils.Seed
    ) -> tuple[utils.Nest, tf.Tensor, tf.Tensor]:
        position = state["position"] + _STRIDE * tf.gather(_MOVES, action)
        position = tf.clip_by_value(position, -1.0, 1.0)
        has_key = state["has_key"] | (tf.norm(position - state["key"], axis=1) < _REACH)
        opened = has_key & (tf.norm(position - _DOOR, axis=1) < _REACH)
        state = {**state, "position": position, "has_key": has_key}
        return state, tf.cast(opened, tf.float32), opened


def expert(observation: utils.Nest) -> int:
    aim = _DOOR if observation["has_key"] else observation["key"]
    return int(np.argmax(_MOVES @ (aim - observation["position"])))


def success_rate(run: str, seed: int, folder: pathlib.Path) -> float:
    """That of the last greedy policy, on episodes that training did not see."""
    kind, env = run.partition("_")[0], KeyAndDoor(32)
    if not (shown := folder / str(seed)).exists():
        training.record(
            expert, KeyAndDoor(10), shown, episodes=DEMONSTRATIONS, seed=seed
        )
    specs = env.observation_spec, env.action_spec
    agent: agents.Agent
    if kind == "dqn":  # With layer norm also when it is alone.
        replay = agents.ReplaySettings(steps_per_update=8.0)
        agent = agents.DQN(
            *specs,
            hidden_sizes=(64, 64),
            learning_rate=1e-3,
            discount=0.95,
            replay=replay,
            layer_norm=True,
            seed=seed,
        )
    elif kind == "ppo":
        agent = agents.PPO(
            *specs, discount=0.95, epochs=4, rollout_length=64, seed=seed
        )
    else:
        agent = agents.BC(*specs, hidden_sizes=(64, 64), learning_rate=1e-3, seed=seed)
    compilation.share_with_the_last_run()
    training.Trainer(
        agent,
        training.load_data(shown) if kind == "bc" else env,
        demonstrations=shown if run.endswith("_with") else None,
        held_out=0.0,
        eval_every=0,
        progress=False,
    ).run(STEPS[kind])
    return training.evaluate(agent, KeyAndDoor(EPISODES), EPISODES, 999).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", help=", ".join(RUNS))
    chosen = parser.parse_args().runs or RUNS
    if not set(chosen) <= set(RUNS):
        parser.error(f"choose from {', '.join(RUNS)}")
    with tempfile.TemporaryDirectory() as folder:
        for run in chosen:
            rates = [success_rate(run, seed, pathlib.Path(folder)) for seed in SEEDS]
            steps = STEPS[run.partition("_")[0]]
            records.store(NAME, run, {"steps": steps, "success_by_seed": rates})
    found = records.load(NAME)
    rows = [
        [run, sum(x >= SOLVED for x in rates), ", ".join(f"{x:.2f}" for x in rates)]
        for run in RUNS
        if (rates := found.get(run, {}).get("success_by_seed"))
    ]
    print(records.table(["Run", "Seeds solved", "Success rate by seed"], rows))


if __name__ == "__main__":
    main()
