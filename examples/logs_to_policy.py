"""From a CSV of past offers to a better policy, evidence for it, and a SavedModel.

The shop is simulated, so that the estimate can be compared with the truth.
"""

import csv

import numpy as np
import tensorflow as tf

from sestet import agents, experiments, training

OFFERS = np.array(["coupon", "nothing", "upgrade"])
RNG = np.random.default_rng(0)


def customers(count: int) -> dict[str, np.ndarray]:
    plan, age = RNG.choice(["free", "pro"], count), RNG.integers(20, 61, count)
    return {"plan": plan, "age": age.astype(np.float32)}


def sales(seen: dict[str, np.ndarray], offer: np.ndarray) -> np.ndarray:
    """Coupons work on the young, and upgrades on those who already pay."""
    chances = {
        "coupon": 0.9 - 0.013 * seen["age"],
        "nothing": 0.3,
        "upgrade": 0.1 + 0.6 * (seen["plan"] == "pro"),
    }
    chance = np.select([offer == name for name in chances], list(chances.values()))
    return (RNG.random(len(offer)) < chance).astype(int)


def write_logs(path: str, count: int) -> None:
    """The logging policy mostly offers nothing, and records each propensity."""
    seen, chances = customers(count), np.array([0.2, 0.6, 0.2])
    picks = RNG.choice(3, count, p=chances)
    columns = seen | {"action": OFFERS[picks], "propensity": chances[picks]}
    columns["reward"] = sales(seen, OFFERS[picks])
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def main() -> None:
    write_logs("march.csv", 20_000)
    write_logs("april.csv", 20_000)

    data = training.load_data("march.csv")
    agent = agents.LinUCB(data.observation_spec, data.action_spec)
    training.Trainer(agent, data).run(steps=1000)

    found = experiments.estimate(agent, "april.csv", report="april.html")
    print(f"Verdict: {found.verdict}. {found.reason}")
    print(f"Logged: {found.logged:.3f}")
    print(f"Estimated: {found.dr.low:.3f} to {found.dr.high:.3f}")

    training.export(agent, "offers")
    policy, seen = tf.saved_model.load("offers"), customers(100_000)
    offer = policy.act(seen).numpy().astype(str)
    print(f"True: {sales(seen, offer).mean():.3f}")


if __name__ == "__main__":
    main()
