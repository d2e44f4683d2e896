"""Times SBX, which is Stable-Baselines3 on JAX, logging to TensorBoard."""

import sys
import tempfile

import sbx

from benchmarks import workloads
from benchmarks.sides import sb3


def main(name: str) -> None:
    work = workloads.WORKLOADS[name]
    with tempfile.TemporaryDirectory() as logs:
        clock = workloads.Clock(work.window["sbx"])
        model = sb3.make_model(work, logs, sbx)
        clock.repeat(sb3.learner(model, work, work.window["sbx"]))


if __name__ == "__main__":
    sb3.race(sbx) if sys.argv[1] == "race" else main(sys.argv[1])
