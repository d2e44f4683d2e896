"""Inputs on which `benchmarks/agreement.py` compares us with other libraries."""

import numpy as np

from sestet.experiments.off_policy_evaluation import estimators

TRUE_VALUE = 0.55


def bandit_logs(rng, count):
    """Logs, a policy and a wrong model of the reward, by the names that obp has."""
    means = np.array([0.2, 0.5, 0.8]) + rng.uniform(-0.2, 0.2, [count, 3])
    logging, target = np.array([0.6, 0.3, 0.1]), np.array([1, 3, 2]) / 6
    picks = rng.choice(3, count, p=logging)
    return {
        "action": picks,
        "reward": 1.0 * (rng.random(count) < means[np.arange(count), picks]),
        "pscore": logging[picks],
        "action_dist": np.tile(target, [count, 1])[..., None],
        "estimated_rewards_by_reg_model": (means + np.array([0.3, -0.1, 0.3]))[
            ..., None
        ],
    }


def decisions(logs):
    policy, model = logs["action_dist"], logs["estimated_rewards_by_reg_model"]
    taken = np.arange(len(policy)), logs["action"], 0
    return estimators.Decisions(
        np.zeros(len(policy), int),
        logs["reward"],
        policy[taken] / logs["pscore"],
        model[taken],
        (policy * model).sum((1, 2)),
    )


def estimates(rows, discount=1.0, seed=0):
    return estimators.Bootstrap(rows.age, discount, seed).estimates(rows)


FIRST = [3.1, 4.7, 0.2, 5.5, 4.1, 9.8, 3.9, 4.4, 5.0, 2.6]
SECOND = [2.2, 3.9, 1.0, 4.5, 3.3, 2.8, 0.7]
