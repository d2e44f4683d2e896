"""Learns Connect Four by self-play, against a pool of the agent's past selves.

python examples/connect_four.py [--steps N] [--run_dir DIR]
"""

import argparse

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils

ROWS, COLUMNS = 6, 7
CELLS = ROWS * COLUMNS  # Counted row by row, from the bottom.


def _lines() -> np.ndarray:
    """[CELLS, 69]: the cells of each line of four."""
    found = [
        [(row + i * up) * COLUMNS + column + i * right for i in range(4)]
        for up, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(ROWS - 3 * up)
        for column in range(COLUMNS)
        if 0 <= column + 3 * right < COLUMNS
    ]
    return np.eye(CELLS, dtype=np.float32)[found].sum(1).T


LINES = _lines()


def landings(own: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """[B, ROWS, COLUMNS]: where a stone would come to rest in each column."""
    filled = tf.reshape(own + other, [-1, ROWS, COLUMNS])
    below = tf.pad(filled[:, :-1], [[0, 0], [1, 0], [0, 0]], constant_values=1)
    return below - filled


def drop(own: tf.Tensor, other: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
    stone = landings(own, other) * tf.one_hot(column, COLUMNS)[:, None]
    return own + tf.reshape(stone, [-1, CELLS])


def has_won(stones: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(stones @ LINES, 1) >= 4


def view(own: tf.Tensor, other: tf.Tensor) -> dict[str, tf.Tensor]:
    """What the player to move sees: both sides' stones, and where each would have four.

    "wins" has those cells, and "now" the columns in which a stone would land on one.
    """
    stones, landing = tf.stack([own, other], 1), landings(own, other)
    threes = tf.cast(tf.equal(tf.reshape(stones, [-1, CELLS]) @ LINES, 3), tf.float32)
    wins = tf.reshape(tf.minimum(threes @ LINES.T, 1), [-1, 2, CELLS])
    wins *= 1 - (own + other)[:, None]
    now = tf.reduce_sum(tf.reshape(wins, [-1, 2, ROWS, COLUMNS]) * landing[:, None], 2)
    free = tf.reduce_sum(landing, 1) > 0
    return {"stones": stones > 0, "wins": wins > 0, "now": now > 0, "action_mask": free}


def random_player(observation: utils.Nest, seed: utils.Seed) -> tf.Tensor:
    free = tf.cast(observation["action_mask"], tf.float32)
    return tf.argmax(free * utils.random_uniform(seed, free.shape), 1)


def careful_player(observation: utils.Nest, seed: utils.Seed) -> tf.Tensor:
    """Takes an immediate win, or else blocks one, or else plays at random."""
    free = tf.cast(observation["action_mask"], tf.float32)
    takes, blocks = tf.unstack(tf.cast(observation["now"], tf.float32), axis=1)
    noise = utils.random_uniform(seed, free.shape)
    return tf.argmax(free * (4 * takes + 2 * blocks + noise), 1)


class ConnectFour(envs.GraphEnvironment):
    """A step is the agent's move and the answer. A win pays 1, and a loss -1.

    The `opponents` share the rows. In half of the games they begin, at random.
    """

    observation_spec = {  # noqa: RUF012
        "stones": utils.Spec([2, CELLS], tf.bool),
        "wins": utils.Spec([2, CELLS], tf.bool),
        "now": utils.Spec([2, COLUMNS], tf.bool),
        "action_mask": utils.Spec([COLUMNS], tf.bool),
    }
    action_spec = utils.Spec([], tf.int64, 0, COLUMNS - 1, categorical=True)

    def __init__(self, num_envs: int = 1, opponents: tuple = (random_player,)) -> None:
        super().__init__(num_envs)
        self.opponents = opponents

    def initial(self, seed: utils.Seed) -> utils.Nest:
        column = utils.random_integers(seed, [self.num_envs], 2 * COLUMNS)
        first = tf.pad(tf.one_hot(column, COLUMNS), [[0, 0], [0, CELLS - COLUMNS]])
        return tf.zeros_like(first), first

    def observe(self, state: utils.Nest) -> utils.Nest:
        return view(*state)

    def transition(self, state: utils.Nest, action: tf.Tensor, seed: utils.Seed):
        own, other = state
        own = drop(own, other, action)
        won, seen = has_won(own), view(other, own)
        shares = np.array_split(np.arange(self.num_envs), len(self.opponents))
        answers = [
            opponent(utils.nests.index(seen, slice(rows[0], rows[-1] + 1)), own_seed)
            for opponent, rows, own_seed in zip(
                self.opponents, shares, utils.split_seed(seed, len(shares)), strict=True
            )
            if len(rows)
        ]
        other = tf.where(won[:, None], other, drop(other, own, tf.concat(answers, 0)))
        lost, full = has_won(other), tf.reduce_sum(own + other, 1) >= CELLS
        reward = tf.cast(won, tf.float32) - tf.cast(lost, tf.float32)
        return (own, other), reward, won | lost | full


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_500_000)
    parser.add_argument("--run_dir")
    flags = parser.parse_args()

    agent = agents.PPO(
        ConnectFour.observation_spec,
        ConnectFour.action_spec,
        hidden_sizes=(128, 128),
        learning_rate=agents.LinearSchedule(1e-3, 1e-5, flags.steps),
        rollout_length=16,
        epochs=2,
        minibatch_size=512,
        entropy_cost=0.03,
    )
    pool = [training.FrozenPolicy(agent) for _ in range(4)]
    period = max(flags.steps // 40, 1)

    def renew_the_oldest(line: dict[str, float]) -> None:
        pool[int(line["step"]) // period % len(pool)].refresh()

    others = {
        "random": ConnectFour(100, (random_player,)),
        "careful": ConnectFour(100, (careful_player,)),
    }
    training.Trainer(
        agent,
        ConnectFour(256, tuple(past.act for past in pool)),
        flags.run_dir,
        log_every=period,
        eval_env=others,
        eval_episodes=100,
        callbacks=[renew_the_oldest],
    ).run(flags.steps)
    for name, games in training.evaluate(agent, others, 2000).items():
        print(
            f"Share won against the {name} player:", np.mean(np.equal(games.returns, 1))
        )


if __name__ == "__main__":
    main()
