"""Orders jobs on one machine, with AlphaZero and with PPO in the same processor time.

python examples/scheduling.py [--seconds N] [--seed N]

Each job has a duration, a due time and a cost for each unit of time that it is late.
"""

import argparse
import time

import numpy as np
import tensorflow as tf

from sestet import agents, envs, training, utils

JOBS = 10
State = dict[str, tf.Tensor]


class Scheduling(envs.GraphEnvironment):
    """Each step runs one of the jobs that are left, and pays for its lateness."""

    observation_spec = {  # noqa: RUF012
        "action_features": utils.Spec([JOBS, 4]),
        "action_mask": utils.Spec([JOBS], tf.bool),
        "work_left": utils.Spec([1]),
    }
    action_spec = utils.Spec([], tf.int32, 0, JOBS - 1, categorical=True)

    def initial(self, seed: utils.Seed) -> State:
        draws = utils.random_uniform(seed, [3, self.num_envs, JOBS], 0.1, 1.0)
        duration, cost, share = tf.unstack(draws)
        due = 0.6 * share * tf.reduce_sum(duration, 1, keepdims=True)
        return {"duration": duration, "cost": cost, "due": due, "left": duration > 0}

    def observe(self, state: State) -> State:
        duration, cost, left = state["duration"], state["cost"], state["left"]
        work = tf.reduce_sum(tf.where(left, duration, 0.0), 1, keepdims=True)
        jobs = tf.stack(
            [duration, cost, state["due"], tf.math.log(cost / duration)], -1
        )
        return {"action_features": jobs, "action_mask": left, "work_left": work}

    def transition(
        self, state: State, action: tf.Tensor, seed: utils.Seed
    ) -> tuple[State, tf.Tensor, tf.Tensor]:
        chosen = tf.one_hot(action, JOBS)
        # Due times are counted from the present.
        due = state["due"] - tf.reduce_sum(chosen * state["duration"], 1, keepdims=True)
        paid = tf.reduce_sum(chosen * state["cost"] * tf.nn.relu(-due), 1)
        left = state["left"] & (chosen == 0)
        return state | {"due": due, "left": left}, -paid, ~tf.reduce_any(left, 1)


def least_cost(state: State) -> float:
    """The mean cost of the best orders, by dynamic programming over sets of jobs."""
    duration, cost, due = (state[x].numpy() for x in ("duration", "cost", "due"))
    least = np.zeros([2**JOBS, len(due)])
    for done in range(1, 2**JOBS):
        jobs = np.flatnonzero(done >> np.arange(JOBS) & 1)
        late = np.maximum(duration[:, jobs].sum(1, keepdims=True) - due[:, jobs], 0)
        least[done] = np.min(least[done - 2**jobs] + (cost[:, jobs] * late).T, 0)
    return least[-1].mean()


def train(agent: agents.Agent, seconds: float) -> None:
    """Trains for `seconds` of CPU time, with a learning rate that decays to 0."""
    start = time.process_time()

    def is_over(entry: dict[str, float]) -> bool:
        spent.assign(min((time.process_time() - start) / seconds, 1.0))
        return bool(spent >= 1)

    spent = tf.Variable(0.0)
    agent.learning_rate = lambda steps: 3e-3 * (1 - spent)
    options = {"log_every": 5_000, "eval_every": 0, "callbacks": [is_over]}
    training.Trainer(agent, Scheduling(64), progress=False, **options).run(10**9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60, help="for each agent")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=1000, help="to test on")
    flags = parser.parse_args()

    specs = Scheduling.observation_spec, Scheduling.action_spec
    shared = {"discount": 1.0, "hidden_sizes": (64, 64), "seed": flags.seed}
    ppo = agents.PPO(*specs, rollout_length=20, epochs=4, minibatch_size=128, **shared)
    alphazero = agents.AlphaZero(
        *specs, rollout_length=20, num_simulations=16, **shared
    )
    test = Scheduling(flags.problems).simulator()
    problems = test.initial(flags.problems, 2**40)
    print(f"Best orders: {least_cost(problems):.3f}")
    if flags.seconds:
        train(ppo, flags.seconds)
        train(alphazero, flags.seconds)
    for name, choose in {
        "PPO": lambda x: ppo.serve(test.observe(x), {}, 0)[0],
        "AlphaZero's network": lambda x: alphazero.serve(test.observe(x), {}, 0)[0],
        "AlphaZero's search": lambda x: alphazero.plan(test, x, 0, greedy=True)[0],
    }.items():
        choose, state, cost = tf.function(choose, autograph=False), problems, 0.0
        for _ in range(JOBS):
            state, reward, _ = test.step(state, choose(state), 0)
            cost -= np.mean(reward)
        print(f"{name}: {cost:.3f}")


if __name__ == "__main__":
    main()
