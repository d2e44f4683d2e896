"""Times a workload's Gymnasium environments with no agent: the ceiling on the host."""

import sys
import time

import gymnasium

from benchmarks import workloads


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    env = gymnasium.make_vec(work.env, work.num_envs, "sync")
    env.reset(seed=0)
    env.action_space.seed(0)
    window = work.window["alone"]
    actions = [env.action_space.sample() for _ in range(window // work.num_envs)]
    times = [time.perf_counter()]
    for _ in range(workloads.WINDOWS):
        for action in actions:
            env.step(action)
        times.append(time.perf_counter())
    workloads.report(rate=workloads.rate(window, times))


if __name__ == "__main__":
    main(sys.argv[1])
