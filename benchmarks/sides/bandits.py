"""MABWiser's and Vowpal Wabbit's regret on the linear bandit; VW's time on a file."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
import vowpalwabbit
from mabwiser.mab import MAB, LearningPolicy

ACTIONS = FEATURES = 20
ROUNDS, NOISE = 20_000, 0.5
VW = [
    f"--cb_explore_adf -q xa {x}"
    for x in ("--epsilon 0.05", "--squarecb", "--squarecb --gamma_scale 1000")
]


def regret(seed: int, choose: Callable, learn: Callable) -> float:
    """The task is `LinearBandit-v0`, with the same weights."""
    weights = np.random.default_rng(0).normal(size=[FEATURES, ACTIONS])
    weights /= np.linalg.norm(weights, axis=0)
    rng, total = np.random.default_rng([1, seed]), 0.0
    for context in rng.normal(size=[ROUNDS, FEATURES]):
        means, action = context @ weights, choose(context)
        learn(context, action, means[action] + NOISE * rng.normal())
        total += means.max() - means[action]
    return total


def mabwiser(policy: object, seed: int) -> float:
    bandit = MAB(list(range(ACTIONS)), policy, seed=seed)
    bandit.fit([0], [0.0], np.zeros([1, FEATURES]))
    return regret(
        seed,
        lambda x: bandit.predict(x[None]),
        lambda x, action, reward: bandit.partial_fit([action], [reward], x[None]),
    )


def vw(settings: str, seed: int) -> float:
    model, rng = (
        vowpalwabbit.Workspace(settings, quiet=True),
        np.random.default_rng(seed),
    )
    lines, chances = [], []

    def choose(context: np.ndarray) -> int:
        lines[:] = [
            "shared |x " + " ".join(f"{i}:{x:.4f}" for i, x in enumerate(context))
        ]
        lines.extend(f"|a {action}" for action in range(ACTIONS))
        chances[:] = model.predict(lines)
        return rng.choice(ACTIONS, p=np.array(chances) / sum(chances))

    def learn(_: np.ndarray, action: int, reward: float) -> None:
        lines[1 + action] = f"0:{-reward}:{chances[action]} |a {action}"
        model.learn(lines)

    return regret(seed, choose, learn)


def main(what: str, argument: str) -> None:
    if what == "file":
        began = time.perf_counter()
        vowpalwabbit.Workspace(
            arg_list=["--cb", "10", "-d", argument], quiet=True
        ).finish()
        print(time.perf_counter() - began)
        return
    seed = int(argument)
    found = {f"VW {x}": vw(x, seed) for x in VW}
    for alpha in (0.5, 1.0):
        found[f"MABWiser LinUCB {alpha}"] = mabwiser(LearningPolicy.LinUCB(alpha), seed)
    found["MABWiser LinTS 0.5"] = mabwiser(LearningPolicy.LinTS(0.5), seed)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
