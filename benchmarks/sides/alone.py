"""Times a workload's Gymnasium environments with no agent: the ceiling on the host."""

import sys

import gymnasium

from benchmarks import workloads


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    env = gymnasium.make_vec(work.env, work.num_envs, "sync")
    env.reset(seed=0)
    env.action_space.seed(0)
    window = work.window["alone"]
    actions = [env.action_space.sample() for _ in range(window // work.num_envs)]

    def play() -> None:
        for action in actions:
            env.step(action)

    workloads.Clock(window).repeat(play)


if __name__ == "__main__":
    main(sys.argv[1])
