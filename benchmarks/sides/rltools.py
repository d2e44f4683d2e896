"""Times RLtools' SAC on Gymnasium's environment, with no evaluation and no logging."""

import functools
import itertools
import sys

import gymnasium
import rltools

from benchmarks import finish_line, workloads


def make_env(name: str, seed: int = 0) -> gymnasium.Env:
    env = gymnasium.wrappers.RescaleAction(gymnasium.make(name), -1, 1)
    env.reset(seed=seed)
    return env


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    window, (width, _) = work.window["rltools"], work.hidden_sizes
    clock = workloads.Clock(window)
    state = rltools.SAC(
        functools.partial(make_env, work.env),
        interface_name=f"width_{width}",
        enable_evaluation=False,
        ACTOR_BATCH_SIZE=work.batch_size,
        CRITIC_BATCH_SIZE=work.batch_size,
        ACTOR_HIDDEN_DIM=width,
        CRITIC_HIDDEN_DIM=width,
        N_WARMUP_STEPS=workloads.WARMUP_STEPS,
        STEP_LIMIT=100_000,
    ).State(0)
    for _ in range(workloads.WARMUP_STEPS):
        state.step()
    clock.repeat(lambda: [state.step() for _ in range(window)])


def race() -> None:
    """With its defaults, which are for this task, and compiled anew."""
    judge = finish_line.Judge()
    state = rltools.SAC(
        functools.partial(make_env, judge.race.env, judge.seed),
        enable_evaluation=False,
        force_recompile=True,
    ).State(judge.seed)
    bound = gymnasium.make(judge.race.env).action_space.high
    for step in itertools.count(1):
        is_over = state.step()
        judge(step, lambda batch: [bound * state.action(row) for row in batch])
        if is_over:
            judge.end()


if __name__ == "__main__":
    race() if sys.argv[1] == "race" else main(sys.argv[1])
